"""What libraries ask about symbolic sizes, and the checks that keep each answer true.

JAX says False to `n == 45` for a symbolic `n`, and raises for `n > 3`. Here both get the answer
that is usual for the size, which the program then has to check. Only the `==` of JAX's inner layers
needs no check, since they are written to be right for every size under `jax.export`.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import jax
import numpy as np
from jax.extend import core

from autojit import _private
from autojit._context import ownership
from autojit._ir import casts
from autojit._ir.padding import dims
from autojit._ir.padding.dims import Dim
from autojit._private import Asker
from autojit._report.errors import AutojitError, refusal
from autojit._trace.arrays import is_array
from autojit._trace.context import active, current
from autojit._values import protocol, sizes
from autojit._values.host import Host

SCOPE = "autojit.size:"  # The name scope around an operation has its place among the trace's.
_FOR_THE_USER = Asker("autojit._host.error_origins", "call")  # It applies their operators.
_PROBES = 3  # sizes for which an operation is tried, to see what Python would do
# Given a value for each symbol: the shapes of an operation's results, or the error that it raises.
Probe = Callable[[Callable[[str], int]], Sequence[tuple[int, ...]]]


def checked_already(_: object) -> NoReturn:
    """The probe of an operation that has made its own checks."""
    raise NotImplementedError


class Assumption(NamedTuple):
    """An answer that a library was given. It is wrong if `dim` and zero pass `fails_when`."""

    fails_when: str  # the name of a comparison
    dim: Dim
    is_by_jax: bool


@protocol.symbolic_scope.plain
def _scope() -> dims.Scope:
    state = current().sizes
    if state.scope is None:
        _private.intercept_sizes(_answer)
    scope: dims.Scope = state.scope or dims.Scope()
    state.scope = scope
    return scope


def _usual(dim: Dim) -> tuple[int, bool]:
    """The value to assume for a size, and whether it is this call's. If not, it is the largest."""
    trace = active()
    counts = trace.scope.symbols.counts if trace and trace.sizes.scope is dim.scope else {}
    own = {name: counts.get(name, (None, 0)) for name in dims.symbols(dim)}
    known = {
        k: n.expr.value - shift
        for k, (n, shift) in own.items()
        if type(n) is Host and not n.expr.axes
    }
    return dims.at(dim, lambda name: known.get(name, dim.scope.highs[name])), len(known) == len(own)


def _answer(name: str, original: Callable[..., Any], asker: Asker, dim: Dim, *other: Any) -> Any:
    """The result of a special method of a symbolic size."""
    is_ours = ownership.package(asker.module) == "autojit" and asker != _FOR_THE_USER
    is_jaxs = is_ours or ownership.package(asker.module) in ("jax", "jaxlib")
    is_algebra = asker.module.startswith(_private.SIZE_ALGEBRA)
    if not dims.varies(dim) or is_algebra or is_jaxs and not other:
        return original(dim, *other)
    if name in ("hash", "str", "repr"):
        if name != "hash" and not active():  # It is in an error that is being shown.
            return original(dim)
        raise TypeError("A size that varies cannot be a key or text.")
    right = other[0] if other else 0
    if not (isinstance(right, int | np.integer) or getattr(right, "scope", None) is dim.scope):
        return original(dim, *other) if is_jaxs or not isinstance(right, float) else _no_answer()
    if name in ("eq", "ne", "bool"):
        return _are_equal(dim, right, is_jaxs, asker.decides or not is_jaxs) == (name == "eq")
    gap = {"ge": dim - right, "gt": dim - right - 1, "le": right - dim, "lt": right - dim - 1}[name]
    with contextlib.suppress(core.InconclusiveDimensionOperation):
        return original(dim, *other)
    low, high = dims.bounds(gap)
    if low >= 0 or high < 0:
        return low >= 0
    holds = _usual(gap)[0] >= 0
    _assume(Assumption("Lt", gap if holds else -gap - 1, is_jaxs))
    return holds


def _no_answer() -> NoReturn:
    raise TypeError("A size that varies is compared with a float.")


def _are_equal(dim: Dim, right: Dim, is_jaxs: bool, matters: bool) -> bool:
    if not dims.varies(gap := dim - right):
        return not gap
    low, high = dims.bounds(gap)
    if low > 0 or high < 0:
        return False
    if dims.varies(right) and dims.vanishes(gap):
        return True
    if (trace := active()) and (dims.varies(right) or right > 1):
        trace.sizes.unequal = dim, right
    if not matters:
        return False
    value, is_known = _usual(gap)
    _assume(Assumption("NotEq" if is_known and not value else "Eq", gap, is_jaxs))
    return is_known and not value


def _assume(assumption: Assumption) -> None:
    if (trace := active()) and trace.sizes.scope is assumption.dim.scope:
        trace.sizes.assumptions.append(assumption)
    elif not assumption.is_by_jax:
        raise refusal("varying-size", "A derivative rule tests a size that varies.", None)


def unify(one: Dim, other: Dim, error: Exception | None = None) -> bool:
    """Take two sizes for one from here on, and raise `error` or refuse where they differ.

    It is False if neither is a plain symbol.
    """
    symbols = current().scope.symbols
    plain = [
        (found, b)
        for a, b in ((one, other), (other, one))
        if dims.varies(a) and (found := dims.shifted(a))
    ]
    free = [
        pair
        for pair in plain
        if pair[0][0] in symbols.counts and pair[0][0] not in dims.symbols(pair[1])
    ]
    if not free:
        return False
    (name, shift), value = max(free, key=lambda pair: int(pair[0][0][1:]))
    what = "Arrays whose sizes vary are used together here, and the sizes differ."
    differ = protocol.operate("NotEq", sizes.count_of(one), sizes.count_of(other))
    sizes.forbid(differ, error or refusal("varying-size", what, ownership.here()))
    scope = protocol.symbolic_scope()

    def symbol(each: str) -> Dim:
        return value - shift if each == name else jax.export.symbolic_shape(each, scope=scope)[0]

    operations = dims.OPERATIONS | {"Max": jax.core.max_dim, "Min": jax.core.min_dim}
    for terms, dim in symbols.dims.items():
        symbols.dims[terms] = dims.evaluate(dim, symbol, lambda op, *x: operations[op](*x))
    del symbols.counts[name]
    return True


class Operation:
    """One call of a library's code in a trace that has sizes which vary."""

    def __init__(self, name: str) -> None:
        self._trace, self.name = current(), name
        self._first = len(self._trace.sizes.assumptions)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """A scope by which an equation that cannot be padded is traced to this call."""
        state = self._trace.sizes
        state.unequal = None
        state.operations.append((ownership.here(), self.name))
        with jax.named_scope(f"{SCOPE}{len(state.operations) - 1}"):
            yield

    def may_retry(self) -> bool:
        """Whether the call, which has failed, asked about two sizes that are now one."""
        state = self._trace.sizes
        del state.assumptions[self._first :]
        return state.unequal is not None and unify(*state.unequal)

    def refuse(self, error: BaseException | None = None) -> NoReturn:
        """Refuse the call, which has failed with `error`."""
        said = (
            f" {type(error).__name__}: {str(error).strip().splitlines()[0]}"
            if error and str(error)
            else ""
        )
        self._trace.refuse("varying-size", f"`{self.name}` cannot take a size that varies.{said}")

    def settle(self, given: Sequence[Dim], shapes: Sequence[Any], probe: Probe | None) -> None:
        """Check all that the call has assumed, from the sizes that it was given and its shapes."""
        state, symbols = self._trace.sizes, self._trace.scope.symbols
        asked = {
            (each.fails_when, str(each.dim)): each for each in state.assumptions[self._first :]
        }
        del state.assumptions[self._first :]
        if probe is checked_already:
            return
        own = {name for dim in given for name in dims.symbols(dim)}
        for key, each in (symbols.assumed | asked).items():
            if key in asked and (probe or key not in symbols.assumed):
                self._check(each, shapes, probe, is_new=True)
            elif own >= {*dims.symbols(each.dim)}:  # JAX may have had it in a cache.
                self._check(each, shapes, probe, is_new=False)
        symbols.assumed |= {key: each for key, each in asked.items() if each.is_by_jax}

    def try_empty(self, given: Sequence[Dim], probe: Probe) -> None:
        """Raise what the call raises for an empty array, even if it never asks about that."""
        for dim in {str(dim): dim for dim in given if not dims.bounds(dim)[0]}.values():
            self._check(Assumption("Eq", dim, True), (), probe, is_new=False)

    def _check(
        self, assumption: Assumption, shapes: Any, probe: Probe | None, is_new: bool
    ) -> None:
        fails_when, dim, is_jaxs = assumption
        names, highs = dims.symbols(dim), dim.scope.highs
        values = range(1, min(highs[names[0]], _PROBES + 1) + 1)
        fails = {"Lt": operator.lt, "Eq": operator.eq, "NotEq": operator.ne}[fails_when]
        bad = [n for n in values if fails(dims.at(dim, dict.fromkeys(names, n).__getitem__), 0)]
        is_small = len(names) == 1 and 0 < len(bad) <= _PROBES and dims.shifted(dim)
        what = (
            f"`{self.name}` tests a size that varies, and the program has only the other outcome."
        )
        unsure: Exception = refusal("varying-size", what, ownership.here())
        if not (probe and is_jaxs and is_small and not _usual(dim)[1]):
            if is_new or not probe:
                sizes.forbid(protocol.operate(fails_when, sizes.count_of(dim), 0), unsure)
            return
        for value in bad:
            given = (highs | {names[0]: value}).__getitem__
            try:
                found, error = [*probe(given)], unsure
                expected = [tuple(dims.at(each, given) for each in shape) for shape in shapes]
                if not is_new or (found == expected and not any(map(all, found))):
                    continue  # Nothing is wrong in an empty array.
            except AutojitError:
                error = unsure
            except Exception as raised:
                error = raised.with_traceback(None)
            sizes.forbid(protocol.operate("Eq", sizes.count_of(dim), dims.at(dim, given)), error)


def probe_of(fn: Callable[..., object], args: Sequence[object], kwargs: dict[str, Any]) -> Probe:
    """The probe of a pure function of JAX's arrays."""

    def probe(symbol: Callable[[str], int]) -> list[tuple[int, ...]]:
        shapes: list[tuple[int, ...]] = []

        def fixed(value: Any) -> object:
            if not (isinstance(value, jax.core.Tracer) and dims.any_varies([value])):
                return dims.at(value, symbol) if dims.varies(value) else value
            shape = tuple(dims.at(dim, symbol) for dim in value.shape)
            return casts.zeros(jax.typeof(value).update(shape=shape))

        def run() -> None:
            args_, kwargs_ = jax.tree.map(fixed, (args, kwargs))
            shapes.extend(x.shape for x in jax.tree.leaves(fn(*args_, **kwargs_)) if is_array(x))

        jax.eval_shape(run)
        return shapes

    return probe
