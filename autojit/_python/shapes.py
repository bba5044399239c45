"""JAX's functions that make an array of a given shape, where a size is traced and has no bound.

If nothing else has helped such a call, the size is given a guess for its room, which grows if a
call runs out of it.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from autojit._context import ownership
from autojit._host import library
from autojit._ir import casts, costs
from autojit._objects import lists
from autojit._python.host import untraceable
from autojit._report.errors import refusal
from autojit._trace.arrays import is_tracer
from autojit._trace.context import current
from autojit._values import overloads, protocol, rooms, sizes
from autojit._values.numbers import Number

_LARGEST_GUESS = 1024  # Below it, the guess is the longest input, which holds the count of a mask.


def _bounded(size: Any, axis: int) -> Any:
    """A size, with a bound if it had none."""
    if not sizes.is_traced_integer(size):
        return size
    if sizes.may_vary(count := sizes.integer(size)) or not rooms.can_grow():
        return count
    return sizes.once(("room", sizes.key(count)), lambda: _with_room(count, axis), count)


def _with_room(count: sizes.Count, axis: int) -> Number:
    site, what = (ownership.site(), axis), "A size that depends on an array is negative."
    sizes.forbid(protocol.operate("Lt", count, 0), refusal("varying-size", what, ownership.here()))
    longest = max((n for path in current().reads.arrays for n in path.value.shape), default=0)
    room = rooms.room(site, max(costs.SLICE_ROOM, min(longest, _LARGEST_GUESS)))
    rooms.require_for(count, site, room, "An array")
    inside = sizes.calculate("Min", sizes.calculate("Max", count, 0), room)
    return Number(sizes.position(inside), int, (0, room))


def _shaped(fn: Callable[..., object], at: int, /, *args: Any, **kwargs: Any) -> Any:
    """Call `fn`, whose parameter `shape` has the position `at`."""
    shape = args[at] if at < len(args) else kwargs.get("shape")
    is_many = type(shape) in (tuple, list)
    given = (lists.opened(shape) if is_many else [shape]) if untraceable.is_noted() else []
    if any(map(sizes.is_traced_integer, given)):
        bounded = [_bounded(size, axis) for axis, size in enumerate(given)]
        shape = tuple(bounded) if is_many else bounded[0]
        args = (*args[:at], shape, *args[at + 1 :]) if at < len(args) else args
        kwargs |= {"shape": shape} if "shape" in kwargs else {}
    return library.call(fn, args, kwargs)


def _arange(*args: Any, **kwargs: object) -> Any:
    """`jnp.arange`. An array of an unusual dtype would give the result that one."""
    if len(args) == 1 and sizes.is_traced_integer(stop := args[0]) and untraceable.is_noted():
        if type(stop) is Number or (is_tracer(stop) and stop.dtype == casts.dtype_of(int)):
            args = (_bounded(sizes.calculate("Max", sizes.integer(stop), 0), 0),)
    return library.call(jnp.arange, args, kwargs)


_CREATING: list[Any] = [jnp.zeros, jnp.ones, jnp.empty, jnp.full, *vars(jax.random).values()]
for _fn in filter(inspect.isfunction, _CREATING):
    if "shape" in (_names := [*inspect.signature(_fn).parameters]):
        overloads.replace(_fn, functools.partial(_shaped, _fn, _names.index("shape")))
overloads.replace(jnp.arange, _arange)
