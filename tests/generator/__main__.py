"""Run many generated programs, or shrink one.

python -m generator run 0 20000 out --jobs 2   programs by seed; run it again to resume
python -m generator report out                 what has run so far
python -m generator shrink out/17.py           a short program that fails in the same way

The test suite lets Hypothesis make the generator's choices. Here a seeded `random.Random` makes
them, because a seed names one program for good: a run can be split among processes, resumed, and
carried on past a failure, even one that kills its process.
"""

import argparse
import os
from importlib.metadata import version
from pathlib import Path

# By default XLA's compiler takes most of the time. Its older code generator is three times as
# quick. JAX 0.12 no longer has it, and aborts on a flag that it does not know.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
os.environ.setdefault("JAX_PLATFORMS", "cpu")
if version("jaxlib").startswith("0.10."):
    flags = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
    os.environ.setdefault("XLA_FLAGS", flags)

from generator.campaign import KINDS, report, run
from generator.compare import compare
from generator.shrink import shrink


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)
    runner = commands.add_parser("run")
    runner.add_argument("first", type=int)
    runner.add_argument("stop", type=int)
    runner.add_argument("folder", type=Path)
    runner.add_argument("--jobs", type=int, default=1, help="processes to run at once")
    runner.add_argument("--kind", choices=KINDS, default="any", help="what every program has")
    commands.add_parser("report").add_argument("folder", type=Path)
    commands.add_parser("shrink").add_argument("files", type=Path, nargs="+")
    args = parser.parse_args()
    if args.command == "shrink":
        for file in args.files:
            source = file.read_text()
            outcome = compare(source)
            if outcome.verdict != "same":
                source, outcome = shrink(source, outcome)
                print(source.replace("\n\n", "\n"), end="")
            print(f"# {file}:", *outcome, flush=True)
        return
    if args.command == "run":
        run(args.folder, range(args.first, args.stop), args.jobs, args.kind)
    raise SystemExit(not report(args.folder))


if __name__ == "__main__":
    main()
