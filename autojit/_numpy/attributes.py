"""The attributes and the methods of NumPy's arrays and scalars."""

from __future__ import annotations

import functools
import math
from typing import Any

import jax
import numpy as np

from autojit import _private
from autojit._host import library
from autojit._host.callables import Method
from autojit._numpy import calls, contents
from autojit._numpy.contents import Place
from autojit._numpy.flat import Flat
from autojit._objects import shadows
from autojit._trace.context import current
from autojit._trace.exprs import Expr
from autojit._trace.sentinels import UNBOUND
from autojit._values import protocol, sizes, varying
from autojit._values.ndarrays import NDArray, Staged

_LAYOUT = {"shape", "ndim", "size", "dtype", "itemsize", "nbytes", "strides", "device"}
_OF_FILES = {"flush", "filename", "offset", "mode"}
_AS_FUNCTIONS: dict[str, Any] = {
    "T": np.transpose,
    "mT": np.matrix_transpose,
    "real": np.real,
    "imag": np.imag,
}


@protocol.attribute.of(*varying.NUMPY_KINDS)
def _attribute(value: Any, name: str, _: object = UNBOUND) -> Any:
    cls = value.__class__
    if name == "__class__":
        return protocol.python_type(value)
    if name in _OF_FILES and protocol.python_type(value) is np.memmap:
        what = f"This line uses `{name}` of a memory map, which is written only as the call ends."
        current().refuse("numpy-in-place", what)
    if varying.is_varying(value) and name in ("shape", "size", "nbytes", "strides"):
        return _size_of(value, name)
    if name in _LAYOUT:
        return getattr(contents.sample(value), name)
    if not hasattr(cls, name):
        if cls is np.ndarray and hasattr(_private.ARRAY, name):
            return protocol.attribute(
                varying.wrap(contents.narrowed(value)), name
            )  # as under `jax.jit`
        return getattr(contents.sample(value), name)  # NumPy's own AttributeError.
    if name == "T" and varying.is_varying(value):
        return varying.VaryingNDArray(_attribute(value.padded, name), value.spans[::-1])
    if name in _AS_FUNCTIONS:
        return (
            value
            if name == "T" and cls is not np.ndarray
            else calls.apply(_AS_FUNCTIONS[name], (value,), {})
        )
    if name in _OWN:
        return (
            value.needs_value()
            if varying.is_varying(value) and name != "tolist"
            else _OWN[name](value)
        )
    if callable(method := getattr(cls, name)):
        return Method(_call, method, value)
    current().refuse("needs-a-value", f"This line reads `{name}` of a NumPy value.")


def _call(method: Any, /, *args: object, **kwargs: object) -> Any:
    return library.call(method, args, kwargs, package="numpy")


def _size_of(array: varying.VaryingNDArray, name: str) -> Any:
    if name in ("shape", "strides"):
        return array.counts if name == "shape" else array.needs_value()
    unit = array.padded.buffer.dtype.itemsize if name == "nbytes" else 1
    return sizes.count_of(math.prod(array.dims) * unit)


def _item(value: NDArray | Staged, /, *index: object) -> Any:
    kind = type(contents.sample(value).item(*[0] * len(index)))
    if index and type(value) is NDArray:
        value = protocol.item(*((value, index) if index[1:] else (Flat(value), *index)))
    element = contents.only_element(value)
    if type(element) is Staged:
        element = Staged(jax.lax.stop_gradient(element.tracer), element.is_known)
    return protocol.callee(kind)(element)


def _as_lists(value: Any) -> Any:
    if not np.ndim(contents.sample(value)):
        return _item(value)
    if contents.place_of(value) is Place.CONSTANT:
        return contents.sample(value).tolist()
    return protocol.callee(list)(protocol.callee(map)(Method(_as_lists), value))


def _base(array: NDArray | Staged) -> Any:
    if type(array) is Staged:
        return None
    if record := shadows.record_of(array.buffer):
        path = record.path
        base = protocol.shadow(Expr("{0}.base", (path,), path.value.base, f"{path.label}.base"))
        if array.is_owner or base is not None:
            return base
    return None if array.is_owner else array.buffer.owner


def _flags(array: NDArray | Staged) -> Any:
    """`array.flags`, as those of a sample. Setting one would be lost, and so is refused."""
    sample = contents.sample(array)
    if type(array) is NDArray and contents.is_writeable(array):
        blank = np.empty(1, sample.dtype)  # Only its layout is looked at.
        sample = np.lib.stride_tricks.as_strided(blank, sample.shape, sample.strides)
        sample = np.empty_like(sample) if array.is_owner and sample.flags.forc else sample
    flags = sample.flags
    current().objects.constants[id(flags)] = Expr("{0}", (flags,), flags, "flags")
    return flags


_OWN: dict[str, Any] = {
    "item": functools.partial(Method, _item),
    "tolist": functools.partial(Method, _as_lists),
    "flat": Flat,
    "base": _base,
    "flags": _flags,
}


@protocol.set_attribute.of(*varying.NUMPY_KINDS)
def _set_attribute(array: Any, name: str, value: object) -> None:
    if name in ("real", "flat") and type(array) is NDArray and value is not UNBOUND:
        return protocol.set_item(
            _attribute(array, name), slice(None) if name == "flat" else ..., value
        )
    if not hasattr(array.__class__, name):
        setattr(contents.sample(array), name, None)  # NumPy's own AttributeError.
    current().refuse("numpy-in-place", f"This line sets `{name}` of a NumPy array.")
