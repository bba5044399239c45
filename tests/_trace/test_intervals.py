"""What is proved of an integer holds for every value that it can take."""

import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from autojit._trace import intervals
from autojit._trace.exprs import Expr, evaluator
from autojit._trace.operator_names import COMPARISONS, TEMPLATES

SEEDED = settings(max_examples=300, derandomize=True, database=None, deadline=None)
BOUNDS = st.tuples(st.integers(-9, 9), st.integers(0, 6)).map(lambda b: (b[0], b[0] + b[1]))
BINARY = ["Add", "Sub", "Mult", "Div", "FloorDiv", "Mod", "Min", "Max", *COMPARISONS]


def results(name, *bounds):
    for values in itertools.product(*(range(low, high + 1) for low, high in bounds)):
        try:
            yield evaluator(TEMPLATES[name], len(bounds))(*values)
        except (ZeroDivisionError, ValueError):
            yield None


@SEEDED
@given(st.sampled_from(BINARY), BOUNDS, BOUNDS)
def test_an_interval_holds_every_result_and_is_given_unless_one_raises(name, left, right):
    found, every = intervals.interval(name, left, right), [*results(name, left, right)]
    assert (found is None) == (None in every)
    assert found is None or found[0] <= min(every) <= max(every) <= found[1]


@SEEDED
@given(st.sampled_from(["USub", "UAdd", "Abs", "Not", "Bool"]), BOUNDS)
def test_the_interval_of_a_unary_operator_is_tight(name, bounds):
    every = [*results(name, bounds)]
    assert intervals.interval(name, bounds) == (min(every), max(every))


@SEEDED
@given(st.sampled_from(["FloorDiv", "Mod", "RShift", "BitAnd", "Add"]), BOUNDS, BOUNDS)
def test_bounds_where_it_is_defined_hold_every_result(name, left, right):
    found = intervals.if_defined(name, left, right)
    every = [value for value in results(name, left, right) if value is not None]
    assert found is None or all(found[0] <= value <= found[1] for value in every)


A, B = Expr("", (), 3), Expr("", (), -5)
TREES = st.recursive(
    st.sampled_from([A, B]) | st.integers(-4, 4),
    lambda parts: st.tuples(st.sampled_from(["Add", "Sub", "Mult"]), parts, parts),
    max_leaves=8,
)


def form_of(tree):
    if type(tree) is not tuple:
        return intervals.linear_of(tree)
    return intervals.combined(tree[0], *map(form_of, tree[1:]))


def value_of(tree, values):
    if type(tree) is not tuple:
        return values.get(tree, tree)
    return evaluator(TEMPLATES[tree[0]], 2)(*(value_of(part, values) for part in tree[1:]))


@SEEDED
@given(TREES, st.integers(), st.integers())
def test_a_linear_form_has_the_value_of_its_expression(tree, a, b):
    form, values = form_of(tree), {A: a, B: b, None: 1}
    assert form is not None or "Mult" in repr(tree)
    assert form is None or sum(n * values[key] for key, n in form.items()) == value_of(tree, values)
