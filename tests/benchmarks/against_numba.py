"""NumPy kernels under autojit, Numba and plain NumPy: `against_numba.py [--plot FILE] [NAME ...]`.

Each kernel's values are first checked against Numba's. Plain NumPy is timed for one call.
"""

import argparse
import copy
import statistics

import kernels
import more_kernels
import numba
import numpy as np
from measure import seconds

from autojit import autojit


def measure(kernel, args):
    """The seconds of autojit's and Numba's first and warm calls, and of plain NumPy's call."""
    runs = [autojit(kernel), numba.njit(kernel)]
    calls = [lambda run=run, own=copy.deepcopy(args): run(*own) for run in runs]
    first = [seconds(call) for call in calls]
    np.testing.assert_allclose(*(call() for call in calls), rtol=1e-8, atol=1e-10)
    rounds = [[seconds(call, 2) for call in calls] for _ in range(9)]
    return first, [*map(statistics.median, zip(*rounds))], seconds(lambda: kernel(*args))


def plot(figures, path):
    from matplotlib.figure import Figure

    names = sorted(figures, key=lambda name: figures[name][2] / figures[name][1][0])
    figure = Figure(figsize=(7, 7), layout="constrained")
    axes = figure.subplots()
    for at, label in enumerate(["autojit", "Numba"]):
        gains = [figures[name][2] / figures[name][1][at] for name in names]
        axes.semilogx(gains, names, "oD"[at], color=["C0", "C7"][at], label=label)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.grid(axis="y", alpha=0.3)
    axes.set(xlabel="times faster than plain NumPy, warm", ylim=(-1, len(names)))
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--plot", metavar="FILE")
    options, figures = parser.parse_args(), {}
    numba.njit(lambda x: x + 1)(1), autojit(lambda x: x + 1)(np.ones(2))  # Start both.
    print("| Kernel | Warm, ms | Over Numba | Over NumPy | First call, s | Over Numba |")
    print("|---" * 6 + "|")
    for group in kernels, more_kernels:
        ratios = []
        for kernel, args in group.arguments().items():
            if options.names and kernel.__name__ not in options.names:
                continue
            name = kernel.__name__.replace("_", " ")
            first, warm, plain = figures[name] = measure(kernel, args)
            ratios.append((warm[0] / warm[1], warm[0] / plain, first[0] / first[1]))
            row = "| {} | {:.1f} | {:.1f} | {:.2g} | {:.2f} | {:.2f} |"
            print(row.format(name, 1000 * warm[0], *ratios[-1][:2], first[0], ratios[-1][2]))
        if ratios:
            means = map(statistics.geometric_mean, zip(*ratios))
            print(
                "| **geometric mean** | | {:.2f} | {:.2g} | | {:.2f} |".format(*means), flush=True
            )
    if options.plot:
        plot(figures, options.plot)


if __name__ == "__main__":
    main()
