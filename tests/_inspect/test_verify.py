"""`autojit.verify` finds each kind of difference, and leaves all state as it was."""

import argparse
import dataclasses
import random
import threading

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from oracle import printing, refused

from autojit import AutojitError, autojit

TOTAL = jnp.zeros(())


@autojit.skip
def is_compiled(x):
    """The one way for code to differ on purpose."""
    return isinstance(x, jax.core.Tracer)


@dataclasses.dataclass
class Box:
    content: object = None


def test_every_kind_of_state_is_left_as_it_was():
    class Counter:
        made = 0

        def __init__(self):
            self.level, self.history, self.table = jnp.ones(2), [], {"a": 1}

        @autojit.method
        def step(self, x):
            nonlocal calls
            global TOTAL
            calls, TOTAL = calls + 1, TOTAL + x.sum()
            Counter.made += 1
            self.level += x
            self.history.append(self.level.sum())
            self.table["b"] = self.table.pop("a")
            self.fresh = Box(x)
            print(f"{self.level} {calls}")
            return self

    calls, counter, total = 0, Counter(), TOTAL
    before = dict(vars(counter))
    assert printing(autojit.verify, counter.step, jnp.ones(2)) == (None, "")
    assert list(vars(counter)) == list(before)
    assert all(vars(counter)[name] is value for name, value in before.items())
    assert (counter.history, counter.table, calls, Counter.made) == ([], {"a": 1}, 0, 0)
    assert TOTAL is total


def test_a_training_step_agrees_and_does_not_train():
    model = nnx.Linear(2, 2, rngs=nnx.Rngs(0))
    optimizer, kernel = (
        nnx.Optimizer(model, optax.sgd(0.1), wrt=nnx.Param),
        model.kernel.get_value(),
    )

    def step(x):
        optimizer.update(model, nnx.grad(lambda m: m(x).sum())(model))

    autojit.verify(step, jnp.ones(2))
    assert model.kernel.get_value() is kernel and optimizer.step[...] == 0


DIFFERENCES = {
    "value": (
        lambda x, on: {"a": [x.at[1].add(on)]},
        r"`result\['a'\]\[0\]` at \[1\] is 1.0 .* 2.0",
    ),
    "integer": (lambda x, on: 10**9 + on, "`result` is 1000000000 .* 1000000001"),
    "dtype": (lambda x, on: x.astype(int if on else float), r"float32\[3\] .* int32\[3\]"),
    "shape": (lambda x, on: x[on:], r"float32\[3\] .* float32\[2\]"),
    "number type": (lambda x, on: 1.0 if on else 1, "`result` is 1 .* 1.0"),
    "container": (lambda x, on: [x] if on else (x,), "a tuple of 1 .* a list of 1"),
    "length": (lambda x, on: [x] * (1 + on), "length 1 .* length 2"),
    "order": (lambda x, on: dict.fromkeys("ab" if on else "ba"), r"result.keys\(\)"),
    "set": (lambda x, on: {on}, "other items"),
    "field": (lambda x, on: Box(Box("yes" if on else "no")), "`result.content.content`"),
    "key": (lambda x, on: jax.random.key(on), r"`result` at \[1\]"),
    "nan": (lambda x, on: x * (jnp.nan if on else 1), "1.0 .* nan"),
    "text": (lambda x, on: print("sum", x.sum() + on), "printed text at line 1 is 'sum 3.0'"),
    "exception": (lambda x, on: 1 / on, "raises ZeroDivisionError.* compiled call returns"),
    "message": (lambda x, on: {}[on], r"`exception.args\[0\]`"),
}


@pytest.mark.filterwarnings("ignore::autojit.AutojitWarning")
@pytest.mark.parametrize("kind", DIFFERENCES)
def test_a_difference_is_reported_with_its_path(kind):
    fn, message = DIFFERENCES[kind]
    with pytest.raises(AutojitError, match=message):
        autojit.verify(lambda x: fn(x, int(is_compiled(x))), jnp.ones(3))


def test_a_difference_in_state_names_the_attribute_and_is_undone():
    def fill(box, x):
        box.content.append(x + is_compiled(x))

    def tag(box, x):
        if is_compiled(x):
            box.extra = 1

    box = Box([])
    with pytest.raises(AutojitError, match=r"`box.content\[0\]` is 1.0 in plain"):
        autojit.verify(fill, box, jnp.ones(()))
    with pytest.raises(AutojitError, match="`box.extra` is not set in plain"):
        autojit.verify(tag, box, x=jnp.ones(()))
    assert vars(box) == {"content": []}


def test_it_checks_the_program_that_is_in_the_cache(monkeypatch):
    monkeypatch.setattr(np, "library_settings", {"gain": 2.0}, raising=False)
    scale = autojit(lambda x: x * np.library_settings["gain"])
    scale(jnp.ones(()))
    np.library_settings["gain"] = 3.0
    with pytest.raises(AutojitError, match="is 3.0 in plain Python and 2.0"):
        autojit.verify(scale, jnp.ones(()))


def test_the_plain_run_is_plain_inside_decorated_helpers_too():
    helper = autojit(lambda x: x + is_compiled(x))
    with pytest.raises(AutojitError, match="is 1.0 in plain Python and 2.0"):
        autojit.verify(lambda x: helper(x), jnp.ones(()))


def test_a_decorated_helper_under_vmap_stays_compiled():
    clip = autojit(lambda x: x if x > 0 else 0 * x)
    assert autojit.verify(lambda xs: jax.vmap(clip)(xs), jnp.array([-1.0, 1.0])) is None


def test_rounding_is_no_difference():
    def blur(x):
        y = x * (1 + 2e-7 * is_compiled(x))
        print(y)
        return y, 0.1 + 1e-16 * is_compiled(x)

    assert autojit.verify(blur, jnp.array([1 / 3, 77.7])) is None


def test_the_same_exception_is_agreement_whether_or_not_state_was_kept():
    def withdraw(box, x):
        box.content = x
        if x > 0:
            raise ValueError(f"{x} is too much")

    box = Box()
    assert autojit.verify(withdraw, box, jnp.ones(())) is None
    assert box.content is None


def test_donated_arrays_survive():
    def grow(box, x):
        box.content += x
        return x * 2

    box, x = Box(jnp.ones(3)), jnp.ones(3)
    autojit.verify(autojit(grow, donate=True, donate_argnums=1), box, x)
    assert not box.content.is_deleted() and not x.is_deleted()


def test_a_refusal_is_raised_before_plain_python_runs():
    def positive(x, stream):
        return jnp.zeros(int(x.sum())) * next(stream)

    stream = iter([1, 2])
    with refused("needs-a-value"):
        autojit.verify(positive, jnp.ones(2), stream)
    assert list(stream) == [1, 2]


def test_both_runs_draw_from_the_same_streams_which_are_then_put_back():
    rng, before = np.random.default_rng(0), random.getstate()
    autojit.verify(lambda x: x + rng.normal() + random.random() + np.random.rand(), jnp.ones(2))
    assert rng.normal() == np.random.default_rng(0).normal() and random.getstate() == before


def test_a_librarys_object_that_holds_a_lock_is_left_to_itself():
    client = argparse.Namespace(lock=threading.Lock(), sent=[])
    send = autojit.on_host(lambda x: client.sent.append(x))
    autojit.verify(lambda x: send(x), jnp.ones(()))
    assert len(client.sent) == 2
