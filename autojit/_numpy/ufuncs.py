"""NumPy's and SciPy's ufuncs on the device. Each takes operands of the dtypes of NumPy's loop."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autojit._ir.arithmetic import scalars
from autojit._ir.jaxprs import is_jax
from autojit._numpy.rows import Outcome, Row, Unsupported, plainly

COMPARISONS = np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal
_EXACT_POWERS = range(-4, 9)  # Repeated products round about as `pow` does.


def _or_logical(arithmetic: Callable[..., Any], logical: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _, a, b: (logical if a.dtype == bool else arithmetic)(a, b)


def _divide(_: Outcome, a: Any, b: Any) -> jax.Array:
    """`a / b`, which XLA would turn into a product with `1 / b` if `b` is one number."""
    is_exact = not is_jax(b) and b.dtype.kind == "f" and abs(math.frexp(b)[0]) == 0.5
    if is_exact or not is_jax(a):
        return lax.div(a, b)
    spread = jnp.broadcast_to(b, jnp.broadcast_shapes(a.shape, b.shape))
    return lax.div(a, scalars.disguised(spread, jnp.broadcast_to(a, spread.shape)))


def _divmod(outcome: Outcome, a: Any, b: Any) -> tuple[jax.Array, jax.Array]:
    """NumPy's own steps, which give zero for an integer and an infinity for a float over zero."""
    a, b = jnp.broadcast_arrays(a, b)
    zero, one = jnp.zeros_like(a), jnp.ones_like(a)
    rest = lax.rem(a, b)
    wraps = (rest != 0) & ((rest < 0) != (b < 0))
    if a.dtype.kind in "iu":
        outcome.warnings.append(lambda: b == 0)
        pair = lax.div(a, b) - wraps.astype(a.dtype), lax.select(wraps, rest + b, rest)
        return lax.select(b == 0, zero, pair[0]), lax.select(b == 0, zero, pair[1])
    quotient = (a - rest) / b - wraps.astype(a.dtype)
    whole = lax.floor(quotient)
    whole = lax.select(quotient - whole > 0.5, whole + one, whole)
    whole = lax.select(quotient == 0, jnp.copysign(zero, a / b), whole)
    rest = lax.select(rest == 0, jnp.copysign(zero, b), lax.select(wraps, rest + b, rest))
    return lax.stop_gradient(lax.select(b == 0, a / b, whole)), rest


def _remainder(outcome: Outcome, a: Any, b: Any) -> jax.Array:
    if a.dtype.kind in "iu" and not is_jax(b) and b > 0:
        rest = lax.rem(a, b)
        return lax.select(rest < 0, rest + b, rest)
    return _divmod(outcome, a, b)[1]


def _fmod(outcome: Outcome, a: Any, b: Any) -> jax.Array:
    outcome.warnings.append(lambda: jnp.equal(b, 0))
    return lax.rem(a, b) if a.dtype.kind == "f" else jnp.where(b == 0, b, lax.rem(a, b))


def _power(outcome: Outcome, base: Any, exponent: Any) -> jax.Array:
    is_whole = base.dtype.kind in "iu"
    if not is_jax(exponent) and exponent in (range(64) if is_whole else _EXACT_POWERS):
        return lax.integer_pow(base, int(exponent.real))
    if base.dtype.kind == "c":
        raise Unsupported
    if not is_whole:
        is_root = not is_jax(exponent) and exponent == 0.5 and base.ndim
        return lax.sqrt(base) if is_root else lax.pow(base, exponent)
    what = "Integers to negative integer powers are not allowed."
    outcome.fail_if(jnp.less(exponent, 0), ValueError(what))
    base, exponent = jnp.broadcast_arrays(base, exponent)

    def step(_: object, state: Any) -> Any:
        result, base, exponent = state
        return jnp.where(exponent & 1, result * base, result), base * base, exponent >> 1

    start = jnp.ones_like(base), base, exponent
    return lax.fori_loop(0, 8 * base.dtype.itemsize, step, start)[0]  # type: ignore[no-any-return]


def _sqrt(_: Outcome, x: Any) -> jax.Array:
    """On the negative real axis, the sign of the imaginary zero picks the root. XLA ignores it."""
    root = lax.sqrt(x)
    if x.dtype.kind != "c":
        return root
    return lax.select(jnp.signbit(root.imag) == jnp.signbit(x.imag), root, lax.conj(root))


def _absolute(_: Outcome, x: Any) -> jax.Array:
    return jnp.asarray(x) if x.dtype.kind in "bu" else lax.abs(x)


def _rounding(fn: Callable[[jax.Array], jax.Array]) -> Callable[..., jax.Array]:
    return lambda _, x: fn(x) if x.dtype.kind == "f" else x


def _exact(fn: Callable[..., Any], inverse: Callable[..., Any]) -> Callable[..., jax.Array]:
    """`fn`, which gives a whole number exactly if that is the answer, as C's does."""

    def lower(_: Outcome, *args: jax.Array) -> jax.Array:
        near = fn(*args)
        whole = lax.stop_gradient(jnp.rint(near))
        snapped = whole + (near - lax.stop_gradient(near))
        return lax.select(inverse(whole, *args) & jnp.isfinite(near) & (whole != 0), snapped, near)

    return lower


def _exp2(x: jax.Array) -> jax.Array:
    return lax.pow(scalars.disguised(jnp.full_like(x, 2), x), x)


def _is_log10(whole: jax.Array, x: jax.Array) -> jax.Array:
    powers = np.array([float(f"1e{k}") for k in range(-30, 31)]).astype(x.dtype)
    return jnp.take(powers, whole.astype(np.int32) + 30, mode="clip") == x


def _matmul(_: Outcome, a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.matmul(a, b)


def _rows(kinds: str, **lowerings: Callable[..., Any]) -> dict[np.ufunc, Row]:
    return {getattr(np, name): Row("", fn, kinds=kinds) for name, fn in lowerings.items()}


def _namesakes(kinds: str, names: str, home: Any = jnp) -> dict[np.ufunc, Row]:
    return _rows(kinds, **{name: plainly(getattr(home, name)) for name in names.split()})


_TABLE = {
    **_rows(
        "biufc",
        add=_or_logical(lax.add, lax.bitwise_or),
        multiply=_or_logical(lax.mul, lax.bitwise_and),
        subtract=plainly(lax.sub),
        negative=plainly(lax.neg),
        positive=plainly(lambda x: x),
        absolute=_absolute,
        equal=plainly(lax.eq),
        not_equal=plainly(lax.ne),
        square=plainly(lambda x: lax.mul(x, x)),
        power=_power,
        matmul=_matmul,
    ),
    **_rows("fc", divide=_divide, sqrt=_sqrt, reciprocal=plainly(lambda x: 1 / x)),
    **_rows(
        "biuf",
        less=plainly(lax.lt),
        less_equal=plainly(lax.le),
        greater=plainly(lax.gt),
        greater_equal=plainly(lax.ge),
        maximum=_or_logical(lax.max, lax.bitwise_or),
        minimum=_or_logical(lax.min, lax.bitwise_and),
        floor=_rounding(lax.floor),
        ceil=_rounding(lax.ceil),
        trunc=_rounding(jnp.trunc),
    ),
    **_rows(
        "iuf",
        divmod=_divmod,
        floor_divide=lambda outcome, a, b: _divmod(outcome, a, b)[0],
        remainder=_remainder,
        fmod=_fmod,
    ),
    **_rows("biu", invert=plainly(lax.bitwise_not)),
    **_namesakes("biu", "bitwise_and bitwise_or bitwise_xor", lax),
    **_namesakes("iu", "left_shift right_shift bitwise_count"),
    **_namesakes("iuf", "sign fmax fmin"),
    **_namesakes("biuf", "logical_and logical_or logical_xor logical_not"),
    **_namesakes("biufc", "conjugate isnan isinf isfinite"),
    **_namesakes("fc", "exp log sin cos", lax),
    **_namesakes(
        "f",
        """tan arcsin arccos arctan arctan2 sinh cosh tanh arcsinh arccosh arctanh expm1 log1p
        logaddexp logaddexp2 fabs rint copysign signbit heaviside deg2rad rad2deg degrees radians
        float_power""",
    ),
    **_rows(
        "f",
        exp2=plainly(_exp2),
        log2=_exact(jnp.log2, lambda whole, x: _exp2(whole) == x),
        log10=_exact(jnp.log10, _is_log10),
        cbrt=_exact(jnp.cbrt, lambda whole, x: whole**3 == x),
        hypot=_exact(jnp.hypot, lambda whole, x, y: whole**2 == x**2 + y**2),
    ),
}
_SPECIAL = (
    "erf erfc erfinv expit logit ndtr log_ndtr ndtri gammaln i0e i1e xlogy xlog1py entr".split()
)


def row_of(fn: np.ufunc) -> Row | None:
    """The row of a ufunc, if it has one."""
    special = sys.modules.get("scipy.special")
    if fn.__name__ in _SPECIAL and getattr(special, fn.__name__, None) is fn:
        from jax.scipy import special

        twin = getattr(special, fn.__name__)
        if fn.__name__ == "gammaln":  # They disagree on its limit.
            return Row(
                "", lambda _, x: jnp.where(x == -math.inf, float(fn(-math.inf)), twin(x)), kinds="f"
            )
        return Row("", plainly(twin), kinds="f")
    return _TABLE.get(fn)
