"""An interrupt at any moment leaves objects whole, and threads do not disturb each other."""

import concurrent.futures
import gc
import signal
import sys
import threading

import jax
import jax.numpy as jnp
import pytest
from oracle import assert_same

from autojit import autojit
from autojit._context.decorated import tracing

XS = jnp.arange(6.0)


class Ledger:
    def __init__(self):
        self.total, self.count, self.entries = jnp.zeros(()), 0, []

    def __len__(self):
        return 2

    def add(self, xs):
        for x in xs:
            if x > 1:
                self.total = self.total * 0.5 + x / len(self)
        self.count += 1
        self.entries.append(self.total)

    post = autojit.method(add)


def after(calls):
    ledger = Ledger()
    for _ in range(calls):
        ledger.add(XS)
    return dict(vars(ledger))


def interrupted(action, fault, wanted, at):
    """Raise `fault` at the `at`-th event that `wanted` accepts. Returns how many there were."""
    seen = 0

    def tracer(frame, event, _):
        nonlocal seen
        if wanted(frame, event):
            seen += 1
            if seen == at:
                raise fault
        return tracer if frame.f_code.co_filename == "<autojit>" else None

    before = sys.gettrace()
    sys.settrace(tracer)
    try:
        action()
    except fault:
        pass
    finally:
        sys.settrace(before)
    return seen


def is_our_call(frame, event):
    return event == "call" and frame.f_globals.get("__name__", "").startswith("autojit")


def test_a_fault_anywhere_in_a_first_call_leaves_all_as_it_was():
    def first_call(at):
        fault = KeyboardInterrupt if at % 2 else MemoryError
        Ledger.post.clear_cache()
        return interrupted(lambda: ledger.post(XS), fault, is_our_call, at)

    ledger, namespace, limit = Ledger(), dict(vars(Ledger)), sys.getrecursionlimit()
    start, end = after(0), after(1)
    ledger.post(XS)
    events = first_call(0)
    for at in range(7, events, events // 6 | 1):
        ledger = Ledger()
        first_call(at)
        assert_same(vars(ledger), end if ledger.count else start)
        assert gc.isenabled()
        assert (dict(vars(Ledger)), sys.getrecursionlimit(), tracing) == (namespace, limit, {})
    ledger = Ledger()
    ledger.post(XS)
    assert_same(vars(ledger), end)


@pytest.mark.parametrize("fault", [KeyboardInterrupt, MemoryError])
def test_a_fault_at_any_line_of_a_warm_call_leaves_the_object_all_old_or_all_new(fault):
    def is_line(frame, event):
        return event == "line"

    states, outcomes = [after(0), after(1)], set()
    Ledger().post(XS), Ledger().post(XS)
    for at in range(1, interrupted(lambda: Ledger().post(XS), fault, is_line, 0) + 1):
        ledger = Ledger()
        interrupted(lambda: ledger.post(XS), fault, is_line, at)
        assert_same(vars(ledger), states[ledger.count])
        outcomes.add(ledger.count)
    assert outcomes == {0, 1}


def test_ctrl_c_in_xlas_compiler_changes_nothing():
    def is_compiling(frame, event):
        return frame.f_code.co_name == "compile_or_get_cached"

    ledger = Ledger()
    Ledger.post.clear_cache()
    start, end = after(0), after(1)
    assert interrupted(lambda: ledger.post(XS), KeyboardInterrupt, is_compiling, 1) == 1
    assert_same(vars(ledger), start)
    ledger.post(XS)
    assert_same(vars(ledger), end)


def test_running_out_of_device_memory_changes_nothing():
    @autojit
    def blow(ledger, size):
        ledger.count += 1
        ledger.total = jnp.sort(jnp.sin(jnp.ones((size, size, size)) + ledger.total))

    ledger = Ledger()
    with pytest.raises(jax.errors.JaxRuntimeError, match="(?i)memory"):
        blow(ledger, 2**17)
    assert_same(vars(ledger), after(0))


def test_ctrl_c_loses_no_donated_state():
    class Pair:
        left, right = None, None

    @autojit(donate=True)
    def count(pair):
        pair.left, pair.right = pair.left + 1, pair.right + 1

    pair = Pair()
    pair.left, pair.right = jnp.zeros((), int), jnp.zeros((), int)
    count(pair), count(pair)
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        for _ in range(30):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_VIRTUAL, 0.001)
                while True:
                    count(pair)
            assert int(pair.left) == int(pair.right)
    finally:
        signal.signal(signal.SIGVTALRM, before)


def in_threads(work, count=8):
    start, interval = threading.Barrier(count), sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with concurrent.futures.ThreadPoolExecutor(count) as pool:
            return list(pool.map(lambda i: (start.wait(60), work(i))[1], range(count), timeout=200))
    finally:
        sys.setswitchinterval(interval)


def test_eight_threads_with_one_signature_compile_once():
    def work(_):
        ledger = Ledger()
        for _ in range(20):
            ledger.post(XS)
        return dict(vars(ledger))

    Ledger.post.clear_cache()
    assert_same(in_threads(work), [after(20) for _ in range(8)])
    assert Ledger.post.cache_info()[:2] == (159, 1)


@pytest.mark.filterwarnings("ignore::autojit.AutojitWarning")
def test_eight_threads_trace_call_and_use_the_class_plainly_at_once():
    inputs = [XS[: 1 + i % 3] * i for i in range(8)]

    def work(i, method="post"):
        ledger = Ledger()
        for step in range(6):
            getattr(ledger, method if step % 2 else "add")(inputs[i])
            if i == step < 3 and method == "post":
                Ledger.post.clear_cache()
        return dict(vars(ledger))

    namespace = dict(vars(Ledger))
    assert_same(in_threads(work), [work(i, "add") for i in range(8)])
    assert dict(vars(Ledger)) == namespace


def test_each_threads_effects_get_its_own_values():
    @autojit
    def tell(rows, step, x):
        autojit.on_host(rows.append)((step, x + step))

    def work(i):
        rows = []
        for step in range(10):
            tell(rows, 10 * i + step, XS[0])
        return [(step, int(x)) for step, x in rows]

    assert sum(in_threads(work), []) == [(step, step) for step in range(80)]
