"""Errors show the user's file and line, and `jax.disable_jit` hands over to a debugger."""

import sys
import traceback

import jax
import jax.numpy as jnp
import pytest
from oracle import assert_same

from autojit import AutojitError, autojit

X = jnp.arange(8.0)


def frames(error):
    """The function and source of each frame below the test's own."""
    return [(frame.name, frame.line) for frame in traceback.extract_tb(error.__traceback__)[1:]]


def mismatched(x):
    return x + jnp.ones(3)


def nested(xs):
    for x in xs:
        while x > 0:
            if x > 1:
                x = mismatched(xs)[0]
            x -= 1
    return x


def test_an_error_in_nested_regions_has_plain_pythons_frames():
    with pytest.raises(TypeError) as plain:
        nested(X)
    with pytest.raises(TypeError) as compiled:
        autojit(nested)(X)
    assert frames(compiled.value)[-1] == ("mismatched", "return x + jnp.ones(3)")
    assert compiled.value.args == plain.value.args


def test_an_error_while_tracing_has_only_the_users_frames():
    def outer(xs):
        for _ in range(9):
            xs = mismatched(xs)
        return xs

    for call in autojit(outer), autojit(outer).lower, autojit(outer).eval_shape:
        with pytest.raises(TypeError) as caught:
            call(X)
        assert frames(caught.value)[-2:] == [
            ("outer", "xs = mismatched(xs)"),
            ("mismatched", "return x + jnp.ones(3)"),
        ]
        assert len(frames(caught.value)) <= 4


def test_a_raise_that_depends_on_data_points_at_its_line():
    @autojit
    def guard(xs):
        for x in xs:
            if x > 5:
                raise ValueError(f"too big: {x}")

    with pytest.raises(ValueError, match="too big: 6.0") as caught:
        guard(X)
    assert frames(caught.value) == [("guard", 'raise ValueError(f"too big: {x}")')]


def test_a_refusal_and_its_cause_show_no_frame_of_the_compiler():
    @autojit
    def resize(x):
        return jnp.eye(x.argmax())

    with pytest.raises(AutojitError) as caught:
        resize(X)
    text = "".join(traceback.format_exception(caught.value))
    assert "return jnp.eye(x.argmax())" in str(caught.value) and __file__ in str(caught.value)
    assert "_python" not in text and "_dispatch" not in text and "_capture" not in text


def test_jaxs_switch_shows_every_frame():
    before = jax.config.jax_traceback_filtering
    jax.config.update("jax_traceback_filtering", "off")
    try:
        with pytest.raises(TypeError) as caught:
            autojit(mismatched)(X)
    finally:
        jax.config.update("jax_traceback_filtering", before)
    assert "capture" in dict(frames(caught.value))


@pytest.mark.parametrize(
    ("args", "kwargs"), [((), {}), ((1, 2, 3), {}), ((1,), {"c": 1}), ((), {"a": 1})]
)
def test_wrong_arguments_give_pythons_own_message(args, kwargs):
    def add(a, /, b=1, *, scale=2):
        return (a + b) * scale

    compiled = autojit(add)
    compiled.clear_cache()
    with pytest.raises(TypeError) as plain:
        add(*args, **kwargs)
    for _ in "cold", "warm":
        with pytest.raises(TypeError) as caught:
            compiled(*args, **kwargs)
        assert str(caught.value) == str(plain.value)
        compiled(1)


@pytest.mark.parametrize("warm", [False, True])
def test_debug_nans_stops_at_the_users_line_inside_a_loop(warm):
    @autojit
    def entropy(ps):
        total = 0.0
        for p in ps:
            total += jnp.log(p - 1.5)
        return total

    entropy.clear_cache()
    with jax.debug_nans(True):
        if warm:
            entropy(X + 2)
        with pytest.raises(FloatingPointError, match="nan") as caught:
            entropy(X)
    assert ("entropy", "total += jnp.log(p - 1.5)") in frames(caught.value)
    assert entropy.cache_info().misses == 1


def test_the_program_carries_the_users_lines():
    text = autojit(mismatched).lower(X[:3]).as_text(debug_info=True)
    assert f'test_tracebacks.py":{mismatched.__code__.co_firstlineno + 1}' in text


def test_under_disable_jit_a_debugger_sees_real_values_on_each_line():
    def double(x):
        y = x * 2
        return y

    def debugger(frame, event, _):
        if frame.f_code is double.__code__:
            seen.append(frame.f_locals.get("y"))
            return debugger

    compiled, seen, before = autojit(double), [], sys.gettrace()
    compiled(X)
    with jax.disable_jit():
        sys.settrace(debugger)
        try:
            compiled(X)
        finally:
            sys.settrace(before)
    assert_same(seen[-1], X * 2)
    assert_same(compiled(X), X * 2)
    assert compiled.cache_info().misses == 1


@pytest.mark.parametrize("outer", [jax.jit, lambda f: jax.jit(jax.vmap(f)), jax.vmap])
@pytest.mark.parametrize("result", [lambda x: x * 2, lambda x: x, lambda x: None])
def test_a_raise_under_an_outer_transformation_is_never_lost(outer, result):
    @autojit
    def checked(x):
        if x.sum() > 9:
            raise ValueError("too big")
        return result(x)

    assert_same(outer(checked)(X / 9), result(X / 9))
    with pytest.raises(Exception, match="test_tracebacks.py"):
        jax.block_until_ready(outer(checked)(X * 9))
        jax.effects_barrier()
