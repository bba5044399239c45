"""Shorten the guards of a generated function, keeping every one and their order.

    v2 = v0[k1]                               if not ((v0[k1]) is None and (v0[k2]) is k3):
    assert v2 is None                             return MISS
    v3 = v0[k2]
    assert v3 is k3

A model has thousands of guards, and CPython needs a second instruction to reach any local after
the 256th. So a variable is also used again once its value is dead.
"""

import collections
import heapq
import re
from collections.abc import Sequence

TEST = "assert "
_VARIABLE = re.compile(r"\bv\d+\b")
_RUN = 32  # guards in one `if`


def _inlined(lines: Sequence[str], rest: Sequence[str]) -> list[str]:
    """The lines, with no variable for a value that only the next guard uses, and uses first."""
    uses = collections.Counter(_VARIABLE.findall("\n".join([*lines, *rest])))
    found: list[str] = []
    for line in lines:
        while line.startswith(TEST) and found and not found[-1].startswith(TEST):
            name, _, value = found[-1].partition(" = ")
            first = _VARIABLE.search(line)
            if not first or first[0] != name or uses[name] != 2:
                break
            line = f"{line[: first.start()]}({value}){line[first.end() :]}"
            found.pop()
        found.append(line)
    return found


def _reused(lines: Sequence[str], rest: Sequence[str]) -> list[str]:
    last = {name: i for i, line in enumerate([*lines, *rest]) for name in _VARIABLE.findall(line)}
    registers: dict[str, int] = {}
    free: list[int] = []
    count = 0
    for i, line in enumerate(lines):
        names = _VARIABLE.findall(line)
        if not line.startswith(TEST):
            registers[names[0]] = heapq.heappop(free) if free else (count := count + 1)
        for name in registers.keys() & names:
            if last[name] == i:
                heapq.heappush(free, registers[name])

    def register(match: re.Match[str]) -> str:
        return f"r{registers[match[0]]}" if match[0] in registers else match[0]

    return [_VARIABLE.sub(register, line) for line in [*lines, *rest]]


def merged(lines: Sequence[str]) -> list[str]:
    """The lines, with each run of tests as one `if`."""
    found: list[str] = []
    tests: list[str] = []
    for line in [*lines, "pass"]:
        if tests and (len(tests) == _RUN or not line.startswith(TEST)):
            found.append(f"if not ({' and '.join(tests)}): return MISS")
            tests = []
        if line.startswith(TEST):
            tests.append(f"({line.removeprefix(TEST)})")
        else:
            found.append(line)
    return found


def compacted(lines: Sequence[str], rest: Sequence[str]) -> tuple[list[str], list[str]]:
    """`lines` made shorter, and `rest` with its variables renamed to match.

    `lines` are assignments and tests. `rest` is the code that goes on to use their variables.
    """
    lines = _inlined(lines, rest)
    renamed = _reused(lines, rest)
    return merged(renamed[: len(lines)]), renamed[len(lines) :]
