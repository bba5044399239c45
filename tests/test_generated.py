"""Programs that nobody wrote give what plain Python gives. `tests/generator` has the long mode."""

import ast
import random

import jax
import pytest
from generator import aliases, ndarrays, nests, rebuilt, sizes, tallies
from generator.compare import compare
from generator.programs import program
from generator.shrink import shrink
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from autojit._capture import endings
from autojit._context import tapes
from autojit._ir import wide
from autojit._ir.emit import loops
from autojit._python.numeric import floats
from autojit._rewrite import exits
from autojit._trace.context import Trace
from autojit._values.numbers import Number

pytestmark = pytest.mark.long


@pytest.fixture(autouse=True, scope="module")
def quick_compiler():
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


def checked(source):
    outcome = compare(source)
    if outcome.failed:
        source, outcome = shrink(source, outcome)
        pytest.fail("\n".join([source, *outcome]), pytrace=False)
    return outcome.verdict


@settings(
    max_examples=20,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],  # `shrink` knows Python, and so needs far fewer compilations.
    suppress_health_check=list(HealthCheck),
)
@given(st.randoms(use_true_random=False).map(program))
def test_programs_that_hypothesis_chooses_agree(source):
    checked(source)


def test_seeded_programs_agree_and_few_are_refused():
    verdicts = [checked(program(random.Random(seed))) for seed in range(45)]
    assert verdicts.count("refused") < 0.05 * len(verdicts)


@pytest.mark.parametrize("kind", [ndarrays, rebuilt, sizes])
def test_seeded_programs_of_each_kind_agree_and_few_are_refused(kind):
    verdicts = [checked(kind.program(random.Random(seed))) for seed in range(30)]
    assert verdicts.count("refused") < 0.1 * len(verdicts)


@pytest.mark.parametrize("kind", [aliases, nests, tallies])
def test_seeded_programs_that_share_objects_agree(kind):
    verdicts = [checked(kind.program(random.Random(seed))) for seed in range(60)]
    assert verdicts.count("refused") < 0.25 * len(verdicts)


def break_only_continues(monkeypatch):
    leave = exits._Lowering._leave

    def faulty(self, node):
        return leave(
            self,
            ast.Continue() if isinstance(node, ast.Break) and self.loops[-1].go is None else node,
        )

    monkeypatch.setattr(exits._Lowering, "_leave", faulty)


def rolled_loops_forget_their_start(monkeypatch):
    counted = loops.counted

    def faulty(body, start, *rest):
        return counted(
            body, [value * 0 if value.dtype == "float32" else value for value in start], *rest
        )

    monkeypatch.setattr(loops, "counted", faulty)


def nothing_is_guarded(monkeypatch):
    monkeypatch.setattr(Trace, "guard", lambda *args, **kwargs: None)


def python_floats_have_32_bits(monkeypatch):
    arithmetic = floats.arithmetic

    def faulty(name, operands):
        result = arithmetic(name, operands).tracer
        with wide.enabled():
            return Number(jax.lax.reduce_precision(result, 8, 23), float)

    monkeypatch.setattr(floats, "arithmetic", faulty)


def a_raise_loses_the_state(monkeypatch):
    monkeypatch.setattr(endings, "_writes", lambda code: [])


def the_tape_forgets(monkeypatch):
    monkeypatch.setattr(tapes.Tape, "effect", lambda self, name, place, make: make())


# Only programs with the text are run, which saves time.
@pytest.mark.parametrize(
    ("plant", "text"),
    [
        (break_only_continues, "break"),
        (rolled_loops_forget_their_start, ""),
        (nothing_is_guarded, ""),
        (python_floats_have_32_bits, "self.fine +="),
        (a_raise_loses_the_state, "raise Halt"),
        (the_tape_forgets, "RNG"),
    ],
)
def test_a_planted_fault_is_found(plant, text, monkeypatch):
    plant(monkeypatch)
    sources = (source for seed in range(400) if text in (source := program(random.Random(seed))))
    source = next(source for source in sources if compare(source).verdict == "different")
    monkeypatch.undo()
    assert compare(source).verdict == "same"


def test_a_path_that_rounding_decides_is_set_aside(monkeypatch):
    python_floats_have_32_bits(monkeypatch)
    source = """
EDGE = 0.1 * NUDGE
@jit
def run(x):
    return 1 if x.item() * 0.1 > EDGE else 0
result = run(array(1.0))
"""
    assert compare(source).verdict == "borderline"
    assert compare(source.replace("> EDGE", "> 0.1")).verdict == "different"


def test_shrinking_keeps_the_fault_and_drops_the_rest(monkeypatch):
    break_only_continues(monkeypatch)
    source = """
@jit
def run(n):
    total, unused = 0, 1
    unused += n
    for i in range(3):
        if i == n:
            break
        total += 1
    return total
result = run(5)
result = run(1)
"""
    short, outcome = shrink(source, compare(source))
    assert outcome.verdict == "different"
    assert "break" in short and "unused +=" not in short and short.count("result") == 1
