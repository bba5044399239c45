"""The decorated callable."""

import copy
import functools
import threading
import types
import weakref
from collections.abc import Callable
from typing import Any, Concatenate, Generic, NamedTuple, Self, TypeVar, overload

import jax
from typing_extensions import ParamSpec

from autojit._capture.arguments import Signature
from autojit._capture.capture import Capture, capture
from autojit._context.decorated import Decorated, Options, tracing
from autojit._dispatch import cache, stages
from autojit._dispatch.program import MISS, Program, binder
from autojit._flow import calls
from autojit._report import tracebacks
from autojit._report.errors import refusal
from autojit._state import kinds

P, Q = ParamSpec("P"), ParamSpec("Q")
R = TypeVar("R", covariant=True)


class CacheInfo(NamedTuple):
    hits: int
    misses: int
    maxsize: int
    currsize: int


def _miss(*_: Any, **__: Any) -> Any:
    return MISS


class Compiled(Decorated, Generic[P, R]):
    __name__: str
    __qualname__: str
    __wrapped__: Callable[P, R]

    def __init__(
        self, original: Callable[P, R], options: Options, jit: dict[str, Any] | None = None
    ) -> None:
        super().__init__(original, options)
        if threading.get_ident() not in tracing or type(original) is types.FunctionType:
            functools.update_wrapper(self, original, updated=())
        self._jit, self._latest, self._hits, self._misses = jit or {}, _miss, 0, 0
        self._bound: weakref.WeakKeyDictionary[Program, Any] = weakref.WeakKeyDictionary()

    @functools.cached_property
    def _cache(self) -> cache.Cache:
        inner = kinds.innermost_function(self._original)
        if self._jit:
            return cache.Cache()
        code = getattr(inner, "__code__", None)
        identity = (
            (id(code), code) if code else id(inner) if kinds.kind_of(inner) is None else type(inner)
        )
        return cache.shared((identity, Signature.of(self._original), self._options))

    @property
    def _name(self) -> str:
        return str(
            getattr(self, "__name__", None)
            or getattr(kinds.innermost_function(self._original), "__name__", "function")
        )

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if tracing and threading.get_ident() in tracing:
            return calls.from_library(self, args, kwargs)  # type: ignore[no-any-return]
        try:
            result = self._latest(*args, **kwargs)
            if result is MISS:
                return self._search(args, kwargs)  # type: ignore[no-any-return]
        except Exception as error:
            if type(error) is not FloatingPointError or not _is_from_debug_nans(error):
                raise error.with_traceback(tracebacks.cleaned(error.__traceback__))  # noqa: B904
        else:
            self._hits += 1
            return result  # type: ignore[no-any-return]
        # As `jax.jit` does under `jax_debug_nans`: run it step by step, to fail at the user's line.
        with jax.disable_jit():
            return self._original(*args, **kwargs)

    def _try(self, programs: Any, args: Any, kwargs: Any) -> Any:
        for program in programs:
            function = self._bound.get(program) or self._bound.setdefault(
                program, program.bind(self._original)
            )
            if (result := function(*args, **kwargs)) is not MISS:
                self._latest = function
                self._cache.use(program)
                return result
        return MISS

    def _search(self, args: Any, kwargs: Any) -> Any:
        if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
            return self._original(*args, **kwargs)
        known = self._cache
        result = self._try(known.programs, args, kwargs)
        for attempt in range(4):  # Another thread may be tracing, or changing what the guards read.
            if result is not MISS:
                self._hits += attempt == 0
                return result
            with known.lock, stages.no_trace_running():
                if (result := self._try(known.programs, args, kwargs)) is not MISS:
                    self._hits += 1
                    return result
                captured = self._capture(args, kwargs, known.notes)
                program = Program(captured, self._name, self._jit)
                self._misses += 1
                known.record(captured, self._name)
                del captured
                if not program.keeps:
                    return program.bind(self._original)(*args, **kwargs)
                known.use(program)
                result = self._try([program], args, kwargs)
        raise refusal(
            "hidden-state", f"What `{self._name}` reads changes each time that it is read.", None
        )

    def _capture(
        self, args: Any, kwargs: Any, notes: Any = None, abstract: bool = False
    ) -> Capture:
        values = binder(self._original)(*args, **kwargs)
        notes = notes or copy.copy(self._cache.notes)
        return capture(self._original, values, notes, self._options, self._jit, abstract)

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...

    @overload
    def __get__(
        self: "Compiled[Concatenate[Any, Q], R]", instance: object, owner: type | None = None
    ) -> "Bound[Q, R]": ...

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        binds = isinstance(self._original, types.FunctionType | Compiled)
        return Bound(self, instance) if instance is not None and binds else self

    def trace(self, /, *args: Any, **kwargs: Any) -> stages.Stage:
        """As `jax.jit`'s. What it compiles to is called with the function's own arguments."""
        return stages.traced(
            self._capture(args, kwargs, abstract=True), self._original, self._name, self._jit
        )

    def lower(self, /, *args: Any, **kwargs: Any) -> stages.Stage:
        """As `jax.jit`'s."""
        return self.trace(*args, **kwargs).lower()  # type: ignore[no-any-return]

    def eval_shape(self, /, *args: Any, **kwargs: Any) -> Any:
        """The result, with a `ShapeDtypeStruct` for each traced value. It changes nothing."""
        return stages.shapes(self._capture(args, kwargs, abstract=True))

    def cache_info(self) -> CacheInfo:
        """As `functools.lru_cache`'s. A miss is a compilation."""
        return CacheInfo(self._hits, self._misses, cache.PROGRAMS, len(self._cache.programs))

    def clear_cache(self) -> None:
        """Forget every program, and which numbers were seen to change."""
        with self._cache.lock:
            self._cache.clear()
            self._latest, self._hits, self._misses = _miss, 0, 0

    def __reduce__(self) -> Any:
        found: Any = __import__("sys").modules.get(self.__module__)
        for name in getattr(self, "__qualname__", "").split("."):
            found = getattr(found, name, None)
        return (
            self.__qualname__
            if found is self
            else (Compiled, (self._original, self._options, self._jit))
        )

    def __repr__(self) -> str:
        return f"<autojit of {self._original!r}>"


def _is_from_debug_nans(error: FloatingPointError) -> bool:
    return bool(jax.config.jax_debug_nans or jax.config.jax_debug_infs) and "encountered in" in str(
        error
    )  # type: ignore[attr-defined]


class Bound(Generic[P, R]):
    """A decorated method of one instance."""

    __slots__ = ("__func__", "__self__")

    def __init__(self, function: Any, instance: Any) -> None:
        self.__func__, self.__self__ = function, instance

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.__func__(self.__self__, *args, **kwargs)  # type: ignore[no-any-return]

    def trace(self, /, *args: Any, **kwargs: Any) -> stages.Stage:
        return self.__func__.trace(self.__self__, *args, **kwargs).given(self.__self__)  # type: ignore[no-any-return]

    def lower(self, /, *args: Any, **kwargs: Any) -> stages.Stage:
        return self.trace(*args, **kwargs).lower()  # type: ignore[no-any-return]

    def eval_shape(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__func__.eval_shape(self.__self__, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name == "__wrapped__":
            return types.MethodType(self.__func__._original, self.__self__)
        return getattr(self.__func__, name)

    @property
    def __doc__(self) -> str | None:  # type: ignore[override]
        return self.__func__.__doc__  # type: ignore[no-any-return]

    def __eq__(self, other: object) -> bool:
        return (
            type(other) is Bound
            and self.__func__ is other.__func__
            and self.__self__ is other.__self__
        )

    def __hash__(self) -> int:
        return hash((id(self.__func__), id(self.__self__)))

    def __reduce__(self) -> Any:
        return Bound, (self.__func__, self.__self__)

    def __repr__(self) -> str:
        return f"<bound method {self.__func__!r}>"


class _BoundKind(kinds.Method):
    def create(self, meta: Any, items: kinds.Items) -> Any:
        return (types.MethodType if threading.get_ident() in tracing else Bound)(*items.values())


kinds.FAMILIES[Bound] = _BoundKind("__func__", "__self__")
