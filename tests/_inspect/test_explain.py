"""`autojit.explain` shows each decision, and changes nothing."""

import html.parser
import logging

import jax.numpy as jnp
import optax
import pytest
from flax import nnx
from oracle import printing, refused

from autojit import Static, Traced, autojit

GAIN = 2.0


def roles(report):
    return {read.label: (read.role, read.reason) for read in report.reads}


def make_filter():
    class Filter:
        def __init__(self):
            self.level, self.steps, self.seen, self.notes = jnp.zeros(()), 0, [], object()

        @autojit.method
        def feed(self, xs, rate):
            for x in xs:
                if x > self.level:
                    self.level = self.level * rate + x * GAIN
            for _ in range(2):
                self.steps += 1
            self.seen.append(self.level)
            print(self.level)

    return Filter()


def test_each_value_is_static_or_traced_with_its_reason():
    def mix(x, width: Static[int], rate: Traced[float], mode, act, spare):
        return act(x[:width]) * rate * GAIN if mode == "on" else x

    report = autojit.explain(mix, jnp.ones(4), 2, 0.5, "on", lambda v: v, spare=[1])
    assert roles(report) == {
        "x": ("traced", "an array"),
        "width": ("static", "annotated Static"),
        "rate": ("input", "annotated Traced"),
        "mode": ("static", "a str"),
        "act": ("static", "a callable"),
        "spare": ("static", "nothing in it is read"),
        "GAIN": ("static", "it has not changed"),
    }


def test_a_captured_number_is_shown_by_its_value():
    offset = 7
    (read,) = autojit.explain(lambda: jnp.ones(()) + offset).reads
    assert (read.label, read.description) == ("offset", "7")


def test_loops_and_branches_stand_beside_their_source_lines():
    report = autojit.explain(make_filter().feed, jnp.arange(9.0), 0.5)
    found = [(d.place.text, d.construct) for d in report.decisions]
    assert found == [
        ("for x in xs:", "loop"),
        ("if x > self.level:", "branch"),
        ("for _ in range(2):", "loop"),
        ("print(self.level)", "call"),
    ]
    assert [report.decisions[i].outcome for i in (0, 2)] == ["roll", "unroll"]
    for decision in report.decisions:
        (line,) = [line for line in str(report).splitlines() if decision.place.text in line]
        assert f"test_explain.py:{decision.place.line}" in line
        assert decision.outcome in line and decision.reason in line


def test_attributes_read_and_written_are_listed_and_others_are_not():
    report = autojit.explain(make_filter().feed, jnp.arange(9.0), 0.5)
    assert roles(report)["self.level"][0] == "traced"
    assert sorted(report.writes) == ["self.level", "self.seen (appended to)", "self.steps"]
    assert "notes" not in str(report)


def test_size_shows_what_rolling_saves():
    def total(x):
        for _ in range(40):
            x = jnp.sin(x)
        return x

    rolled, unrolled = (
        autojit.explain(autojit(total, loops=on), jnp.ones(())) for on in (True, False)
    )
    assert rolled.operations < 40 <= unrolled.operations


def test_past_compilations_and_the_next_have_their_causes():
    @autojit
    def mean(batch):
        return batch.mean()

    assert autojit.explain(mean, jnp.ones(3)).cause == "first call"
    mean(jnp.ones(3)), mean(jnp.ones(4))
    report = autojit.explain(mean, jnp.ones(4))
    assert report.compilations == [
        (1, "first call"),
        (2, "`batch` went from float32[3] to float32[4]"),
    ]
    assert report.cause is None and "already compiled" in str(report)
    assert "int32[4]" in autojit.explain(mean, jnp.arange(4)).cause


def test_it_changes_nothing_and_prints_nothing(caplog):
    smoother, xs = make_filter(), jnp.arange(9.0)
    smoother.feed.clear_cache()
    smoother.feed(xs, 0.5)
    before = dict(vars(smoother)), list(smoother.seen), smoother.feed.cache_info()
    with caplog.at_level(logging.INFO, "autojit"):
        report, printed = printing(autojit.explain, smoother.feed, xs, 0.25)
    assert (vars(smoother), smoother.seen, smoother.feed.cache_info()) == before
    assert not printed and not caplog.records
    assert roles(report)["rate"][0] == "input"
    assert roles(autojit.explain(smoother.feed, xs, 0.5))["rate"][0] == "static"


def test_it_takes_any_callable():
    class Scale:
        weight = jnp.ones(2)

        def __init__(self):
            self.bias = jnp.zeros(2)

        def __call__(self, x):
            return x * self.weight + self.bias

    @autojit.method
    class Compiled(Scale):
        def __call__(self, x):
            return x + self.bias

    for fn in Scale(), Scale().__call__, autojit(Scale()), autojit(Scale().__call__), Compiled():
        assert roles(autojit.explain(fn, jnp.ones(2)))["self.bias"][0] == "traced"


def test_a_model_is_listed_by_pattern_and_without_its_bookkeeping():
    model = nnx.Sequential(*[nnx.Linear(2, 2, rngs=nnx.Rngs(0)) for _ in range(3)])
    optimizer = nnx.Optimizer(model, optax.sgd(0.1), wrt=nnx.Param)

    def step(model, optimizer, x):
        optimizer.update(model, nnx.grad(lambda m: m(x).sum())(model))

    text = str(autojit.explain(step, model, optimizer, jnp.ones(2)))
    assert "model.layers.*.kernel (3)" in text
    assert not any(word in text for word in ("_pytree", "_raw_value", "_var_metadata"))


def test_users_text_stays_text():
    key = "<script>[red]&amp;"
    report = autojit.explain(lambda table, x: x * table[key], {key: 2}, jnp.ones(()))
    tags, texts = set(), []
    parser = html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.add(tag)
    parser.handle_data = texts.append
    parser.feed(report._repr_html_())
    assert "script" not in tags and "table" in tags
    assert f"table[{key!r}]" in texts and f"table[{key!r}]" in repr(report)


def test_a_call_that_cannot_compile_raises_its_refusal():
    with refused("needs-a-value"):
        autojit.explain(lambda x: jnp.eye(x.argmax()), jnp.ones(3))
    with pytest.raises(TypeError, match="missing 1 required"):
        autojit.explain(lambda x: x)
