"""The stand-in protocol: what can be asked of any value that traced code holds.

Each operation has a rule for ordinary values, and one for each type of stand-in that supports it.
It refuses any other stand-in. Machinery calls the operations and semantics registers the rules, so
neither imports the other.

To be merged by a branch, carried by a loop or returned, a stand-in also needs an adapter.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Generic, NoReturn, ParamSpec, TypeVar, dataclass_transform

from autojit._trace.context import current
from autojit._trace.exprs import Expr
from autojit._trace.sentinels import UNBOUND

P = ParamSpec("P")
R = TypeVar("R")
Kind = TypeVar("Kind", bound="StandIn")
Rule = TypeVar("Rule", bound=Callable[..., object])


class StandIn:
    """What traced code holds in place of a value that is not known yet."""

    __slots__ = ()
    # Where an operation has several stand-ins for subjects, the highest supplies the rule.
    precedence: ClassVar[int] = 2

    def needs_value(self, *_: object, **__: object) -> NoReturn:
        """Refuse a use that needs the real value."""
        what = f"This line needs the value of a {type(self).__name__}, which is traced."
        current().refuse("needs-a-value", what)


@dataclass_transform(eq_default=False)
def with_fields(cls: type[Kind]) -> type[Kind]:
    """Give a stand-in a dataclass's `__init__`, but nothing for `dataclasses.asdict` to see."""
    made: Any = dataclasses.dataclass(eq=False, repr=False)(cls)
    del made.__dataclass_fields__
    return cls


def is_stand_in(value: object) -> bool:
    """Whether `value` is a stand-in. It goes by the real type, since some feign `__class__`."""
    return issubclass(type(value), StandIn)


class Hook(Generic[P, R]):
    """A function that machinery calls, and that a higher room supplies."""

    def __init__(self, declaration: Callable[P, R]) -> None:
        self._plain = declaration
        self.__name__, self.__doc__ = declaration.__name__, declaration.__doc__

    def plain(self, rule: Rule) -> Rule:
        """Register the rule for ordinary values, which for a hook is the only one."""
        self._plain = rule  # type: ignore[assignment]
        return rule

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._plain(*args, **kwargs)


class Operation(Hook[P, R]):
    """A function whose rule depends on the type of the stand-in among its `subjects`."""

    def __init__(self, subjects: slice, declaration: Callable[P, R]) -> None:
        super().__init__(declaration)
        self._subjects = subjects
        self._rules: dict[type, Callable[..., Any]] = {}

    def of(self, *kinds: type[StandIn]) -> Callable[[Rule], Rule]:
        """Register the rule for these types of stand-in."""

        def register(rule: Rule) -> Rule:
            self._rules.update(dict.fromkeys(kinds, rule))
            return rule

        return register

    def supports(self, value: object) -> bool:
        """Whether `value` is a stand-in that has a rule."""
        return type(value) in self._rules

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        chosen: Any = None
        for subject in args[self._subjects]:
            if issubclass(type(subject), StandIn):
                if chosen is None or subject.precedence > chosen.precedence:  # type: ignore[attr-defined]
                    chosen = subject
        if chosen is None:
            return self._plain(*args, **kwargs)
        return self._rules.get(type(chosen), chosen.needs_value)(*args, **kwargs)  # type: ignore[no-any-return]


def _declared(subjects: slice) -> Callable[[Callable[P, R]], Operation[P, R]]:
    return functools.partial(Operation, subjects)


_FIRST, _OPERANDS = slice(1), slice(1, None)


def _unregistered() -> NoReturn:
    raise NotImplementedError("The room that registers this rule has not been imported.")


# Python's data model


@_declared(_OPERANDS)
def operate(name: str, *operands: object) -> Any:
    """An arithmetic operator or an ordering, by the name of its syntax node, such as "Add"."""
    _unregistered()


@_declared(_FIRST)
def truth(value: object) -> Any:
    """`bool(value)`: a real bool, a `Host` of a loop's index, or a `Number`."""
    _unregistered()


@_declared(_FIRST)
def attribute(obj: object, name: str, default: object = UNBOUND) -> Any:
    """`obj.name`. Where a traced branch decides whether it is set, `default` stands for unset."""
    _unregistered()


@_declared(_FIRST)
def set_attribute(obj: object, name: str, value: object) -> None:
    """`obj.name = value`, or `del obj.name` if the value is UNBOUND."""
    _unregistered()


@_declared(_FIRST)
def item(obj: object, key: object) -> Any:
    """`obj[key]`."""
    _unregistered()


@_declared(_FIRST)
def set_item(obj: object, key: object, value: object) -> None:
    """`obj[key] = value`, or `del obj[key]` if the value is UNBOUND."""
    _unregistered()


@_declared(_FIRST)
def length(obj: object) -> Any:
    """`len(obj)`."""
    _unregistered()


@_declared(_FIRST)
def iterate(items: object) -> Iterator[Any]:
    """`iter(items)`."""
    _unregistered()


@Hook
def by_index(items: object, stack: bool = False) -> Any:
    """The items as `Indexed`, or None if no loop over them can roll. `stack` allows a copy."""
    _unregistered()


@Hook
def feed(items: object) -> Any:
    """The items as a `Feed` if they come from the host, and otherwise None."""
    _unregistered()


@Hook
def on_whole(fn: Callable[..., object], value: object) -> Any:
    """`fn(value)`, for an overloaded function whose one argument stays on the host."""
    _unregistered()


@Hook
def as_list(items: object) -> list[Any]:
    """`list(items)`, in which what a loop makes stays stacked."""
    _unregistered()


@_declared(_FIRST)
def callee(fn: object) -> Callable[..., Any]:
    """What rewritten code calls in place of `fn`."""
    _unregistered()


@_declared(_FIRST)
def python_type(value: object) -> type:
    """`type(value)`, as plain Python would have it."""
    return type(value)


# Crossing into and out of the trace


@Hook
def shadow(path: Expr, wish: str | None = None) -> Any:
    """What traced code sees for the caller's value at `path`, which this guards."""
    _unregistered()


@Hook
def constant(path: Expr) -> Any:
    """As `shadow`, for a value that is to be held fixed as it is, whatever its type."""
    _unregistered()


@Hook
def adopted(result: object, given: Sequence[object]) -> Any:
    """What traced code sees for what NumPy has made of these arguments."""
    _unregistered()


@_declared(_FIRST)
def to_device(value: object) -> Any:
    """What JAX is given for `value`. A number is weak and has JAX's width, as Python's would."""
    _unregistered()


@_declared(_FIRST)
def exactly(value: object) -> Any:
    """As `to_device`, except that a Python number or a NumPy value keeps all its bits."""
    _unregistered()


@_declared(_FIRST)
def for_library(value: object, converter: object, sealed: bool) -> Any:
    """What code that is not rewritten is given for a stand-in, by an `ArgumentConverter`."""
    _unregistered()


@_declared(_FIRST)
def exported(leaf: object) -> Any:
    """The `Source` from which the host rebuilds a leaf that leaves the trace."""
    _unregistered()


@Hook
def evaluated(value: object) -> Any:
    """Text or a summary of traced values, made by a callback. Any other value is as it is."""
    _unregistered()


@Hook
def symbolic_scope() -> Any:
    """The scope of the trace's symbolic sizes, in which libraries' tests of them are answered."""
    _unregistered()


@Hook
def leave_to_host(value: object) -> None:
    """Start again with NumPy's work left to the host, if that would then have `value`."""
    _unregistered()


@Hook
def each_option(operation: Callable[..., object], *operands: object) -> Any:
    """`operation(*operands)`, as a branch for each option of the first `Union` among them."""
    _unregistered()
