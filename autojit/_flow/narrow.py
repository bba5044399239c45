"""Arithmetic on the caller's `float32` NumPy arrays, which runs on the device as under `jax.jit`.

Each result is marked. Where JAX would then part from NumPy, the trace starts again and leaves
all such arithmetic to the host.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autojit._context import ownership
from autojit._flow import access, library, replay
from autojit._state import failures, heap, hidden, host, numbers
from autojit._state.host import Host
from autojit._state.kinds import CELL
from autojit._state.trace import ON_HOST, current, is_array

_HELD = np.float32, np.float16, np.complex64
_SEARCHES = 64  # for second names, in one trace. Each takes time linear in all the state.
_GROWING = "Add", "Sub", "Mult", "Pow", "MatMult"
VIEWS = {*"view reshape ravel squeeze transpose swapaxes T mT real imag diagonal".split()}


def is_held_exactly(value: Any) -> bool:
    """A NumPy array of the caller's that JAX can compute with as NumPy would."""
    array = value.expr.value if type(value) is Host else None
    held = type(array) is np.ndarray and array.dtype in _HELD
    return held and ON_HOST not in current().notes.needs


def stays_narrow(operands: tuple[Any, ...]) -> bool:
    """Whether such an array is among them, and no other NumPy value would widen the result."""
    dtypes = {x.dtype for x in map(host.sample, operands) if host.is_numpy(x)}
    return any(map(is_held_exactly, operands)) and np.result_type(*dtypes) in _HELD


def _stands_for_numpy(value: Any) -> bool:
    return id(value) in current().for_numpy or is_held_exactly(value)


def _marked(result: Any, operands: Any) -> Any:
    """Note a result that the device has worked out, if plain Python's would be NumPy's."""
    trace = current()
    if not (is_array(result) and any(map(_stands_for_numpy, operands))):
        return result
    if all(id(x) in trace.for_numpy for x in operands if is_array(x)):
        trace.for_numpy[id(result)] = result
        dtypes = [x.dtype for x in map(host.sample, operands) if is_array(x) or host.is_numpy(x)]
        widest = np.result_type(*dtypes)
        floats = widest in _HELD and jnp.issubdtype(result.dtype, jnp.inexact)
        if not floats and result.dtype != bool:  # NumPy's would have 64 bits.
            trace.leave_to_numpy(result)
    return result


def operate(name: str, run: Any, operands: tuple[Any, ...]) -> Any:
    """`run(*operands)` on the device, for any mix of arrays and numbers."""
    trace, given = current(), [*map(numbers.to_device, operands)]
    try:
        result = _marked(run(*given), operands)
    except OverflowError:  # NumPy takes a larger Python int than JAX does.
        if any(map(_stands_for_numpy, operands)):
            trace.learn(trace.notes.needs, ON_HOST)
        raise
    if id(result) in trace.for_numpy and name in _GROWING and result.dtype == np.int32:
        size = jnp.abs(run(*(jnp.asarray(x, float) for x in given))).max(initial=0)
        failures.overflow_if(size >= 2.0**31, "A NumPy integer outgrew JAX's integers.")
    return result


def viewed(result: Any, array: Any) -> Any:
    """Note a part of `array`, which under NumPy shares its memory."""
    if id(_marked(result, [array])) in current().for_numpy and result.ndim:
        current().views |= {id(result), id(array)}
    return result


def will_update(array: Any, value: Any) -> None:
    """`array += value` makes a new array, which is right only if nothing else has the old one."""
    trace = current()
    if id(array) not in trace.for_numpy or not array.ndim:
        return
    if is_array(value) and id(value) not in trace.for_numpy:  # Then NumPy makes a new one too.
        return
    trace.updates += 1
    shape = getattr(host.sample(value), "shape", ())
    if trace.updates > _SEARCHES or np.broadcast_shapes(array.shape, shape) != array.shape:
        trace.leave_to_numpy(array)
    if id(array) in trace.views or _holders(array) > 1:
        _change_in_place(array)


def _holders(array: Any) -> int:
    """How many variables and slots have `array`. An iterator may."""
    variables = [
        value
        for frame in ownership.user_frames()
        for name, value in frame.f_locals.items()
        if name not in frame.f_code.co_freevars and name[0] != "@"
    ]
    saved = [each for each in heap.in_reach().saved.values() if each.kind is not CELL]
    slots = [value for each in saved for value in each.items.values()]
    streams = (each.node for each in saved if isinstance(each.node, Iterator))
    unseen = [value for stream in streams for value in hidden.inside(stream)]
    return sum(value is array for value in (*variables, *slots, *unseen))


def _change_in_place(array: Any) -> None:
    """Only NumPy can, and it does not have what a traced branch or a compiled loop gives."""
    current().leave_to_numpy(array)
    what = "A NumPy array that a traced branch or a compiled loop gave is changed in place."
    current().refuse("numpy-in-place", what)


def attribute(array: Any, name: str) -> Any:
    """`array.name`, of a marked array."""
    if name in replay.NUMPY_MUTATORS or name == "flat":
        _change_in_place(array)
    if not hasattr(array, name):
        current().leave_to_numpy(array)
    if callable(found := getattr(array, name)):
        return access.Method(call_method, array, found, name)
    return viewed(found, array) if name in VIEWS else found


def call_method(array: Any, method: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """`method` is JAX's, and stands for the method `name` of a NumPy array."""
    trace, dtype = current(), args[0] if name == "astype" and args else kwargs.get("dtype")
    if dtype is not None and jax.dtypes.canonicalize_dtype(dtype) != np.dtype(dtype):
        trace.learn(trace.notes.needs, ON_HOST)  # Only NumPy has so wide a type.
    try:
        result = library.call(method, args, kwargs)
    except (TypeError, ValueError, NotImplementedError):  # NumPy may take these arguments.
        trace.learn(trace.notes.needs, ON_HOST)
        raise
    return viewed(result, array) if name in VIEWS else _marked(result, [array, *args])
