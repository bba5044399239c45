"""The opt-outs and requests that users write. None changes a result in undecorated code."""

import functools
import inspect
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any, Generic, ParamSpec, TypeAlias, TypeVar, overload

from autojit._context import ownership, returns

T = TypeVar("T")
P = ParamSpec("P")
STATIC, TRACED = "autojit.Static", "autojit.Traced"

Static: TypeAlias = Annotated[T, STATIC]
Traced: TypeAlias = Annotated[T, TRACED]

_skipped: "weakref.WeakSet[Any]" = weakref.WeakSet()


def skip(fn: T) -> T:
    """Leave a function alone: as a helper it runs as it would under `jax.jit`.

    In a class under `@autojit.method`, the method is not compiled. Given a module, it trusts the
    whole of that module's package in the same way.
    """
    if inspect.ismodule(fn):
        ownership.trusted.add(ownership.package(fn.__name__))
    else:
        _skipped.add(_unwrapped(fn))
    return fn


def is_skipped(fn: object) -> bool:
    """Whether `skip` has marked the function whose code `fn` runs."""
    return _unwrapped(fn) in _skipped


def _unwrapped(fn: object) -> Any:
    """The function whose code runs, under a property, a binding, a partial or an instance."""
    if isinstance(fn, property | functools.partial):
        return _unwrapped(fn.fget if isinstance(fn, property) else fn.func)
    call = None if isinstance(fn, type) else getattr(type(fn), "__call__", None)  # noqa: B004
    return call if inspect.isfunction(call) else getattr(fn, "__func__", fn)


class Marked(Generic[T]):
    """An iterable, and what the user asked of the loop over it."""

    def __init__(self, iterable: Iterable[T], **wishes: object) -> None:
        self.iterable, self.wishes = iterable, wishes

    def __iter__(self) -> Iterator[T]:
        if self.wishes.get("progress"):
            from tqdm.auto import tqdm

            return iter(tqdm(self.iterable))
        return iter(self.iterable)

    def __reversed__(self) -> Iterator[T]:
        return iter(Marked(reversed(self.iterable), **self.wishes))  # type: ignore[call-overload]

    def __len__(self) -> int:
        return len(self.iterable)  # type: ignore[arg-type]


def unroll(iterable: Iterable[T]) -> Iterable[T]:
    """Keep the loop over `iterable` unrolled, as `jax.jit` would."""
    return Marked(iterable, rung="unroll")


def roll(iterable: Iterable[T], *, unroll: int = 1, checkpoint: bool = False) -> Iterable[T]:
    """Make the loop over `iterable` one compiled loop, or refuse and say why.

    `unroll` iterations share one step of the compiled loop. With `checkpoint`, a gradient
    stores only the carry of each iteration and computes the rest again.
    """
    if unroll < 1:
        raise ValueError(f"unroll must be at least 1, not {unroll}")
    return Marked(iterable, rung="roll", unroll=unroll, checkpoint=checkpoint)


def progress(iterable: Iterable[T]) -> Iterable[T]:
    """Show a progress bar for the loop over `iterable`, live from inside the compiled loop."""
    return Marked(iterable, progress=True)


class OnHost(Generic[P]):
    """A function that decorated code calls with real values, each time that it runs."""

    def __init__(self, fn: Callable[P, Any], example: object = None) -> None:
        self.fn, self.example = fn, example

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        if self.example is None:
            self.fn(*args, **kwargs)
            return None
        return returns.Check(returns.form(self.example))(self.fn, *args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> "OnHost[...]":
        bind = getattr(type(self.fn), "__get__", None)
        return OnHost(bind(self.fn, instance, owner), self.example) if bind else self


@overload
def on_host(fn: Callable[P, Any], *, returns: None = None) -> Callable[P, None]: ...
@overload
def on_host(fn: Callable[P, Any], *, returns: object) -> Callable[P, Any]: ...
@overload
def on_host(*, returns: object) -> Callable[[Callable[P, Any]], Callable[P, Any]]: ...
def on_host(fn: Any = None, *, returns: object = None) -> Any:
    """Call `fn` with real values, on the host, each time that the line runs.

    `returns` is an example of its result, in which a `jax.ShapeDtypeStruct` may stand for an
    array. A result of another type is an `AutojitError`. With no example, the result is dropped.
    """
    return functools.partial(OnHost, example=returns) if fn is None else OnHost(fn, returns)
