"""A function of Python's that needs the data of traced values is called on the host."""

import bisect
import collections
import copy
import dataclasses
import datetime
import fractions
import functools
import math
import re
import statistics

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import check, refused, scenario

from autojit import autojit, explain

CALLS = [(jnp.array(row),) for row in ([3, 1, 3, 2], [5, 5, 0, 5], [1, 2, 7, 4], [9, 0, 0, 0])]


@dataclasses.dataclass
class Log:
    rows: list


def rows(x):
    return [(i, float(value)) for i, value in enumerate(x) if value > 0]


def columns(x):
    places, values = zip(*rows(x), strict=True)
    return places, jnp.array(values) * 2, jnp.array(places)


def converted_columns(x):
    places, values = map(np.array, zip(*rows(x), strict=True))
    return places * values


def label(x):
    return f"{int(x.sum())} in {int(x.max()) * 111}"


def digits(x):
    total = 0
    for character in label(x):
        if character.isdigit():
            total += int(character)
    return total


USES = {
    "vote": lambda x: collections.Counter(x.tolist()).most_common(1)[0][0] + x,
    "set": lambda x: len(set(x.tolist())),
    "bits": lambda x: bin(int(x.sum())).count("1"),
    "tuple": lambda x: tuple(rows(x)),
    "ranking": lambda x: dict(sorted(zip("abcd", x, strict=True), key=lambda pair: pair[1])),
    "print": lambda x: print(*rows(x), sep="; "),
    "hypot": lambda x: math.hypot(*[value for _, value in rows(x)]),
    "mode": lambda x: statistics.multimode(x.tolist()),
    "fraction": lambda x: fractions.Fraction(int(x[0]), 6) + 1,
    "time": lambda x: str(datetime.timedelta(seconds=int(x.sum()))),
    "deepcopy": lambda x: copy.deepcopy(Log(rows(x))).rows,
    "asdict": lambda x: dataclasses.asdict(Log(rows(x))),
    "underline": lambda x: print(label(x), "-" * len(label(x)), sep="\n"),
    "search": lambda x: (label(x).count("3"), label(x)[::-1], "5" in label(x), label(x) < "2"),
    "pattern": lambda x: re.findall(r"\d+", label(x)),
    **{fn.__name__: fn for fn in (columns, converted_columns, digits)},
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_the_call_gives_what_python_gives(use):
    check(use, *CALLS)


def test_results_of_ever_new_lengths_share_a_program():
    def run(x):
        return jnp.array(tuple([value for value in x if value > 0])).sum()

    compiled = check(run, *[(jnp.arange(12.0) - shift,) for shift in range(11)])
    assert compiled.cache_info().misses <= 3


def test_only_the_call_that_needs_it_is_left_to_the_host():
    report = explain(autojit(lambda x: (bin(int(x[0])), max(x[1], x[2]))), *CALLS[0])
    assert [d.reason.split()[0] for d in report.decisions if d.construct == "call"] == ["`bin`"]


def test_the_same_line_may_call_a_function_of_the_users():
    def apply(fn, x):
        return fn(*x.tolist()[:1])

    check(lambda x: (apply(bin, x), apply(lambda n: n + 1, x)), *CALLS)


def test_a_derivative_through_such_a_call_is_refused():
    def run(x):
        return sum(tuple([value for value in x if value > 0]))

    with refused("needs-a-value"):
        jax.grad(autojit(run))(jnp.arange(4.0))


LABELS = np.array(["cat", "dog", "emu"])
CLIPPED = np.vectorize(lambda value: value if value > 0 else 0.0, otypes=[float])
BY_SIZE = functools.cmp_to_key(lambda a, b: abs(a) - abs(b))
OF_NUMPY = {
    "vectorize": lambda x: np.vectorize(lambda value: max(value, 0.0))(x) + CLIPPED(-x),
    "along an axis": lambda x: np.apply_along_axis(lambda row: row @ row, 1, x.reshape(2, 3)),
    "piecewise": lambda x: np.piecewise(x, [x < 0], [lambda v: -v, lambda v: v * v]),
    "fromiter": lambda x: np.fromiter((value * 2 for value in x), float),
    "labels": lambda x: LABELS[x.reshape(2, 3).argmax(1)] == "dog",
}


@pytest.mark.parametrize("use", OF_NUMPY.values(), ids=OF_NUMPY)
@pytest.mark.parametrize("halves", [False, True], ids=["argument", "computed"])
def test_a_function_of_numpys_that_needs_data_is_not_traced_for_each_value(use, halves):
    def run(x):
        while halves and abs(x).max() > 0.5:
            x = x / 2
        return use(x)

    rng = np.random.default_rng(0)
    compiled = check(run, *[(rng.normal(size=6),) for _ in range(8)])
    assert compiled.cache_info().currsize <= 4


def test_such_a_function_of_constants_compiles_under_jit():
    def run(x):
        return x * CLIPPED(np.array([-1.0, 2]))[1] * sorted([-3, 2], key=BY_SIZE)[0]

    assert jax.jit(autojit(run))(1.0) == run(1.0)


def test_a_constant_is_placed_among_traced_values():
    check(lambda x: bisect.bisect(sorted(x), 2), *CALLS)


def test_a_polynomial_is_fitted_to_what_the_program_has_worked_out():
    def run(x):
        y = np.array(x, float)
        return np.poly1d(np.polyfit(range(4), y, 2))(y), np.polynomial.Polynomial.fit(y, y, 1)(1.0)

    check(run, *CALLS)


def test_a_polynomial_of_constants_is_a_new_one_at_each_call():
    def body(jit):
        run = jit(lambda x: (x, np.poly1d([1.0, 2])))
        run(CALLS[0][0])[1].coeffs[0] = 5
        return run(CALLS[0][0])[1].coeffs

    scenario(body)


def test_a_function_that_changes_a_local_is_given_data_that_changes():
    def run(x):
        seen = []
        np.apply_along_axis(lambda row: seen.append(row.sum()) or 0, 1, x)
        return seen

    check(run, *[(np.full((2, 2), fill),) for fill in (1.0, 2.0, 3.0)])


def test_a_result_of_the_hosts_is_refused_under_an_outer_vmap():
    with refused("hidden-state"):
        jax.vmap(autojit(lambda x: x + bin(int(x)).count("1")))(jnp.ones(2))
