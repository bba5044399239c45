"""`.trace`, `.lower`, `.compile` and `.eval_shape`, and JAX's persistent cache."""

import jax
import jax.numpy as jnp
import pytest
from oracle import assert_same, printing
from processes import python

from autojit import autojit

X = jnp.arange(6.0)
SHAPE = jax.ShapeDtypeStruct(X.shape, X.dtype)


def smooth(xs, rate=0.5, *, name="level"):
    level, levels = jnp.zeros(()), []
    for x in xs:
        level = level + rate * (x - level)
        levels.append(level)
    return {name: level, "levels": levels, "count": len(levels)}


class Account:
    def __init__(self):
        self.balance, self.payments = jnp.float32(20), 0

    def pay(self, prices):
        if prices.sum() > self.balance:
            raise ValueError("too dear")
        self.balance -= prices.sum()
        self.payments += 1
        print("left", self.balance, "after", self.payments)
        return self.balance

    compiled_pay = autojit.method(pay)


@pytest.mark.parametrize("example", [X, SHAPE], ids=["array", "shape"])
def test_a_compiled_stage_takes_the_functions_own_arguments(example):
    compiled = autojit(smooth).lower(example, 0.5, name="end").compile()
    assert_same(compiled(X + 1, rate=0.25, name="end"), smooth(X + 1, 0.25, name="end"))


def test_stages_have_jaxs_attributes():
    traced = autojit(smooth).trace(SHAPE)
    assert "scan" in str(traced.jaxpr)
    assert "jit_smooth" in traced.lower().as_text()
    compiled = traced.lower().compile()
    assert compiled.cost_analysis()["flops"] > 0 and compiled.memory_analysis() is not None


def test_a_compiled_stage_says_why_it_cannot_take_a_call():
    compiled = autojit(smooth).lower(X).compile()
    with pytest.raises(TypeError, match=r"`xs` went from float32\[6\] to float32\[3\]"):
        compiled(X[:3])


def test_a_methods_stage_writes_back_prints_and_raises_only_when_called():
    ours, plain = Account(), Account()
    pay, printed = printing(lambda: ours.compiled_pay.lower(SHAPE).compile())
    assert not printed and ours.payments == 0
    for _ in range(2):
        assert_same(printing(pay, X / 2), printing(plain.pay, X / 2))
    with pytest.raises(ValueError, match="too dear"):
        pay(X)
    assert_same(vars(ours), vars(plain))


def test_a_stage_of_the_unbound_method_serves_any_instance():
    pay, other = Account.compiled_pay.lower(Account(), X).compile(), Account()
    assert_same(pay(other, X), Account().pay(X))
    assert other.payments == 1


def test_stages_leave_the_cache_alone():
    compiled = autojit(smooth)
    compiled.clear_cache()
    compiled.lower(X).compile()(X), compiled.eval_shape(X)
    assert compiled.cache_info() == (0, 0, 512, 0)


def test_eval_shape_has_the_results_structure():
    got, want = autojit(smooth).eval_shape(SHAPE), smooth(X)
    assert list(got) == list(want) and got["count"] == want["count"]
    shapes = [
        jax.tree.map(lambda x: (x.shape, x.dtype), r["levels"] + [r["level"]]) for r in (got, want)
    ]
    assert shapes[0] == shapes[1]
    assert isinstance(got["level"], jax.ShapeDtypeStruct)


def test_eval_shape_hands_back_arguments_as_shapes_and_changes_nothing():
    assert autojit(lambda x, y: (x, y, None)).eval_shape(SHAPE, X) == (SHAPE, SHAPE, None)
    account = Account()
    shape, printed = printing(account.compiled_pay.eval_shape, SHAPE)
    assert (shape.shape, printed, account.payments) == ((), "", 0)


SCRIPT = """
import jax, jax.numpy as jnp
before = dict(jax.config.values)
from autojit import autojit
assert dict(jax.config.values) == before, "importing changed a setting"
jax.config.update("jax_compilation_cache_dir", "cache")
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

class Walker:
    def __init__(self):
        self.place, self.steps = jnp.zeros(()), 0
        self.parts = {"a": jnp.ones(()), "b": jnp.ones(())}

    @autojit.method
    def walk(self, moves):
        up, down = 0.0, 0.0
        for move in moves:
            if move > self.place:
                up += move * self.parts["a"]
            else:
                down += move * self.parts["b"]
            self.place += up - down
        self.steps += 1

walker, moves, events = Walker(), jnp.arange(9.0), []
jax.monitoring.register_event_listener(lambda name, **_: events.append(name.split("/")[-1]))
walker.walk(moves)
print(walker.place, "cache_hits" in events, "cache_misses" in events)
"""


def test_the_persistent_cache_hits_in_another_process(tmp_path):
    (tmp_path / "walk.py").write_text(SCRIPT)
    runs = [python("walk.py", cwd=tmp_path, PYTHONHASHSEED=seed) for seed in "12"]
    assert [run.returncode for run in runs] == [0, 0], runs[0].stderr
    first, second = (run.stdout.split() for run in runs)
    assert first[0] == second[0]
    assert (first[1:], second[1:]) == (["False", "True"], ["True", "False"])
