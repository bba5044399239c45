"""Raise the exception that a program has recorded."""

import functools
from typing import Any, NoReturn

import jax
from jax import lax

from autojit._capture.capture import Capture
from autojit._report import tracebacks
from autojit._state.exprs import value_of
from autojit._state.forms import Leaf, within
from autojit._state.trace import is_array, is_tracer


@jax.custom_batching.custom_vmap
def _worst(code: Any) -> Any:
    """The largest code in any batch, so that one callback serves the whole of a `vmap`."""
    return code


@_worst.def_vmap
def _worst_of_batch(size: int, batched: Any, codes: Any) -> tuple[Any, bool]:
    return _worst(codes.max(initial=0)), False


def _depends_on_program(captured: Capture) -> bool:
    """Whether the call gives arrays, and the program works out every one of them."""
    arrays = [captured.sources[f.index].value for f in within(captured.forms) if type(f) is Leaf]
    passed_on = [x for x in arrays if not is_tracer(x) and is_array(value_of(x))]
    return any(map(is_tracer, arrays)) and not passed_on


class Raiser:
    def __init__(self, captured: Capture) -> None:
        self._errors, self._tied = captured.errors, _depends_on_program(captured)

    def now(self, code: Any, leaves: Any) -> NoReturn:
        builder, place = self._errors[int(code)]
        tracebacks.raise_at(builder(leaves, {}), place)

    def later(self, code: Any, outputs: Any) -> Any:
        """Under an outer trace the host cannot see the code, so the outer program has to raise."""
        places = "\n".join(dict.fromkeys(str(place) for _, place in self._errors.values()))
        message = f"A function under @autojit raised an exception at one of these lines:\n{places}"
        if self._tied:
            import equinox

            return equinox.error_if(outputs, code != 0, message)
        # No output would keep the check alive. An effect does, but slows the outer call.
        worst, fail = _worst(code), functools.partial(_fail, message)
        if is_tracer(worst):
            lax.cond(worst != 0, lambda: jax.debug.callback(fail), lambda: None)
        elif worst:
            fail()
        return outputs


def _fail(message: str) -> NoReturn:
    raise RuntimeError(message)
