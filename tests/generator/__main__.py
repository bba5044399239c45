"""Run many generated programs, or shrink one.

python -m generator run 0 20000 out    programs by seed; run it again to resume
python -m generator report out         what has run so far
python -m generator shrink out/17.py   a short program that fails or is refused in the same way
"""

import argparse
import os
from pathlib import Path

os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")  # They take most of the time.

from generator.campaign import report, run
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
        run(args.folder, range(args.first, args.stop))
    raise SystemExit(not report(args.folder))


if __name__ == "__main__":
    main()
