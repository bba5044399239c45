"""What came before a `raise` stays, and what comes after it does not happen.

PYTEST_DONT_REWRITE: the plain runs must raise what Python itself would.
"""

import collections
import contextlib
import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from behaviour import f32, outcome, same_as_python
from oracle import assert_same, check, refused, scenario

import autojit as aj
from autojit import autojit
from autojit._ir import costs

XS = jnp.arange(12.0)
SPOILT = [XS.at[at].set(-1) for at in (0, 1, 7, 11)] + [XS]


class Box:
    def __init__(self, **attributes):
        vars(self).update(attributes)


def positive(x):
    if x < 0:
        raise ValueError(f"{x:.1f} is negative")
    return x


def _in_a_row(box, xs):
    box.total += xs[0]
    box.log.append("first")
    positive(xs[1])
    box.count += 1
    box.extra = {"new": [xs[2]]}
    positive(xs[7])
    box.extra["new"].append(xs[3])
    del box.spare
    positive(xs[11])
    box.total = None


def _rolled(box, xs):
    for i, x in enumerate(xs):
        box.log.append(i)
        box.count += 1
        positive(x)
        box.total = 0.5 * box.total + x
        box.log.append(-i)


def _nested(box, xs):
    box.extra = []
    for row in xs.reshape(2, 6).repeat(3, 0):
        for x in row:
            box.total += positive(x)
            if x > 2:
                box.extra.append(x)
        box.log.append(row.sum())


def _reads_its_list(box, xs):
    box.log.append(xs[0])
    for x in xs:
        box.log.append(box.log[-1] + positive(x))


def _every_third(box, xs):
    for i, x in enumerate(xs):
        if i % 3 == 0:
            box.log.append(x)
        assert x >= 0


def _folded(box, xs):
    for x in list(xs):
        box.total += x
        box.log.append(box.total)
        assert x >= 0, "negative"
        box.count += 1


def _while(box, xs):
    while box.total < 40:
        box.total += positive(xs[box.count])
        box.count += 1


def _breaks(box, xs):
    for x in xs:
        box.log.append(positive(x))
        if x > 8:
            break
        box.count += 2


def _in_branches(box, xs):
    if xs[7] > 0:
        box.count = 5
        positive(xs[0])
        box.log.append(1)
    else:
        box.total = xs[:2].sum()
        raise KeyError(xs[7])
    box.queue.append(xs[5])
    positive(xs[11])
    box.queue.append(xs[6])


def _large_table(box, xs):
    for i in range(len(xs)):
        positive(xs[i])
        box.table = box.table.at[i].set(xs[i] + box.table[i - 1])


def _large_then_checked(box, xs):
    for x in xs:
        box.table = 0.5 * box.table + x
        positive(x)


def _large_between_checks(box, xs):
    for i, x in enumerate(xs):
        assert x > -1 or i > 5
        box.table = box.table.at[i].add(x)
        positive(x)
        box.table = box.table.at[i + 1].add(1)


def _always(box, xs):
    box.count += 1
    box.total += xs.sum()
    raise RuntimeError("not yet")


def _root(x):
    if x < 0:
        raise ValueError("negative")
    return jnp.sqrt(x)


def _inside_grad(box, xs):
    box.count += 1
    box.total += jax.grad(lambda w: _root(w * xs[7]))(1.0)
    box.count += 1


def _extends(box, xs):
    box.log.extend(positive(x) for x in xs)


def _raises_the_last_error(box, xs):
    last = KeyError("none")
    for x in xs[:2]:
        try:
            return positive(x)
        except ValueError as error:
            box.count, last = box.count + 1, error
    raise last if xs[7] > 0 else TypeError("other")


def _exits(box, xs):
    box.count += 1
    if xs[1] < 0:
        sys.exit(3)
    box.count += 1


BODIES = [
    *(_in_a_row, _rolled, _nested, _reads_its_list, _every_third, _folded, _while, _breaks),
    *(_in_branches, _large_table, _large_then_checked, _large_between_checks, _always),
    *(_inside_grad, _exits, _extends, _raises_the_last_error),
]


@pytest.mark.parametrize("donate", [False, True], ids=["", "donating"])
@pytest.mark.parametrize("body", BODIES)
def test_state_is_as_python_leaves_it(body, donate):
    def run(jit):
        fn, found = jit(body, donate=donate), []
        for xs in SPOILT:
            box = Box(total=f32(1), count=0, log=[], spare=1, table=jnp.ones(5000))
            box.queue = collections.deque(maxlen=3)
            try:
                fn(box, xs)
            except (Exception, SystemExit) as error:
                found.append(repr(error))
            found.append(vars(box) | {"queue": list(box.queue)})
        return found

    with warnings.catch_warnings(action="ignore", category=aj.AutojitWarning):
        scenario(run)


def _caught(box, xs):
    try:
        box.count += 1
        value = positive(xs[0])
        box.count += 1
        value += positive(xs[7])
    except KeyError:
        value = xs[1]
    except ValueError as error:
        print("caught", error)
        value = xs[2]
    else:
        box.log.append(value)
    finally:
        box.total += 1
    return value


def _skips_bad_items(box, xs):
    for x in xs:
        try:
            box.total += positive(x)
        except ValueError:
            box.count += 1
            continue
        box.log.append(x)


def _loop_in_try(box, xs):
    last, made = xs[5], []
    try:
        for x in xs:
            made.append(positive(x))
            last = x
    except ValueError:
        return last, made
    return -last, made


def _carries_a_value(box, xs):
    class Found(Exception):
        pass

    try:
        for i, x in enumerate(xs):
            if x < 0:
                raise Found(i, x)
    except Found as found:
        return found.args[0] + 1, found.args[1]
    return -1, xs[0]


def _raises_again(box, xs):
    try:
        try:
            positive(xs[0])
            box.count = 1
            assert xs[1] > 0, "second"
            box.count = 2
            positive(xs[7])
        except ValueError as error:
            box.total += 10
            if xs[0] < 0:
                raise
            raise KeyError("other") from error
        finally:
            print("inner", box.count)
    except (KeyError, AssertionError):
        box.log.append("outer")


def _operations_fail(box, xs):
    try:
        box.count += 1
        return 1 / (float(xs[7]) + 1) + [1.5, 2.5][int(xs[0]) * 3]
    except ZeroDivisionError:
        return 0.0
    except IndexError:
        return -1.0


def _every_path_raises(box, xs):
    try:
        positive(xs[0])
        box.count += 1
        raise KeyError("always")
    except KeyError:
        box.total += 1
    except ValueError:
        box.total -= 1


def _suppressed(box, xs):
    with contextlib.suppress(ValueError):
        box.total += positive(xs[1])
        return positive(xs[7])
    return xs[3]


class Tolerant:
    def __init__(self, box):
        self.box = box

    def __enter__(self):
        return self

    def __exit__(self, kind, error, trail):
        self.box.count += 1 if kind is None else 100
        return kind is ValueError and self.box.total > 1


def _swallowed_by_a_manager(box, xs):
    with jax.named_scope("outer"), Tolerant(box):
        positive(xs[0])
        box.total += 5
        positive(xs[7])
        box.total += 5
    box.log.append(0)


@contextlib.contextmanager
def _forgiving(box):
    box.count += 1
    try:
        yield
    except ValueError:
        box.count += 10
    finally:
        print("closed")
    box.count += 100


def _swallowed_by_a_generator(box, xs):
    value = xs[4]
    with _forgiving(box):
        value = positive(xs[0])
        assert xs[1] > 0
        value += positive(xs[7])
    with _forgiving(box):
        positive(xs[11])
        raise ValueError
    return value


def _caught_outside_grad(box, xs):
    try:
        return jax.grad(lambda w: _root(w * xs[7]))(1.0)
    except ValueError:
        return xs[0]


def _retries(box, xs):
    at = jnp.int32(0)
    while True:
        try:
            return positive(xs[at])
        except ValueError:
            at += 1


@pytest.mark.parametrize(
    "body",
    [
        *(_caught, _skips_bad_items, _loop_in_try, _carries_a_value, _raises_again, _retries),
        *(_operations_fail, _every_path_raises, _suppressed, _swallowed_by_a_manager),
        *(_swallowed_by_a_generator, _caught_outside_grad),
    ],
)
def test_handlers_run_on_the_state_at_the_raise(body):
    def run(jit):
        boxes = [Box(total=f32(1), count=0, log=[]) for _ in SPOILT]
        fn = jit(body)
        return [(outcome(fn, box, xs), vars(box)) for box, xs in zip(boxes, SPOILT)]

    scenario(run)


@same_as_python()
def test_a_ref_is_not_written_after_the_raise(jit):
    totals = jax.new_ref(jnp.zeros(12))

    @jit
    def deposit(xs):
        for i, x in enumerate(xs):
            totals[i] += 1
            positive(x)
            totals[i] += x
        totals[0] += 100

    return [(outcome(deposit, xs), totals[...]) for xs in SPOILT]


def test_what_could_hang_does_not_run_after_the_raise():
    def spin(x):
        assert x > 0
        return jax.lax.while_loop(lambda y: y < 10, lambda y: y + x, x)

    assert outcome(autojit(spin), f32(0)) == outcome(spin, f32(0))
    check(spin, (f32(3),))


@same_as_python()
def test_a_long_loop_ends_at_its_raise(jit):
    @jit
    def drain(box):
        for _ in range(2 * 10**9):
            box.level = jnp.sin(positive(box.level)) - 1

    box = Box(level=f32(2))
    return outcome(drain, box), box.level


def test_a_callback_does_not_run_after_the_raise():
    seen = []

    @autojit
    def tell(x):
        jax.debug.callback(seen.append, positive(x))

    outcome(tell, f32(-1)), outcome(tell, f32(2)), jax.effects_barrier()
    assert seen == [2]


def test_a_handler_that_cannot_be_compiled_is_refused_only_if_it_is_needed():
    @autojit
    def stacked(x):
        with contextlib.ExitStack() as stack:
            stack.enter_context(contextlib.suppress(ValueError))
            return positive(x)

    assert stacked(f32(2)) == 2
    with refused("caught-exception"):
        stacked(f32(-2))


def test_a_function_that_catches_all_it_raises_does_not_wait_for_the_device():
    def safe(x):
        try:
            return positive(x)
        except ValueError:
            return -x

    assert_same(jax.jit(jax.vmap(autojit(safe)))(XS - 5), jnp.abs(XS - 5))
    assert "callback" not in jax.jit(autojit(safe)).lower(f32(1)).as_text()


def _bad_text(x):
    return float("static Tracer")


def _bad_shapes(x):
    return jnp.arange(3) * x.astype(int) + jnp.arange(4)


def _bad_operand(x):
    return None + x


@pytest.mark.parametrize("fails", [_bad_text, _bad_shapes, _bad_operand, lambda x: f"{x:d}"])
def test_an_error_that_python_raises_too_is_the_users_to_catch(fails):
    def tries(x):
        try:
            return fails(x)
        except (TypeError, ValueError):
            return -x

    check(tries, (f32(2),))


@pytest.mark.parametrize(
    "needs",
    [jnp.eye, lambda n: XS.reshape(n, n + 1)],
)
def test_an_error_that_only_tracing_causes_reaches_no_handler(needs):
    def tries(n):
        try:
            return needs(n).sum()
        except Exception:
            return f32(-1)

    with refused("needs-a-value"):
        autojit(tries)(jnp.int32(3))


def _inverse(x):
    return 1 / x.item()


def _fails_twice_on_one_line(x):
    first = _inverse(x + 1)
    try:
        return first + _inverse(x) + positive(x)
    except ValueError:
        return first


def _raises_in_a_handler(x):
    try:
        return positive(x)
    except ValueError:
        raise KeyError("worse")


def _picks_and_then_raises(x, one={"w": XS}, other={"w": -XS}):
    try:
        best = one if x > -1 else other
        positive(x)
    except ValueError:
        return best is other, best
    return best is one, best


@pytest.mark.parametrize("fn", [_fails_twice_on_one_line, _picks_and_then_raises])
def test_a_try_keeps_all_that_it_does_not_catch(fn):
    scenario(lambda jit: [outcome(jit(fn), f32(x)) for x in (1, 0, -0.5, -2)])


def test_an_exception_from_a_handler_has_its_context():
    with pytest.raises(KeyError) as caught:
        autojit(_raises_in_a_handler)(f32(-1))
    assert repr(caught.value.__context__) == "ValueError('-1.0 is negative')"


def test_a_raise_that_is_caught_outside_grad_keeps_the_outer_derivative():
    def outer(x):
        try:
            y = 3 * x
            y += jax.grad(_root)(x)
        except ValueError:
            pass
        return y

    for x in f32(4), f32(-4):
        assert_same(jax.grad(autojit(outer))(x), jax.grad(outer)(x))


def test_a_loop_after_a_caught_raise_ends_under_vmap():
    def spin(x):
        try:
            assert x > 0
            return jax.lax.while_loop(lambda y: y < 10, lambda y: y + x, x)
        except AssertionError:
            return x

    assert_same(jax.vmap(autojit(spin))(XS - 2), jnp.stack([spin(x) for x in XS - 2]))


class Countdown:
    def __init__(self, x):
        self.x = x

    def __next__(self):
        if self.x < 0:
            raise StopIteration
        return self.x

    @property
    def level(self):
        if self.x < 0:
            raise AttributeError("level")
        return self.x

    def close(self):
        self.x = None


def _leaves_a_generator(x):
    def items():
        try:
            yield x
        finally:
            print("closed")

    return [positive(item) for item in items()]


def _closes(x):
    with contextlib.closing(Countdown(x)):
        return positive(x)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: next(Countdown(x), 7),
        lambda x: getattr(Countdown(x), "level", 7),
        _closes,
        _leaves_a_generator,
    ],
)
def test_a_raise_that_a_library_would_act_on_is_refused(fn):
    compiled = check(fn, (f32(1),))
    with refused("caught-exception"):
        compiled(f32(-1))


def test_an_else_block_cannot_advance_an_iterator_that_a_handler_would_find():
    def take(x):
        items = iter([1, 2])
        try:
            positive(x)
        except ValueError:
            pass
        else:
            next(items)
        return next(items)

    with refused("caught-exception"):
        autojit(take)(f32(-1))


@same_as_python()
def test_any_error_keeps_the_changes_that_came_with_a_write_to_a_ref(jit):
    count, box = jax.new_ref(f32(0)), Box(count=f32(0))

    @jit
    def step(x):
        box.count += 1
        count[...] += 1
        return _inverse(x)

    return outcome(step, f32(0)), box.count, count[...]


@same_as_python()
def test_a_handler_sees_an_item_of_a_stacked_list_as_it_was_at_the_raise(jit):
    @jit
    def doubling(xs):
        parts = [{"total": jnp.array(float(i))} for i in range(9)]
        try:
            for x in xs:
                if x > 2:
                    raise ValueError
                parts[1]["total"] *= 2
        except ValueError:
            pass
        return parts[1]["total"]

    return doubling(jnp.array([1.0, 0, 0, 3, 0, 0]))


@pytest.mark.parametrize("start", [0.1, 200.0, 1e9])
def test_a_loop_that_only_a_traced_raise_ends(start):
    def decay(x):
        steps = 0
        try:
            while True:
                x, steps = x * 0.9, steps + 1
                if x < 0.5:
                    raise ValueError("small")
        except ValueError:
            return x, steps

    check(decay, (jnp.float32(start),))
    start = jnp.float32(start)
    assert_same(*(jax.grad(lambda x, f=f: f(x)[0])(start) for f in (autojit(decay), decay)))


def largest(x):
    return jnp.linalg.svd(jnp.outer(x, x))[1][0]


def then_a_branch(x):
    if x[0] < 0:
        raise ValueError(x[0])
    if x[1] > 0:
        x = x * largest(x)
        if x[2] < 0:
            raise KeyError(x[2])
    return x


def then_a_loop(x):
    total = 0.0
    try:
        if x[0] < 0:
            raise ValueError(x[0])
        for value in x:
            if value > 1.5:
                total += largest(x + value)
                if value > 8:
                    raise KeyError(value)
    except ValueError as error:
        return error.args[0]
    return total


def then_more_rows(x):
    table = np.zeros(9)
    for i in range(5):
        for j in range(6):
            table[int(x[i]) + j] += table[j] + 1
    return table


@pytest.mark.parametrize("fn", [then_a_branch, then_a_loop, then_more_rows])
def test_a_raise_outlasts_what_is_skipped_on_its_account(fn, monkeypatch):
    monkeypatch.setattr(costs, "WASTED_WORK", 0)

    def ending(run, x):
        try:
            return run(jnp.array(x))
        except (ValueError, KeyError) as error:
            return type(error), error.args
        except IndexError:
            return IndexError

    rows = [-1.0, 2, 3, 1, 1], [2.0, 2, -3, 1, 1], [2.0, 2, 3, 1, 1], [2.0, 9, 3, 1, 1]
    scenario(lambda jit: [ending(jit(fn), x) for x in rows])


def test_a_raise_stays_an_exit_while_a_finally_handles_another():
    def fail(counts):
        counts["calls"] += 1
        try:
            raise ValueError
        finally:
            with contextlib.suppress(KeyError):
                raise KeyError

    def body(jit):
        counts = {"calls": jnp.zeros(())}
        return outcome(jit(fail), counts), counts

    scenario(body)
