"""Run one call compiled and plain from the same state, and compare all that each did."""

import contextlib
import io
import random
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from autojit import _private
from autojit._capture.arguments import advertised
from autojit._context import ownership
from autojit._dispatch import options
from autojit._dispatch.compiled import Compiled, plainly
from autojit._host import callables
from autojit._inspect import compare
from autojit._inspect.snapshot import RealState, State
from autojit._inspect.target import resolve
from autojit._objects import adapter_lookup
from autojit._report.errors import AutojitError


class _Outcome(NamedTuple):
    result: object
    error: Exception | None
    printed: str
    changed: State


def _run(call: Callable[[], Any], start: RealState) -> _Outcome:
    result = error = None
    try:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            result = call()
    except AutojitError:
        raise
    except Exception as raised:
        error = raised
    finally:
        changed = start.undo()
    return _Outcome(result, error, printed.getvalue(), changed)


def _without_donation(fn: Compiled[..., Any]) -> Compiled[..., Any]:
    """`fn` with no donation, because the caller's arrays must outlast the run."""
    kept = {name: value for name, value in fn._jit.items() if name not in options.DONATING}
    if not fn._options.donate and len(kept) == len(fn._jit):
        return fn
    return Compiled(fn._original, fn._options._replace(donate=False), kept)


def _ending(outcome: _Outcome) -> str:
    return "returns" if outcome.error is None else f"raises {outcome.error!r:.200}"


def _difference(plain: _Outcome, compiled: _Outcome, start: RealState) -> str | None:
    if type(plain.error) is not type(compiled.error):
        return f"Plain Python {_ending(plain)}, and the compiled call {_ending(compiled)}."
    pairs = [("result", plain.result, compiled.result), ("exception", plain.error, compiled.error)]
    if compiled.error is None or compiled.changed:  # A call that raises may change nothing.
        changed = plain.changed | compiled.changed
        pairs += [(label, x, x) for key, (label, x) in start.nodes.items() if key in changed]
    if found := compare.first_difference(pairs, start.start, plain.changed, compiled.changed):
        return found
    found = compare.text(plain.printed, compiled.printed)
    return found and f"The printed text {found}."


def verify(fn: Callable[..., Any], /, *args: object, **kwargs: object) -> None:
    """Check that this call gives what plain Python gives, or raise `AutojitError` to say where not.

    >>> import jax.numpy as jnp
    >>> def spend(purse, price):
    ...     if purse["coins"] >= price:
    ...         purse["coins"] -= price
    >>> purse = {"coins": jnp.int32(5)}
    >>> verify(spend, purse, jnp.int32(3))
    >>> print(purse["coins"])
    5

    It compares the result, the exception, the printed text, and all state that the call can reach
    through its arguments, closure and globals. That state is put back after each of the two runs.
    What leaves the process, such as a log line or a write to a file, happens twice. Generators of
    random numbers are put back, but iterators and clocks are not, and so show as differences.
    """
    compiled, args = resolve(fn, args)
    original, names = compiled._original, advertised(compiled._original)
    roots = [(names[i] if i < len(names) else f"args[{i}]", arg) for i, arg in enumerate(args)]
    own = ownership.package(ownership.module_of(adapter_lookup.innermost_function(original)))
    streams = ("random", callables.owner_of(random.random)), ("np.random", _private.numpy_stream())
    start = RealState([*roots, *kwargs.items(), ("", original), *streams], own)
    got = _run(lambda: _without_donation(compiled)(*args, **kwargs), start)
    try:
        plainly.add(threading.get_ident())
        want = _run(lambda: original(*args, **kwargs), start)
    finally:
        plainly.discard(threading.get_ident())
    if found := _difference(want, got, start):
        head = f"`{compiled._name}` does not give what plain Python gives."
        raise AutojitError(f"{head}\n{found}") from got.error or want.error
