"""Ctrl-C, or an exception on the host, ends an endless `while` that makes host calls."""

import signal
import textwrap

import jax.numpy as jnp
import pytest
from oracle import check
from processes import python

from autojit import autojit

pytestmark = pytest.mark.long

# The signal is sent once the loop is seen to run. One that is missed ends in the process's timeout.
PROGRAM = """
    import gc, os, random, signal, sys, threading
    import jax.numpy as jnp, numpy as np
    from autojit import autojit

    running = threading.Event()
    def ctrl_c():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    def from_outside():
        threading.Thread(target=lambda: (running.wait(), ctrl_c())).start()
    def in_the_collector():
        once = [threading.main_thread().ident]
        def hook(*_):
            if once:
                signal.pthread_kill(once.pop(), signal.SIGINT)
                for _ in range(1000): pass
        gc.callbacks.append(hook)
        gc.collect(0)
    def error():
        raise OSError
    action = None
    def note(x):
        if x == np.inf and not running.is_set():
            running.set()
            action and action()
        return np.float32(0)
    class Sink:
        def write(self, text):
            note(float(text.strip() or 0))
    tell, ask, sink = autojit.on_host(note), autojit.on_host(note, returns=np.float32(0)), Sink()

    def prints(x, w):
        while x > 0:
            print(x, file=sink)
            x, w = x - 1, jnp.tanh(w @ w)
        return x, w
    def tells(x, w):
        while x > 0:
            tell(x)
            x, w = x - 1, jnp.tanh(w @ w)
        return x, w
    def asks(x, w):
        while x > 0:
            x, w = x - 1 + ask(x), jnp.tanh(w @ w)
        return x, w
    def draws(x, w):
        tell(x)
        while x > 0:
            x, w = x - 1 + 0 * random.random(), jnp.tanh(w @ w)
        return x, w

    signal.signal(signal.SIGINT, signal.default_int_handler)
    fn = autojit(globals()[sys.argv[1]])
    for w in jnp.ones((1, 1)), jnp.ones((128, 128)):  # JAX runs the larger in a thread of its own.
        for action in None, in_the_collector, error:
            running.clear()
            if action is None:
                from_outside()
            try:
                fn(jnp.float32(np.inf), w)
            except (KeyboardInterrupt, OSError) as stop:
                print(type(stop).__name__, fn(jnp.float32(3), w)[0], flush=True)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
"""


@pytest.mark.parametrize("loop", ["prints", "tells", "asks", "draws"])
def test_loop_ends_and_the_function_works_afterwards(loop, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(textwrap.dedent(PROGRAM))
    done = python(script, loop)
    expected = ["KeyboardInterrupt 0.0", "KeyboardInterrupt 0.0", "OSError 0.0"] * 2
    assert (done.stdout.splitlines(), done.returncode) == (expected, 0), done.stderr


def test_function_on_the_host_may_catch_ctrl_c():
    def patient(x):
        try:
            signal.getsignal(signal.SIGINT)(signal.SIGINT, None)
        except KeyboardInterrupt:
            print("caught", x)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        check(lambda x: autojit.on_host(patient)(x + 1), (jnp.float32(1),))
    finally:
        signal.signal(signal.SIGINT, before)
