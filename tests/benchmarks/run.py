"""Measure autojit beside its peers and hand-written JAX, and print Markdown tables.

Every contender's values are first checked against plain Python's. A ratio is autojit's figure
over the other contender's, so that below 1 autojit is ahead.
"""

import argparse
import os
import platform
import statistics

import jax
import measure
from cases import CASES

SECTIONS = "calls", "methods", "loops", "programs", "scaling"


def duration(seconds):
    unit, scale = next(
        pair for pair in (("s", 1), ("ms", 1e3), ("µs", 1e6)) if seconds * pair[1] >= 1
    )
    return f"{seconds * scale:.3g} {unit}"


def megabytes(size):
    return f"{size / 2**20:.0f} MB"


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def header(*cells):
    row(*cells)
    print("|---" * len(cells) + "|")


def compare(names):
    """autojit's figures, each with its ratio to another contender's. Returns the ratios."""
    header("Case", "Against", "First call", "Ratio", "Warm call", "Ratio", "Peak memory", "Ratio")
    found = []
    for name in names:
        figures = {}
        for contender, warm in measure.apart(measure.check_then_warm, name).items():
            first, peak = measure.apart(measure.cold, name, contender)
            figures[contender] = first, warm, peak
        ours = figures.pop("autojit")
        shown = duration(ours[0]), duration(ours[1]), megabytes(ours[2])
        for contender, theirs in figures.items():
            found.append([a / b for a, b in zip(ours, theirs)])
            cells = (
                cell for text, ratio in zip(shown, found[-1]) for cell in (text, f"{ratio:.2f}")
            )
            row(name, contender, *cells)
    return found


def scale(names):
    """First calls against the size of a loop."""
    header("Loop", "Size", "Contender", "First call", "Peak memory")
    checked = set()
    for name in names:
        kind, size = name.split()
        if kind not in checked:
            measure.apart(measure.check, name)
            checked.add(kind)
        for contender in CASES[name].contenders:
            first, peak = measure.apart(measure.cold, name, contender)
            row(kind, f"{int(size):,}", contender, duration(first), megabytes(peak))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)} (default: all)")
    parser.add_argument("-k", default="", help="only the cases whose names contain this")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(sorted(unknown))}")
    print(
        f"Python {platform.python_version()}, JAX {jax.__version__}, "
        f"{platform.machine()}, {os.cpu_count()} cores"
    )
    for section in options.sections or SECTIONS:
        names = [n for n, case in CASES.items() if case.section == section and options.k in n]
        if not names:
            continue
        print(f"\n## {section.title()}\n")
        if section == "scaling":
            scale(names)
            continue
        ratios = compare(names)
        if section == "programs":
            means = (f"{statistics.geometric_mean(column):.2f}" for column in zip(*ratios))
            row("geometric mean", "by hand", *(cell for mean in means for cell in ("", mean)))


if __name__ == "__main__":
    main()
