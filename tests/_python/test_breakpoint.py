"""`breakpoint()` stops when Python would, with the user's variables in view."""

import sys
import textwrap

import jax
import jax.numpy as jnp
import pytest
from oracle import Plain, assert_same, operations, refused
from processes import python

from autojit import autojit

X = jnp.array([1.0, -2.0, 4.0])
STEPS = 0
LOG = []


def variables(frame):
    return {name: [*v] if type(v) is list else v for name, v in frame.f_locals.items()}


def stops(monkeypatch, fn, *calls, look=variables):
    """The results of the calls, and what a debugger would have been shown."""
    seen = []

    def hook(*args, **kwargs):
        frame = sys._getframe(1)
        place = frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name
        seen.append((place, args, kwargs, dict(sorted(look(frame).items()))))
        return len(seen)

    monkeypatch.setattr(sys, "breakpointhook", hook)
    return [fn(*args) for args in calls], seen


def straight(x):
    scale, name = 2, "first"
    y = x * scale
    total = float(y.sum())
    breakpoint("why", header=name)
    later = y + total
    return later


def on_one_side(x):
    if x.sum() > 0:
        sign = 1
        breakpoint()
    else:
        sign = -1
    return x * sign


def after_a_branch(x):
    if x.sum() > 0:
        unread, only_here = x + 1, x
    else:
        unread = x - 1
    breakpoint()


def in_a_for(x):
    rows = []
    for i in range(40):
        breakpoint()
        x = x + i
        last = x.sum()
    return x


def in_a_while(x):
    count = 0
    while abs(x).sum() < 50:
        x, count = x * 2, count + 1
        breakpoint()
        half = x / 2
    return count


def with_a_growing_list(x):
    rows = []
    for i in range(5):
        if x.sum() > 9:
            break
        rows.append(x := x + 1)
        breakpoint()
    return rows


def in_a_helper(x):
    def inner(y):
        breakpoint()
        return x + y

    return inner(x * 2)


def after_a_raise(x):
    try:
        if x.sum() > 0:
            raise ValueError
        breakpoint()
    except ValueError:
        x = x + 1
        breakpoint()


def with_no_arrays(_):
    del _
    breakpoint()


def with_a_result(x):
    return x * breakpoint()


@pytest.mark.parametrize(
    "fn",
    [
        *(straight, on_one_side, after_a_branch, in_a_for, in_a_while, with_a_growing_list),
        *(in_a_helper, after_a_raise, with_no_arrays, with_a_result),
    ],
)
def test_hook_sees_what_it_would_in_python(monkeypatch, fn):
    calls = (X,), (-X,), (X * 2,)
    assert_same(stops(monkeypatch, autojit(fn), *calls), stops(monkeypatch, fn, *calls))


def test_loop_still_rolls():
    assert operations(autojit(in_a_for), X) < 100


def test_objects_and_globals_are_up_to_date(monkeypatch):
    class Tank:
        def fill(self, x):
            global STEPS
            STEPS += 1
            LOG.append(x)
            self.level = self.level + x
            breakpoint()
            self.level = self.level * 2

    def look(frame):
        scope = frame.f_globals
        return {"self": frame.f_locals["self"].level, "n": scope["STEPS"], "log": [*scope["LOG"]]}

    def run(jit):
        monkeypatch.setitem(globals(), "STEPS", 0)
        monkeypatch.setitem(globals(), "LOG", [])
        tank = Tank()
        tank.level = X
        return stops(monkeypatch, jit(Tank.fill), *[(tank, X)] * 3, look=look), tank.level

    assert_same(run(autojit), run(Plain()))


def test_variable_that_cannot_leave_is_named_and_not_refused(monkeypatch):
    def awkward(x):
        lazy, ref = (row for row in x), jax.new_ref(x)
        ragged = x[:1] if x.sum() > 0 else x[0] + x[:1]
        if x.sum() > 0:
            ragged = x[None]
        while x.sum() < 20:
            breakpoint()
            x, ragged = x + 10, x[:2, None, None]
        return x

    results, [(*_, seen)] = stops(monkeypatch, autojit(awkward), (X,))
    assert_same((results, seen.pop("x")), ([X + 10], X))
    assert [*seen] == ["lazy", "ragged", "ref"]
    assert all(text.startswith("<not available: ") for text in seen.values())


def test_gradient_stops_once(monkeypatch):
    def loss(x):
        y = x * x
        breakpoint()
        return y.sum()

    for fn in jax.grad(autojit(loss)), autojit(jax.grad(loss)):
        results, [(*_, seen)] = stops(monkeypatch, fn, (X,))
        assert_same((results, seen), ([2 * X], {"x": X, "y": X * X}))


def test_environment_turns_it_off(monkeypatch):
    monkeypatch.setattr(sys, "breakpointhook", sys.__breakpointhook__)
    monkeypatch.setenv("PYTHONBREAKPOINT", "0")
    assert_same(autojit(on_one_side)(X), on_one_side(X))


def test_assignment_in_the_debugger_is_refused(monkeypatch):
    monkeypatch.setattr(sys, "breakpointhook", lambda: sys._getframe(1).f_locals.update(sign=5))
    with refused("hidden-state"):
        autojit(on_one_side)(X)


def test_pdb_stops_at_the_line_and_prints_values(tmp_path):
    script = tmp_path / "script.py"
    source = """\
        import bdb, jax.numpy as jnp
        from autojit import autojit

        @autojit
        def grow(x):
            while x < 5:
                x = x * 2
                breakpoint()
            return x

        print("result", grow(jnp.float32(1)))
        try:
            grow(jnp.float32(0))
        except bdb.BdbQuit:
            print("left")
        """
    script.write_text(textwrap.dedent(source))
    typed = "p 'x is', float(jnp.sum(x))\nc\n" * 3 + "q\n"
    shown = python(script, text=typed, PYTHONBREAKPOINT="pdb.set_trace").stdout
    assert shown.count(f"> {script}(8)grow()\n-> breakpoint()") == 4
    assert all(f"('x is', {x})" in shown for x in (2.0, 4.0, 8.0))
    assert "result 8.0" in shown and shown.endswith("left\n")
