"""The decorated callable."""

import contextlib
import copy
import functools
import sys
import threading
import traceback
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Concatenate, Generic, NamedTuple, ParamSpec, Self, TypeVar, overload

import jax

from autojit import _rewrite
from autojit._capture.arguments import ROOT, Signature
from autojit._capture.capture import capture
from autojit._capture.result import Capture
from autojit._context import tapes, tickets
from autojit._context.decorated import Decorated, Options, tracing
from autojit._dispatch import ahead_of_time, cache, recompile_reasons, reloading, session
from autojit._dispatch.bound import Bound, BoundTree
from autojit._dispatch.executable import is_disabled
from autojit._dispatch.program import Program
from autojit._dispatch.warm import parameters
from autojit._dispatch.warm.generate import MISS
from autojit._objects import adapter_lookup
from autojit._python import calls
from autojit._report import tracebacks
from autojit._report.errors import refusal
from autojit._trace.context import one_at_a_time
from autojit._trace.notes import Notes

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R", covariant=True)
S = TypeVar("S")
Route = Callable[..., Any]  # a program's generated function, bound to one original

ATTEMPTS = 5  # to compile for one call, while another thread changes what the guards read
SURPRISES = 12  # in one call: results of the host whose types its program did not expect
plainly: set[int] = set()  # the threads in which `verify` is running plain Python


class CacheInfo(NamedTuple):
    """The counts that `cache_info` gives, as those of `functools.lru_cache`."""

    hits: int
    misses: int
    maxsize: int
    currsize: int


def _no_route(*args: object, **kwargs: object) -> Any:
    return MISS


def _is_from_debug_nans(error: Exception) -> bool:
    checking = jax.config.jax_debug_nans or jax.config.jax_debug_infs
    return bool(checking) and type(error) is FloatingPointError


def _is_from_devices(error: Exception) -> bool:
    """Whether `jax.jit` has refused a program's inputs for being on different devices."""
    return type(error) is ValueError and str(error).startswith("Received incompatible devices")


def _is_unbound(fn: object) -> bool:
    """Whether `fn` would be a method if it stood in a class."""
    if isinstance(fn, Compiled):
        return fn._binds
    if isinstance(fn, functools.partial):
        return sys.version_info >= (3, 14) and not isinstance(fn, Bound)
    return hasattr(type(fn), "__get__") and not isinstance(fn, types.MethodType)


class Compiled(Decorated, Generic[P, R]):
    """A function under `@autojit`, which serves each call with a program whose guards hold."""

    # Slots, so that `functools.wraps` of a decorated function copies none of this.
    __slots__ = (
        "_binds", "_followers", "_hits", "_jit", "_latest", "_misses", "_options",
        "_original", "_programs", "_routes", "_store",
    )  # fmt: skip
    _original: Callable[P, R]
    __name__: str
    __qualname__: str
    __wrapped__: Callable[P, R]

    def __init__(
        self, original: Callable[P, R], options: Options, jit: dict[str, Any] | None = None
    ) -> None:
        super().__init__(original, options)
        if type(original) is types.FunctionType:
            functools.update_wrapper(self, original)
        elif threading.get_ident() not in tracing:
            functools.update_wrapper(self, original, updated=())
        if threading.get_ident() not in tracing:
            reloading.join()
            inner = adapter_lookup.innermost_function(original)
            if type(inner) is types.FunctionType:
                _rewrite.remember(inner)
        self._jit, self._binds = jit or {}, _is_unbound(original)
        self._store: cache.Cache | None = None
        self._forget()

    def _forget(self) -> None:
        self._hits = self._misses = 0
        self._latest: Route = _no_route
        self._programs: tuple[Program, ...] = ()  # the cache's, when the routes were made
        self._routes: dict[Route, Program] = {}
        self._followers: dict[Route, Route] = {}  # what was needed after each, the last time

    @property
    def _cache(self) -> cache.Cache:
        if self._store is None:
            with one_at_a_time:
                made = cache.Cache() if self._jit else cache.shared(self._original, self._options)
                self._store = self._store or made
                self._store.users.add(self)
        return self._store

    @property
    def _name(self) -> str:
        inner = adapter_lookup.innermost_function(self._original)
        return str(getattr(self, "__name__", None) or getattr(inner, "__name__", "function"))

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R
        if tracing and threading.get_ident() in tracing:
            result = calls.from_library(self, args, kwargs)
            return result
        if plainly and threading.get_ident() in plainly and tickets.is_eager():
            return self._original(*args, **kwargs)
        try:
            result = self._latest(*args, **kwargs)
            if result is MISS:
                with tapes.Tape():
                    return self._by_another(args, kwargs)
            self._hits += 1
            return result
        except Exception as error:
            if type(error) is TypeError and self._lacked_a_default(error):
                self._latest, self._programs, self._routes = _no_route, (), {}
                return self(*args, **kwargs)
            if _is_from_devices(error):
                what = f"`{self._name}` is given, or reads, arrays on different devices."
                raise refusal("several-devices", what, None) from error
            if not _is_from_debug_nans(error):
                tracebacks.clean(error)
                raise
        # As `jax.jit` does under `jax_debug_nans`: run it step by step, to fail at the user's line.
        with jax.disable_jit():
            return self._original(*args, **kwargs)

    def _lacked_a_default(self, error: TypeError) -> bool:
        """Whether a route failed to bind a call for want of a new default."""
        frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
        has_run = any(frame.f_code.co_filename != __file__ for frame in frames)
        now = [*map(id, parameters.defaults(self._original) or ())]
        older = ([*map(id, parameters.defaults(route) or ())] != now for route in self._routes)
        return not has_run and any(older)

    def _by_another(self, args: Any, kwargs: Any) -> R:
        """Call another program than the latest, or a new one. A surprise makes it start again."""
        for _ in range(SURPRISES):
            try:
                result: R = self._switch(args, kwargs)
                if result is MISS:
                    return self._cold(args, kwargs)
                self._hits += 1
                return result
            except (tapes.Surprise, tapes.Outgrown) as surprise:
                with one_at_a_time:
                    self._cache.learn(surprise)
                # Its traceback would keep the host's results alive.
                kind, last, place = surprise.kind, str(surprise), surprise.place
        raise refusal(kind, f"{last} That has happened {SURPRISES} times.", place)

    def _switch(self, args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
        """Try the other programs. Calls often take them in a fixed order, so guess by that."""
        if (programs := self._cache.programs) is not self._programs:
            known = {program: route for route, program in self._routes.items()}
            self._routes = {known.get(p) or p.bind(self._original): p for p in programs}
            self._programs, self._followers = programs, {}
        latest, routes = self._latest, self._routes
        route = guess = self._followers.get(latest, _no_route)
        if (result := guess(*args, **kwargs)) is MISS:
            for route in routes:
                if route is not latest and route is not guess:
                    if (result := route(*args, **kwargs)) is not MISS:
                        break
            else:
                return MISS
        self._followers[latest] = route
        if program := routes.get(route):
            self._latest = _no_route if program.is_taped else route
            program.used = next(cache.clock)
        return result

    def _cold(self, args: Any, kwargs: Any) -> R:
        """Compile, unless another thread just has, and call.

        Guards on a class fail while a trace has hooks on it, so they are checked under the
        tracing lock. It is let go before the program compiles and runs.
        """
        if is_disabled():
            return self._original(*args, **kwargs)
        stale, self._latest, self._programs, self._routes = None, _no_route, (), {}
        for _ in range(ATTEMPTS):
            with contextlib.ExitStack() as held:
                held.enter_context(one_at_a_time)
                found = self._cache.find(self._original, args, kwargs)
                if isinstance(found, Program) and found is not stale:
                    self._hits += 1
                else:
                    cause = recompile_reasons.SETTINGS if isinstance(found, Program) else found
                    found = self._compile(args, kwargs, cause)
                result: R = found.bind(self._original, ready=held.close)(*args, **kwargs)
            if result is not MISS:
                return result
            stale = found
        what = f"What `{self._name}` reads changes each time that it is read."
        raise refusal("hidden-state", what, None)

    @session.traces
    def _compile(
        self, args: Sequence[object], kwargs: Mapping[str, object], cause: recompile_reasons.Cause
    ) -> Program:
        captured = self._capture(args, kwargs, self._cache.notes_for_a_trace())
        program = Program(captured, self._name, self._jit, self._cache.programs)
        if program.lasts:
            self._cache.add(program)
        self._misses += program.is_new
        self._hits += not program.is_new
        cause = cause._replace(subject=None) if captured.trace.sizes.inputs else cause
        self._cache.record(self._name, cause, captured.warnings, program.is_new)
        return program

    def _capture(
        self,
        args: Sequence[object],
        kwargs: Mapping[str, object],
        notes: Notes | None = None,
        abstract: bool = False,
    ) -> Capture:
        """Trace one call. Without `notes`, what it learns is dropped."""
        values = parameters.values(self._original, args, kwargs)
        with tapes.Tape(live=False) if abstract or not notes else contextlib.nullcontext():
            notes = notes or copy.copy(self._cache.notes)
            return capture(self._original, values, notes, self._options, self._jit, abstract)

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...

    @overload
    def __get__(
        self: "Compiled[Concatenate[Any, Q], S]", instance: object, owner: type | None = None
    ) -> Bound[Q, S]: ...

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is not None and self._binds:
            meta = type(type(instance))
            is_tree = meta is not type and meta.__module__.startswith("equinox")
            return (BoundTree if is_tree else Bound)(self, instance)
        return self

    @session.traces
    def trace(self, /, *args: object, **kwargs: object) -> ahead_of_time.Stage:
        """Trace a call, as `jax.jit`'s `trace` does.

        What the result compiles to is called with the function's own arguments.
        """
        # There is no second compilation in which a float argument could become an input.
        notes, names = copy.copy(self._cache.notes), Signature.of(self._original).names
        values = parameters.values(self._original, args, kwargs)
        notes.changing |= {ROOT + n for n, v in zip(names, values, strict=True) if type(v) is float}
        captured = self._capture(args, kwargs, notes, abstract=True)
        return ahead_of_time.traced(captured, self._name, self._jit)

    def lower(self, /, *args: object, **kwargs: object) -> ahead_of_time.Stage:
        """Trace and lower a call, as `jax.jit`'s `lower` does."""
        return self.trace(*args, **kwargs).lower()

    @session.traces
    def eval_shape(self, /, *args: object, **kwargs: object) -> Any:
        """The result, with a `ShapeDtypeStruct` for each traced value. It changes nothing."""
        return ahead_of_time.shapes(self._capture(args, kwargs, abstract=True))

    def cache_info(self) -> CacheInfo:
        """The hits, misses and size of the cache. A miss is a compilation."""
        return CacheInfo(self._hits, self._misses, cache.PROGRAMS, len(self._cache.programs))

    def clear_cache(self) -> None:
        """Forget every program, and which numbers were seen to change."""
        self._cache.cache_clear()

    def __reduce__(self) -> Any:
        found: Any = sys.modules.get(self.__module__)
        for name in getattr(self, "__qualname__", "").split("."):
            found = getattr(found, name, None)
        if found is self:
            return self.__qualname__
        return Compiled, (self._original, self._options, self._jit)

    def __repr__(self) -> str:
        return f"<autojit of {self._original!r}>"
