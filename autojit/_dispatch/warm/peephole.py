"""Quicker ways to write the slowest paths and guards. None lets another call through."""

import inspect
import sys
import types
from collections.abc import Iterable
from typing import Any

from autojit import _private
from autojit._state import host, templates
from autojit._state.exprs import Expr, Writer, fields, value_of

_EQUALS = 256  # objects that one guard remembers as equal to its own
# A global of generated code: the type of arrays whose shapes need no guard, or None. `jax.jit`
# checks them too, and traces again if one differs. That is slow, so it is relied on only for
# state, and only until it first happens.
TRUSTED = "trusted"


def _remember(equals: dict[int, Any], value: Any, wanted: Any) -> bool:
    if not host.same_value(value, wanted):
        return False
    if len(equals) >= _EQUALS:
        equals.clear()
    equals[id(value)] = value
    return True


def _slot_name(getter: Any, obj: Any) -> str | None:
    """The attribute of `obj` that gives just what `getter(obj)` gives, if there is one."""
    if type(getter) is not types.MethodWrapperType or getter.__name__ != "__get__":
        return None
    member, cls = getter.__self__, type(obj)
    if type(member) is not types.MemberDescriptorType:
        return None
    plain = inspect.getattr_static(cls, "__getattribute__") is object.__getattribute__
    visible = inspect.getattr_static(cls, member.__name__, None) is member
    return member.__name__ if plain and visible else None


def _contents(value: Any) -> Any:
    """A key for what guards and stores are given many equal copies of, or None."""
    if type(value) is types.MethodWrapperType:
        return value
    if _private.nnx_flags(value):
        return "flags", *value.items()
    names = type(value) is list and value and {*map(type, value)} == {str}
    return ("names", *value) if names else None


class FastWriter(Writer):
    """`texts` has the real text for each stand-in that it wrote after a dot or in quotes.

    `state` are input arrays whose shapes are unlikely to change.
    """

    def __init__(self, roots: Iterable[Expr], state: Iterable[Expr]) -> None:
        super().__init__(roots)
        self._state = set(state)
        self._alike: dict[Any, Any] = {}
        self.texts: dict[str, str] = {}

    def constant(self, value: Any) -> str:
        if value is None or type(value) is bool:
            return repr(value)
        if (key := _contents(value)) is not None:  # Fewer objects are fewer cache misses.
            value = self._alike.setdefault(key, value)
        return super().constant(value)

    def text(self, template: str, args: Iterable[Any]) -> str:
        args = tuple(args)
        if template == templates.MEMBER and (slot := _slot_name(args[1], value_of(args[0]))):
            self.texts[stand_in := f"a{self.constant(slot)}"] = slot
            template = f"{{0}}.{stand_in}"
        elif template == templates.ITEM and type(args[0]) is Expr and type(args[1]) is str:
            self.texts[stand_in := f"s{self.constant(args[1])}"] = args[1]
            template = f"{{0}}['{stand_in}']"
        elif template == templates.EQUAL:
            # Each NNX module has a table of its own, which is hashable and compares in Python.
            if type(type(args[1]).__eq__) is types.FunctionType:
                template = "{0} is {1} or id({0}) in {3} or {2}({3}, {0}, {1})"
                args = (*args[:2], _remember, {})
        elif template == templates.SAME_VALUE:  # It is nearly always the very same object.
            template = f"{templates.SAME} or {template}"
        elif template == templates.IS_ARRAY and args[0] in self._state:
            template = f"type({{0}}) is {TRUSTED} or {template}"
        elif template == templates.distinct(len(args)):
            template = f"{self._unshared(len(args))} or {template}"
        return super().text(template, args)

    def _unshared(self, count: int) -> str:
        """A test that passes only if the objects are distinct, in a third of the time of `id`.

        An object with one owner is held four times: by that owner, its variable, the tuple and
        `map`. One that is there twice has two variables and two places in the tuple, so five.
        """
        counts = f"[*map({self.constant(sys.getrefcount)}, ({fields(count)}))]"
        return f"{counts} == {self.constant([4] * count)}"
