"""Raise the exception that a program has recorded."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import jax
from jax import lax

from autojit._capture.result import Capture
from autojit._capture.writes import Write
from autojit._dispatch import donating
from autojit._ir import casts, wide
from autojit._objects.graphdefs import Leaf, within
from autojit._report import tracebacks
from autojit._trace.arrays import is_array, is_tracer
from autojit._trace.exprs import Expr, value_of


@jax.custom_batching.custom_vmap
def _worst(code: jax.Array) -> jax.Array:
    """The largest code in any batch, so that one callback serves the whole of a `vmap`."""
    return code


@_worst.def_vmap
def _worst_of_batch(size: int, batched: Sequence[bool], codes: jax.Array) -> tuple[Any, bool]:
    return _worst(codes.max(initial=0)), False


def paths(captured: Capture) -> list[Expr]:
    """The paths and host values that are needed if the call raises."""
    spares = captured.donation.spares
    writes = [write for each in captured.failures.values() for write in each.writes]
    fields = [arg for write in (*writes, *(s.write for s in spares.values())) for arg in write.args]
    every = [*spares, *(spare.holder for spare in spares.values()), *fields]
    return list(dict.fromkeys(arg for arg in every if type(arg) is Expr))


def _depends_on_program(captured: Capture) -> bool:
    """Whether the call gives arrays, and the program works out every one of them."""
    arrays = [captured.sources[f.index].value for f in within(captured.forms) if type(f) is Leaf]
    passed_on = [x for x in arrays if not is_tracer(x) and is_array(value_of(x))]
    return any(map(is_tracer, arrays)) and not passed_on


@functools.lru_cache(maxsize=64)
def _statement(template: str, count: int) -> Callable[..., None]:
    """A function that makes one write, given its fields."""
    names = [f"a{i}" for i in range(count)]
    scope: dict[str, Any] = {}
    exec(f"def write({', '.join(names)}): {template.format(*names)}", scope)
    return scope["write"]  # type: ignore[no-any-return]


class _Store(NamedTuple):
    """A write, in which a path is its place among those that the warm path hands over."""

    template: str
    fields: list[tuple[bool, Any]]  # whether each is a path, and its place or its value

    def make(self, paths: Sequence[object], value: object) -> None:
        """Make the write, given what each path leads to in this call."""
        fields = [paths[field] if is_path else field for is_path, field in self.fields]
        _statement(self.template, len(fields) + 1)(*fields, value)


class Raiser:
    """Raises what a program has recorded. It refers to none of the objects that were traced."""

    def __init__(self, captured: Capture) -> None:
        self._tied, places = (
            _depends_on_program(captured),
            {p: i for i, p in enumerate(paths(captured))},
        )

        def store(write: Write) -> _Store:
            fields = [(type(a) is Expr, places[a] if type(a) is Expr else a) for a in write.args]
            return _Store(write.template, fields)

        self._failures = {
            code: (each.place, each.builders, [*map(store, each.writes)])
            for code, each in captured.failures.items()
        }
        self._spares = [
            (spare.codes, places[path], spare.output, places[spare.holder], store(spare.write))
            for path, spare in captured.donation.spares.items()
        ]

    def now(
        self,
        code: int | jax.Array,
        outputs: Sequence[Any],
        leaves: Sequence[object],
        paths: Sequence[object],
    ) -> NoReturn:
        """Write back what came before the raise, and raise."""
        place, builders, stores = self._failures[code := int(code)]
        due = [spare[1:] for spare in self._spares if code in spare[0]]
        spares = {id(paths[old]): _typed_as(paths[old], outputs[new]) for old, new, _, _ in due}
        for _, _, holder, store in due:
            store.make(paths, donating.healed(paths[holder], spares))
        memo: dict[Any, Any] = {}
        error, *values = [builder(leaves, memo) for builder in builders]
        for store, value in zip(stores, values, strict=True):
            store.make(paths, value)
        tracebacks.raise_at(error, place)

    def later(self, code: jax.Array, outputs: Sequence[jax.Array]) -> Sequence[jax.Array]:
        """The outputs, with a check that makes an outer program raise.

        Under an outer trace the host cannot see the code.
        """
        places = "\n".join(dict.fromkeys(str(place) for place, _, _ in self._failures.values()))
        message = f"A function under @autojit raised an exception at one of these lines:\n{places}"
        if self._tied:
            return _checked(outputs, code, message)
        # No output would keep the check alive. An effect does, but slows the outer call.
        worst, fail = _worst(code), functools.partial(_fail, message)
        if is_tracer(worst):
            lax.cond(worst != 0, lambda: jax.debug.callback(fail), lambda: None)
        elif worst:
            fail()
        return outputs


def _typed_as(old: Any, spare: jax.Array) -> Any:
    """The output that holds a donated array's elements, as weakly typed as that array was."""
    return casts.cast(spare, spare.dtype, jax.typeof(old).weak_type)


def _checked(outputs: Sequence[jax.Array], code: jax.Array, message: str) -> list[Any]:
    """The outputs, none of which can be used without raising if `code` is not zero."""
    import equinox

    narrow = [None if wide.is_wide(x.dtype) else x for x in outputs]  # A callback takes no other.
    code, narrow = equinox.error_if((code, narrow), code != 0, message)
    return [
        lax.select(code != 0, casts.zeros(jax.typeof(old)), old) if new is None else new
        for old, new in zip(outputs, narrow, strict=True)
    ]


def _fail(message: str) -> NoReturn:
    raise RuntimeError(message)
