"""Run programs by seed, keep a log and the source of each that is not the same, and sum it up."""

import collections
import faulthandler
import functools
import gc
import json
import math
import multiprocessing.connection
import random
import time

from generator import aliases, ndarrays, nests, rebuilt, sizes, tallies
from generator.compare import Outcome, compare, rungs
from generator.programs import program

BATCH = 250  # programs in one process, whose caches take about 7 MB for each at first
PATIENCE = 60  # seconds for one program
EXPLAINED = 10  # Rungs take another trace to find, so one program in this many is counted.
KINDS = {
    "any": program,
    "host-calls": functools.partial(program, host_calls=True),
    "aliases": aliases.program,
    "nests": nests.program,
    "rebuilt": rebuilt.program,
    "numpy": ndarrays.program,
    "sizes": sizes.program,
    "tallies": tallies.program,
}
SPAWN = multiprocessing.get_context("spawn")


def records(folder):
    log = folder / "log.jsonl"
    return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []


def record(folder, seed, source, outcome, **more):
    with open(folder / "log.jsonl", "a") as log:
        entry = {"seed": seed, "verdict": outcome.verdict, "cause": outcome.cause, **more}
        print(json.dumps(entry), file=log)
    if outcome.verdict != "same":
        (folder / f"{seed}.py").write_text(source)
        (folder / f"{seed}.txt").write_text("\n".join(outcome))


def batch(folder, seeds, kind):
    gc.freeze()
    gc.set_threshold(20_000)
    for seed in seeds:
        faulthandler.dump_traceback_later(PATIENCE, exit=True)
        start, source = time.process_time(), KINDS[kind](random.Random(seed))
        outcome = compare(source)
        found = rungs(source) if outcome.verdict == "same" and seed % EXPLAINED == 0 else []
        seconds = round(time.process_time() - start, 3)
        record(folder, seed, source, outcome, rungs=found, seconds=seconds)


def run(folder, seeds, jobs=1, kind="any"):
    """A program that hangs or kills its process is a failure like any other."""
    folder.mkdir(parents=True, exist_ok=True)

    def left(seeds):
        return sorted(set(seeds) - {entry["seed"] for entry in records(folder)})

    todo, running = left(seeds), {}
    size = min(BATCH, math.ceil(len(todo) / jobs))
    while todo or running:
        while todo and len(running) < jobs:
            share, todo = todo[:size], todo[size:]
            child = SPAWN.Process(target=batch, args=(folder, share, kind), daemon=True)
            child.start()
            running[child.sentinel] = child, share
        for sentinel in multiprocessing.connection.wait(running):
            child, share = running.pop(sentinel)
            child.join()
            if unfinished := left(share):
                seed, outcome = unfinished[0], Outcome("crashed", f"exit code {child.exitcode}")
                record(folder, seed, KINDS[kind](random.Random(seed)), outcome)
                todo = unfinished[1:] + todo


def report(folder):
    """Returns whether all is well."""
    entries, groups = records(folder), collections.defaultdict(list)
    for entry in entries:
        groups[entry["verdict"], entry["cause"]].append(entry["seed"])
    seconds = sum(entry.get("seconds", 0) for entry in entries)
    print(f"{len(entries):,} programs in {seconds:,.0f} s of CPU")
    for (verdict, cause), seeds in sorted(groups.items()):
        share = len(seeds) / len(entries)
        print(f"{len(seeds):7,} {share:7.2%} {verdict} {cause}", *(seeds[:8] if cause else []))
    loops = collections.Counter(rung for entry in entries for rung in entry.get("rungs", []))
    shares = [f"{rung} {count / loops.total():.1%}" for rung, count in loops.most_common()]
    print(f"{loops.total():,} loops in every {EXPLAINED}th program:", ", ".join(shares))
    verdicts = collections.Counter(entry["verdict"] for entry in entries)
    print(f"refused: {verdicts['refused'] / len(entries):.2%}")
    few = verdicts["refused"] < len(entries) / 20 and verdicts["borderline"] < len(entries) / 100
    return few and verdicts.keys() <= {"same", "refused", "borderline"}
