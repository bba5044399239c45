"""Time the contenders of a case. Each measurement has a new process, so that no cache helps it."""

import concurrent.futures
import multiprocessing
import resource
import statistics
import sys
import time

import jax
import numpy as np
from cases import CASES

WARM_SECONDS = 1.5  # for each contender


def apart(fn, *args):
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
        return pool.submit(fn, *args).result()


def seconds(run, times=1):
    start = time.perf_counter()
    for _ in range(times):
        result = run()
    jax.block_until_ready(result)
    return (time.perf_counter() - start) / times


def peak_bytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def cold(name, contender):
    """The seconds of a first call, and the peak memory of the process after it."""
    jax.jit(lambda x: x + 1)(0.0)  # Starting XLA is the same for all.
    run = CASES[name].contenders[contender](False)
    jax.block_until_ready(jax.live_arrays())
    return seconds(run), peak_bytes()


def warm(name):
    """Each contender's median time for a call. They take turns, so that drift cancels out."""
    runs = {contender: make(False) for contender, make in CASES[name].contenders.items()}
    for _ in range(3):
        times = {contender: max(1, int(0.02 / seconds(run))) for contender, run in runs.items()}
    spent, end = {contender: [] for contender in runs}, time.time() + WARM_SECONDS * len(runs)
    while time.time() < end or len(spent["autojit"]) < 3:
        for contender, run in runs.items():
            spent[contender].append(seconds(run, times[contender]))
    return {contender: statistics.median(each) for contender, each in spent.items()}


def check(name):
    """Compare two calls of each contender with plain Python's, on a small problem."""
    case = CASES[name]
    reference = case.python(True)
    wanted = [jax.device_get(jax.tree.leaves(reference())) for _ in range(2)]
    for contender, make in case.contenders.items():
        run = make(True)
        for want in wanted:
            for got, value in zip(jax.tree.leaves(run()), want, strict=True):
                scale = np.abs(np.asarray(value, float)).max()
                np.testing.assert_allclose(
                    np.asarray(got, float), value, 0, 1e-3 * scale, err_msg=f"{name}: {contender}"
                )


def check_then_warm(name):
    check(name)
    return warm(name)
