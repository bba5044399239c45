"""Values that are a Python number on one path, and an array or a wider number on another.

Such a value is a `Union` with an option for each type. Its widest option is its cover, which also
holds the value, converted, on the paths where that is narrower. Wherever Python would make the
same conversion, the cover stands for the whole and no branch is needed: `total = 0.0` and then
`total += x` is as fast as it is with `jnp.zeros(())`.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autojit._context.ownership import here
from autojit._ir import casts, scopes
from autojit._ir.arithmetic import scalars
from autojit._report.errors import AutojitError, refusal
from autojit._trace.arrays import is_array
from autojit._trace.exprs import evaluator
from autojit._trace.operator_names import COMPARISONS, TEMPLATES
from autojit._values import failures, leaf_types, numbers, protocol
from autojit._values.host import NUMBERS
from autojit._values.numbers import Number
from autojit._values.stacked import Column
from autojit._values.unions import DATA, Union, is_mixed

_FLOAT = NUMBERS.index(float)
_TINY = 2.0**-14  # No type of 16 bits or more rounds a larger float to zero.
_FOLDED = {"Add", "Sub", "Mult", "Div", "USub", "UAdd", "Abs", *COMPARISONS}


def cover(value: Any) -> Any:
    """The cover of a mixed value. Any other value is its own."""
    return value.options[value.cover] if is_mixed(value) else value


def is_absorbed(union: Union, arrays: Sequence[Any]) -> bool:
    """Whether JAX, given `union` together with `arrays`, computes the same from its cover."""
    if not is_mixed(union):
        return False
    widest = leaf_types.type_of(cover(union))
    examples = [NUMBERS[tag](0) for tag in union.options if tag != DATA]
    firm = [
        x for x in arrays if not jax.dtypes.issubdtype(getattr(x, "dtype", x), jax.dtypes.extended)
    ]
    try:
        dtype = jnp.result_type(examples[-1] if widest.is_number else widest.aval, *firm)
        same = all(jnp.result_type(example, *firm) == dtype for example in examples)
    except ValueError:  # JAX has no type for both.
        return False
    rounded = not widest.is_number and jnp.issubdtype(widest.aval.dtype, jnp.inexact)
    return same and not (rounded and widest.aval.dtype != dtype)


def absorbed(values: Sequence[Any]) -> list[Any]:
    """The operands of an operation of JAX's, with covers in place of what they can stand for."""
    arrays = [*filter(is_array, values)]
    return [cover(v) if type(v) is Union and is_absorbed(v, arrays) else v for v in values]


def is_absorbed_by_numpy(union: Union, dtypes: Sequence[np.dtype[Any]]) -> bool:
    """Whether NumPy, given `union` and values of these dtypes, computes the same from its cover."""
    if not (is_mixed(union) and dtypes and (widest := leaf_types.type_of(cover(union))).python):
        return False
    examples = [NUMBERS[tag](0) for tag in union.options if tag != DATA]
    own = widest.aval.dtype
    dtype = np.result_type(examples[-1] if widest.is_number else own, *dtypes)
    is_rounded = own.kind in "fc" and own not in (dtype, float, complex)
    return not is_rounded and all(np.result_type(x, *dtypes) == dtype for x in examples)


def require_widest(unions: Sequence[Union], arrays: Sequence[Any], there: Any = None) -> None:
    """Refuse, as the program runs, if giving JAX the covers of `unions` changes a dtype."""
    if not all(is_absorbed(union, arrays) for union in unions):
        require_any_cover(unions, there)


def require_any_cover(unions: Sequence[Union], there: Any = None) -> None:
    """Refuse, as the program runs, if none of the values turns out to have its cover's type."""
    failures.fail_if(has_no_cover(unions, there), depends_on_test())


def has_no_cover(unions: Sequence[Union], there: Any = None) -> jax.Array:
    """Whether there are values, and none has its cover's type. `there` flags a run's rows."""
    covered = (jnp.asarray(tags(union) == union.cover) for union in unions)
    narrower = [~(x if there is None else x.T & there).any() for x in covered]
    return functools.reduce(
        jnp.logical_and, narrower if there is None else [*narrower, there.any()]
    )


def depends_on_test() -> AutojitError:
    """The refusal of a result whose dtype would not be that of the covers."""
    what = (
        "The dtype of this result depends on a traced test, because one side of that gives a"
        " Python number of another type. Write `0.0` and not `0` for a float, or make it an array."
    )
    return refusal("sides-differ", what, here())


def require_arrays(unions: Sequence[Union]) -> None:
    """Refuse, as the program runs, any of `unions` that turns out to be a Python number.

    Their covers are given to code that asks their type.
    """
    what = (
        "This value is a Python number on the path that was taken and an array on another, and"
        " the library treats those differently. Make it an array on both, as `jnp.maximum` does."
    )
    for union in (union for union in unions if union.cover == DATA):
        failures.fail_if(jnp.any(tags(union) != DATA), refusal("sides-differ", what, here()))


def tags(union: Union) -> Any:
    """The tag of a union on the device, or of each row that it stands for."""
    return (
        leaf_types.on_device(union.tag)
        if type(union.tag) is Column
        else protocol.to_device(union.tag)
    )


def as_index(key: Any) -> Any:
    """The key of an array, with covers for its parts that are integers on every path."""
    if type(key) is tuple:
        return tuple(map(as_index, key))
    if type(key) is slice:
        return slice(*map(as_index, (key.start, key.stop, key.step)))
    whole = is_mixed(key) and key.options.keys() == {NUMBERS.index(int), DATA}
    return cover(key) if whole and leaf_types.type_of(cover(key)).aval.dtype.kind in "iu" else key


def keeps_truth(union: Union) -> bool:
    """Whether the cover of `union` always has its truth value. A tiny float may round to zero."""
    if not is_mixed(union):
        return False
    floats = [union.options[tag] for tag in union.options if _FLOAT <= tag < max(union.options)]
    return all(type(x) in NUMBERS and (not x or abs(x) > _TINY) for x in floats)


def folded(name: str, operands: Sequence[Any]) -> Union | None:
    """The result of an operator on mixed values and numbers, or None if it needs a branch."""
    result = _on_constants(name, operands)
    return _both_ways(name, operands) if result is None else result


def _on_constants(name: str, operands: Sequence[Any]) -> Union | None:
    """An operator on values that are constants wherever they are not arrays, with no branch.

    The constants are worked out now. It is None unless the covers then give the right cover.
    """
    unions = [x for x in operands if type(x) is Union]
    if name not in _FOLDED or not all(is_mixed(u) and is_array(cover(u)) for u in unions):
        return None
    dtypes = {cover(union).dtype for union in unions}
    choices = [
        [v for tag, v in x.options.items() if tag != DATA] if type(x) is Union else [x]
        for x in operands
    ]
    if len(dtypes) > 1 or not all(type(x) in NUMBERS for each in choices for x in each):
        return None
    run = evaluator(TEMPLATES[name], len(operands))
    results: dict[int, Any] = {}
    rises = True  # Each result's tag is the greatest of its operands'.
    for constants in itertools.product(*choices):
        if (result := _in_both(run, constants, *dtypes)) is None:
            return None
        tag = NUMBERS.index(type(result))
        if repr(results.setdefault(tag, result)) != repr(result):
            return None
        own = (c for c, x in zip(constants, operands, strict=True) if type(x) is Union)
        rises &= tag == max(NUMBERS.index(type(c)) for c in own)
    if not rises and len(results) > 1:
        return None
    which = functools.reduce(_greater, (union.tag for union in unions))
    if not rises:
        is_data = protocol.to_device(which) == DATA
        which = Number(scalars.where(is_data, DATA, *results), int, (0, DATA))
    options = dict(sorted(results.items())) | {DATA: run(*map(cover, operands))}
    return Union(which, options, unions[0].label, DATA)


def _both_ways(name: str, operands: Sequence[Any]) -> Union | None:
    """An operator on values that are floats wherever they are not arrays, with no branch.

    It is worked out both ways. It is None unless both are sure not to raise.
    """
    unions = [x for x in operands if type(x) is Union]
    if name not in _FOLDED - {"Div"} or not all(
        is_mixed(u) and u.options.keys() == {_FLOAT, DATA} for u in unions
    ):
        return None
    floats = [x.options[_FLOAT] if type(x) is Union else x for x in operands]
    arrays = [cover(union) for union in unions]
    if not all(map(is_array, arrays)) or {array.dtype for array in arrays} != {
        casts.dtype_of(float)
    }:
        return None
    if not all(
        type(x) in (bool, int, float) or (type(x) is Number and x.kind is float) for x in floats
    ):
        return None
    run = evaluator(TEMPLATES[name], len(operands))
    number, array = run(*floats), run(*(protocol.to_device(cover(x)) for x in operands))
    which = functools.reduce(_greater, (union.tag for union in unions))
    is_data, tag = protocol.to_device(which) == DATA, NUMBERS.index(numbers.kind_of_number(number))
    widest = leaf_types.type_of(array).convert(protocol.exactly(number))
    if tag != _FLOAT:
        which = Number(scalars.where(is_data, DATA, tag), int, (0, DATA))
    return Union(
        which, {tag: number, DATA: scopes.select(is_data, array, widest)}, unions[0].label, DATA
    )


def _in_both(run: Callable[..., object], constants: Sequence[Any], dtype: np.dtype[Any]) -> object:
    """What `run` gives for Python's `constants`, or None unless arrays of `dtype` agree."""
    if dtype.kind not in "if" or any(type(x) is complex for x in constants):
        return None
    try:
        result = run(*constants)
        with np.errstate(all="raise"):
            narrow = run(*map(dtype.type, constants))
            agrees = narrow == (result if type(result) is bool else dtype.type(result))
    except ArithmeticError:
        return None
    stays = dtype.kind == "f" or float not in map(type, (result, *constants))
    return result if agrees and stays else None


def _greater(left: object, right: object) -> Number:
    tags = [*map(protocol.to_device, (left, right))]
    return Number(jax.lax.max(*tags), int, (0, DATA))
