"""Hold the result of `autojit.on_host(fn, returns=example)` to the type of its example."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from autojit._report.errors import Place, refusal


class Expected(NamedTuple):
    """The type of one leaf of an example."""

    cls: type
    shape: tuple[int, ...] | None = None  # of an array
    dtype: Any = None

    def __str__(self) -> str:
        name = f"a {self.cls.__name__}" if self.cls is not jax.Array else "an array"
        return name if self.shape is None else f"{name} of {self.dtype}{list(self.shape)}"


class Form(NamedTuple):
    """An example less its values, so that it keeps nothing alive."""

    structure: Any
    leaves: tuple[Expected, ...]


def _expected(leaf: Any) -> Expected:
    if isinstance(leaf, jax.ShapeDtypeStruct | jax.Array):
        dtype = jax.dtypes.canonicalize_dtype(leaf.dtype, allow_extended_dtype=True)
        return Expected(jax.Array, leaf.shape, dtype)
    if isinstance(leaf, np.ndarray):
        return Expected(leaf.__class__, leaf.shape, leaf.dtype)
    return Expected(leaf.__class__)


def form(example: object) -> Form:
    """The structure of an example, and the type of each of its leaves."""
    leaves, structure = jax.tree.flatten(example)
    return Form(structure, tuple(map(_expected, leaves)))


def _in_order(new: Any, old: Any) -> Any:
    """`new` with the keys of its dicts in the order that `old` has, since JAX sorts them."""
    if type(old) is dict:
        return {key: _in_order(new[key], part) for key, part in old.items()}
    return type(old)(map(_in_order, new, old)) if type(old) in (list, tuple) else new


class Check:
    """Calls a function, and refuses a result of another form. It makes the JAX arrays wanted."""

    def __init__(self, wanted: Form, place: Place | None = None) -> None:
        self.wanted, self.place = wanted, place

    def __call__(self, fn: Callable[..., object], /, *args: object, **kwargs: object) -> Any:
        name = getattr(fn, "__name__", "The function")
        return _checked(fn(*args, **kwargs), name, self.wanted, self.place)


def _checked(result: object, name: str, wanted: Form, place: Place | None) -> Any:
    found, structure = jax.tree.flatten_with_path(result)
    if structure != wanted.structure:
        what = f"`{name}` gave {structure}, and its example is {wanted.structure}."
        raise refusal("host-result-type", what, place)
    leaves = []
    for (path, leaf), expected in zip(found, wanted.leaves, strict=True):
        converts = expected.cls is jax.Array and isinstance(
            leaf, np.ndarray | np.generic | float | int
        )
        leaves.append(jax.device_put(np.array(leaf)) if converts else leaf)
        if (got := _expected(leaves[-1])) != expected:
            where = f" at {jax.tree_util.keystr(path)}" if path else ""
            what = f"`{name}` gave {got}{where}, and its example has {expected}."
            raise refusal("host-result-type", what, place)
    if all(new is old for new, (_, old) in zip(leaves, found, strict=True)):
        return result
    return _in_order(jax.tree.unflatten(structure, leaves), result)
