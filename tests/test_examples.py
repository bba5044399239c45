"""Each script in docs/examples gives what it gives as plain Python."""

import pathlib
import runpy

import jax
import pytest
from oracle import assert_same, printing

pytestmark = pytest.mark.long

EXAMPLES = pathlib.Path(__file__).parent.parent / "docs" / "examples"

# Sizes at which plain Python is quick too, and at which the loops still roll.
SMALL = {
    "branch": {},
    "epoch": {"rows": 120, "epochs": 2},
    "explore": {"episodes": 6},
    "function_argument": {},
    "nested_loops": {"sizes": [9]},
    "simulate_gas": {"side": 3, "steps": 11, "temperatures": [40.0, 20.0]},
    "train_classifier": {"points": 112, "batch_size": 16, "epochs": 1, "log_every": 5},
    "train_transformer": {
        "steps": 24,
        "layers": 1,
        "warmup": 8,
        "evaluate_every": 12,
        "prompts": 1,
    },
    "trainer": {"batches": 10},
}


def load(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name=name)


@pytest.mark.parametrize("name", SMALL)
def test_example_agrees_with_plain_python(name):
    main = load(name)["main"]
    with jax.disable_jit():
        plain = main(**SMALL[name])
    assert_same(main(**SMALL[name]), plain, tol=1e-3)


def test_the_transformers_step_compiles_twice_at_most_in_a_thousand_steps():
    example = load("train_transformer")
    example["Trainer"].train_step.clear_cache()
    steps, losses, scores, _ = example["main"](layers=1, patience=99, prompts=14)
    assert steps == len(losses) == 1000 and scores[-1] < scores[0] / 2
    assert example["Trainer"].train_step._cache.count <= 2
    assert example["generate"].cache_info().misses <= 6


def test_quickstart_times_both_decorators():
    _, report = printing(load("quickstart")["main"], 5)
    rows = [line.split()[:2] for line in report.splitlines() if line.startswith("  ")]
    beyond, both = ([["jax.jit", word], ["autojit", "first"]] for word in ("raises", "first"))
    assert rows == [*beyond, ["Its", "gradient"], *both, *beyond, *beyond]
