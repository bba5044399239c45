"""A decorated method of one instance."""

import functools
import types
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Self, TypeVar

import jax

from autojit._dispatch.ahead_of_time import Stage
from autojit._objects import adapters
from autojit._trace.context import active

P = ParamSpec("P")
R = TypeVar("R")


class Bound(functools.partial[R], Generic[P, R]):
    """A bound method whose `trace`, `lower` and `eval_shape` know the instance too.

    It is a `partial` so that making it and calling it run no Python.
    """

    __slots__ = ()

    if TYPE_CHECKING:

        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...

    @property
    def __func__(self) -> Any:
        return self.func

    @property
    def __self__(self) -> Any:
        return self.args[0]

    def trace(self, /, *args: object, **kwargs: object) -> Stage:
        stage: Stage = self.__func__.trace(self.__self__, *args, **kwargs)
        return stage.given(self.__self__)

    def lower(self, /, *args: object, **kwargs: object) -> Stage:
        return self.trace(*args, **kwargs).lower()

    def eval_shape(self, /, *args: object, **kwargs: object) -> Any:
        return self.__func__.eval_shape(self.__self__, *args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        return self

    def __getattr__(self, name: str) -> Any:
        if name == "__wrapped__":
            return types.MethodType(self.__func__._original, self.__self__)
        return getattr(self.func, name)

    @property
    def __doc__(self) -> str | None:  # type: ignore[override]
        return self.func.__doc__

    def __eq__(self, other: object) -> bool:
        alike = isinstance(other, Bound) and self.func is other.func
        return alike and self.__self__ is other.__self__  # type: ignore[attr-defined]

    def __hash__(self) -> int:
        return hash((id(self.func), id(self.__self__)))

    def __reduce__(self) -> Any:
        return type(self), (self.func, self.__self__)

    def __repr__(self) -> str:
        return f"<bound method {self.func!r}>"


class BoundTree(Bound[P, R]):
    """A method of an Equinox module: a pytree, so that a transformation finds its arrays."""

    __slots__ = ()


jax.tree_util.register_pytree_node(
    BoundTree, lambda method: (method.args, method.func), lambda fn, args: BoundTree(fn, *args)
)


class _BoundAdapter(adapters.Method):
    """The adapter of a `Bound`, whose copy in a trace is a plain bound method."""

    def create(self, meta: Any, items: adapters.Items) -> Any:
        return (types.MethodType if active() else meta)(*items.values())


adapters.ADAPTERS[Bound] = adapters.ADAPTERS[BoundTree] = _BoundAdapter("__func__", "__self__")
