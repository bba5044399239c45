"""Each operator and function of traced numbers, against Python on a grid of special values."""

import cmath
import itertools
import math
import sys

import jax.numpy as jnp
import numpy as np
import pytest
from oracle import check

from autojit import AutojitError, Traced, autojit

pytestmark = pytest.mark.long

INF, NAN, MAX = math.inf, math.nan, sys.float_info.max
TRUE = jnp.array(True)


def both_signs(*values):
    return [value * sign for value in values for sign in (1, -1)]


FEW_FLOATS = [*both_signs(0.0, 0.5, 1.0, 2.0, 3.0, 0.1, 7.5, 1e-200, 1e200, MAX, INF), NAN]
FLOATS = FEW_FLOATS + both_signs(
    *(1.5, 2.5, 0.125, 2.675, 0.49999999999999994, 1e-8, 1 + 2**-52, 1 - 2**-53, math.pi / 2),
    *(5.0, 8.0, 12.0, 20.0, 27.0, 125.0, 1000.0, 1e15, 1e22, 171.0, 172.0, 700.0, 710.0, 711.0),
    *(1024.0, 2.0**29, 2.0**52 + 1, 2.0**53, 2.0**63, 1e306),
)
FEW_INTS = [0, *both_signs(1, 2, 3, 7, 64, 2**31, 3037000500, 2**53 + 1, 2**63 - 1), -(2**63)]
INTS = FEW_INTS + both_signs(5, 15, 20, 21, 25, 250, 2**31 - 1, 3037000499**2 - 1, 3037000499**2)
COUNTS = [-1, 0, 1, 2, 3, 20, 21, 31, 32, 33, 62, 63, 64, 66, 67, 1000]
_PARTS = [0.0, -0.0, 1.0, -2.5, 1e300, INF, -INF, NAN]
COMPLEX = [complex(a, b) for a in _PARTS for b in _PARTS] + [complex(MAX, MAX), 0.1 + 0.7j]
FEW_COMPLEX = COMPLEX[::5] + [1j, 3 + 4j, 2 + 0j, -1 + 0j]
# The letter of each variable in an expression says which values it takes.
ALONE = {"x": FLOATS, "n": INTS, "z": COMPLEX, "k": COUNTS, "p": [False, True]}
TOGETHER = {
    **dict.fromkeys("xy", FEW_FLOATS),
    **dict.fromkeys("nm", FEW_INTS),
    **dict.fromkeys("zw", FEW_COMPLEX),
    **dict.fromkeys("kj", COUNTS),
    **dict.fromkeys("pq", [False, True]),
    **dict.fromkeys("abc", [0.0, -1.0, 0.1, 1e100, -1e100, MAX, INF, -INF, NAN]),
    **dict.fromkeys("rst", [0, 1, -3, 4, 97, 2**31, 2**61 - 1, -(2**62)]),
    "f": [2.0**53, 2.0**53 + 2, 2.0**63, -(2.0**63), 3.0, -1 - 2**-52, INF, NAN],
    "d": [-400, -308, -19, -1, 0, 2, 23, 400],
}
OTHERWISE = {float: 0.0, complex: 0j, int: 2**40, bool: False}

# Every bit must agree.
EXACT = """
    x + y; x - y; x * y; x / y; x // y; x % y; divmod(x, y); -x; +x; abs(x); not x; x < y; x == y
    x + 0; 0.0 - x; x / 10; x % 1; x // 0.1; 7 % x; x + 0.1 + 0.2; x + 1e16 - 1e16; x * 0.1 * 3
    x * 1e200 * 1e-200; a * b + c; a * a - b * b; -(a * b) + c; k / j / 3; x / 3 / 7; x ** 2; x ** 0
    n + m; n - m; n * m; n // m; n % m; divmod(n, m); -n; abs(n); ~n; n & m; n | m; n ^ m; n <= m
    n << k; n >> k; n ** k; 2 ** k; n ** 2; n & 255; n % -7; k / j; n * x; x / n; x % n; n // x
    n < f; n == f; f <= n; n != f; f > 2**53 + 1; f == 2**63 - 1; x < 10**400; n < 2**63
    n / 10**310; 10**310 / n
    n == 10**30; n == complex(f); p + q; p & q; p / q; p // q; p ** q; -p; abs(p); p << k; p < x
    z + w; z - w; z * w; z / w; -z; z * x; x + z; z / 3; 1 / z; z == w; z == x; not z
    z ** 0; z ** 2; z ** 5; z ** -2; z ** 0.5; z ** w; x ** z; z ** k; z // w; z < w
    complex(x); complex(n); complex(x, y); complex(z, w); complex(imag=x); complex(1, z)
    int(x); int(p); int(z); int(x, 2); float(n); float(p); float(z); bool(x)
    round(x); round(x, 0); round(x, 1); round(x, 2); round(x, 15); round(x, 22); round(x, -2)
    round(x, d); round(n); round(n, 1); round(n, -1); round(n, -2); round(n, -18); round(n, d)
    round(p); round(z); round(x, y); round(2.675, d); pow(r, s, t); pow(n, 5, 97); pow(x, 2, 3)
    pow(z, 2, 3); pow(base=k, exp=2); pow(3, k, 2**64); sum([a, b, c]); sum([n, m], start=0.5)
    sum((p, q)); math.fsum([a, b, c]); math.fsum([n, 0.5]); math.fsum([z]); math.prod([a, b, c])
    math.floor(x); math.ceil(x); math.trunc(x); math.floor(n); math.ceil(p); math.floor(z)
    math.sqrt(x); math.sqrt(n); math.sqrt(z); math.sqrt(x, x); math.fabs(x); math.copysign(x, y)
    math.fmod(x, y); math.modf(x); math.isnan(x); math.isinf(x); math.isfinite(x)
    math.degrees(x); math.radians(x); math.gamma(x); math.frexp(x); math.ldexp(x, k)
    math.ldexp(x, y); math.remainder(x, y); math.nextafter(x, y); math.ulp(x); math.isclose(x, y)
    math.isclose(a, b, rel_tol=c); math.isclose(a=a, b=b, abs_tol=c); math.isclose(x, 1 + 1e-10)
    math.isqrt(n); math.isqrt(x); math.factorial(k); math.comb(k, j); math.comb(n, 2)
    math.perm(k, j); math.perm(k); math.perm(n, 2); math.gcd(n, m); math.gcd(n); math.gcd(r, s, t)
    math.lcm(n, m); math.lcm(p); math.lcm(r, s, t); math.lcm(x, 2); math.dist([x], [1, 2])
    x.is_integer(); x.conjugate(); x.real; x.imag; x.as_integer_ratio(); x.bit_length()
    n.bit_length(); n.bit_count(); n.conjugate(); n.real; n.imag; n.numerator; n.denominator
    n.as_integer_ratio(); p.real; p.bit_length(); z.real; z.imag; z.conjugate()
    cmath.sqrt(z); cmath.sqrt(x); cmath.exp(z); cmath.log(z); cmath.log(z, w); cmath.log10(z)
    cmath.sin(z); cmath.cos(z); cmath.tan(z); cmath.asin(z); cmath.acos(z); cmath.atan(z)
    cmath.sinh(z); cmath.cosh(z); cmath.tanh(z); cmath.asinh(z); cmath.acosh(z); cmath.atanh(z)
    cmath.phase(z); cmath.polar(z); cmath.rect(x, y); cmath.isclose(z, w, rel_tol=0.5)
    cmath.isnan(z); cmath.isinf(z); cmath.isfinite(z)
"""
if sys.version_info >= (3, 12):
    EXACT += "math.sumprod([a, b], [c, 3]); math.sumprod([k], [j]); math.sumprod([x], [])\n"
    EXACT += "math.nextafter(x, 1, steps=k); n.is_integer()\n"
if sys.version_info >= (3, 13):
    EXACT += "math.fma(a, b, c)\n"
# The last digits may differ, unless plain arguments give a small whole number.
ROUNDED = """
    x ** y; x ** k; x ** 0.5; x ** 3; x ** -1; 10 ** x; n ** -2; n / m; abs(z)
    math.pow(x, y); math.cbrt(x); math.exp(x); math.exp2(x); math.expm1(x); math.log(x)
    math.log(n); math.log(x, y); math.log(x, 2); math.log(10**400, x); math.log2(x); math.log10(x)
    math.log1p(x); math.sin(x); math.cos(x); math.tan(x); math.asin(x); math.acos(x); math.atan(x)
    math.atan2(x, y); math.sinh(x); math.cosh(x); math.tanh(x); math.asinh(x); math.acosh(x)
    math.atanh(x); math.erf(x); math.erfc(x); math.lgamma(x); math.hypot(x); math.hypot(x, 12)
    math.hypot(x, y); math.hypot(a, b, c); math.dist((a, b), [c, 1])
"""


def expressions(text):
    return [each.strip() for line in text.splitlines() for each in line.split(";") if each.strip()]


def variables(expression):
    return [name for name in compile(expression, "", "eval").co_names if len(name) == 1]


def grids(expression):
    names = variables(expression)
    return [(TOGETHER if names[1:] else TOGETHER | ALONE)[name] for name in names]


def source(index, expression):
    """A function in which an array picks each variable, so that the device holds all its bits."""
    pairs = [(name, type(grid[0])) for name, grid in zip(variables(expression), grids(expression))]
    parameters = ", ".join(f"{name}: Traced[{kind.__name__}]" for name, kind in pairs)
    picks = "".join(f"    {n} = {n} if picked else {OTHERWISE[kind]}\n" for n, kind in pairs)
    return f"def case_{index}(picked, {parameters}):\n{picks}    return {expression}\n"


@pytest.fixture(scope="module")
def functions(tmp_path_factory):
    folder, found = tmp_path_factory.mktemp("edges"), {}
    for index, expression in enumerate(expressions(EXACT + ROUNDED)):
        path = folder / f"case_{index}.py"
        scope = {"__name__": __name__, "math": math, "cmath": cmath, "Traced": Traced}
        path.write_text(source(index, expression))
        exec(compile(path.read_text(), str(path), "exec"), scope)
        found[expression] = scope[f"case_{index}"]
    return found


def outcome(fn, *args):
    try:
        return fn(*args)
    except AutojitError as error:
        return "refused: " + str(error).rpartition("#")[2]
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def flat(value):
    if type(value) is complex:
        return [value.real, value.imag]
    return [part for item in value for part in flat(item)] if type(value) is tuple else [value]


def is_subnormal(value):
    return type(value) is float and 0 < abs(value) < sys.float_info.min


def agrees(got, want, tolerance=0, absolute=0):
    if type(got) is not type(want):
        return False
    if type(want) in (tuple, complex):
        return all(agrees(*pair, tolerance) for pair in zip(flat(got), flat(want), strict=True))
    if is_subnormal(want):
        return got in (0, want)
    if tolerance and type(want) is float and math.isfinite(want):
        return math.isclose(got, want, rel_tol=tolerance, abs_tol=absolute)
    return repr(got) == repr(want)


def allowed_refusal(expression, args, want):
    """The two ways in which a result cannot be held."""
    if any(type(part) is int and not -(2**63) <= part < 2**63 for part in flat(want)):
        return "refused: integer-overflow"
    if "**" in expression and not any(type(arg) is complex for arg in args):
        is_complex = type(want) is complex or "complex" in str(want)
        if is_complex or (type(want) is float and float not in map(type, args)):
            return "refused: sides-differ"
    return None


def compare_on_grid(fn, expression, tolerance):
    compiled, wrong = autojit(fn), []
    for args in itertools.product(*grids(expression)):
        got, want = outcome(compiled, TRUE, *args), outcome(fn, True, *args)
        is_plain = all(type(x) is not float or x % 0.125 == 0 for x in args)
        is_whole = is_plain and type(want) is float and want % 1 == 0 and abs(want) < 1e6
        if not agrees(got, want, 0 if is_whole else tolerance, 3e-15 * ("lgamma" in expression)):
            if got != allowed_refusal(expression, args, want):
                wrong.append(f"{args}: {got!r}, not {want!r}")
        if type(want) is str and want.startswith(("TypeError", "AttributeError")):
            break  # It is the same for all values.
    assert not wrong, f"{len(wrong)} differ:\n" + "\n".join(wrong[:8])


@pytest.mark.parametrize("expression", expressions(EXACT))
def test_gives_pythons_bits_or_pythons_error(functions, expression):
    compare_on_grid(functions[expression], expression, 0)


@pytest.mark.parametrize("expression", expressions(ROUNDED))
def test_gives_pythons_value_to_rounding_or_pythons_error(functions, expression):
    compare_on_grid(functions[expression], expression, 2e-13)


@pytest.mark.parametrize("module", [math, cmath])
def test_the_grid_covers_every_public_function(module):
    public = [name for name, value in vars(module).items() if callable(value) and name[0] != "_"]
    assert [name for name in public if f"{module.__name__}.{name}(" not in EXACT + ROUNDED] == []


def collatz(x):
    n, steps = x[0], 0
    while n != 1:
        n, steps = n / 2 if n % 2 == 0 else 3 * n + 1, steps + 1
    return n, steps


def cheapest(costs):
    best = [0] + [math.inf] * (len(costs) - 1)
    for i in range(1, len(costs)):
        for j in range(i):
            best[i] = min(best[i], best[j] + costs[i] * (i - j) ** 2)
    return best


@pytest.mark.parametrize("fn", [collatz, cheapest])
def test_a_loop_settles_on_a_number_of_several_numpy_types(fn):
    check(fn, (np.arange(1, 25),), (np.arange(27, 3, -1),))
