"""mypy and pyright see a decorated callable's parameters and result."""

import json
import re
import sys

from processes import environment, python

SAMPLE = """
from typing import assert_type

from autojit import Static, Traced, autojit, on_host


@autojit
def repeat(text: str, times: Static[int], *, rate: Traced[float] = 1.0) -> str:
    return text * times


@autojit(loops=False, static_argnums=0)
def count(items: list[int]) -> int:
    return len(items)


class Tank:
    @autojit.method
    def fill(self, amount: float) -> bool:
        return amount > 0

    @autojit.method(donate=True)
    def drain(self, amount: float) -> float:
        return amount


@autojit.method
class Pump:
    def run(self, speed: int) -> int:
        return speed


assert_type(repeat("a", 2, rate=0.5), str)
assert_type(count([1]), int)
assert_type(Tank().fill(1.0), bool)
assert_type(Tank.fill(Tank(), 1.0), bool)
assert_type(Tank().drain(amount=1.0), float)
assert_type(Pump().run(1), int)
assert_type(repeat.cache_info().misses, int)
assert_type(autojit.explain(repeat, "a", 2).operations, int)
for item in autojit.roll(["a"]):
    assert_type(item, str)
Tank().fill.lower(1.0).compile()

repeat("a", "b")  # wrong
repeat("a")  # wrong
repeat("a", 2, speed=1)  # wrong
count("a")  # wrong
Tank().fill("a")  # wrong
Tank().drain()  # wrong
Pump().run("a")  # wrong
on_host(count)("a")  # wrong
"""
WRONG = {number for number, line in enumerate(SAMPLE.splitlines(), 1) if "# wrong" in line}

# The sample uses none of their types, and reading them would take a minute.
MYPY = """
[mypy]
strict = True
follow_imports = silent
[mypy-jax.*,numpy.*,equinox.*,rich.*,tqdm.*]
follow_imports = skip
"""


def test_mypy_flags_the_wrong_calls_and_no_others(tmp_path):
    (tmp_path / "sample.py").write_text(SAMPLE)
    (tmp_path / "mypy.ini").write_text(MYPY)
    run = python("-m", "mypy", "sample.py", cwd=tmp_path)
    flagged = re.findall(r"^sample.py:(\d+): error", run.stdout, re.MULTILINE)
    assert set(map(int, flagged)) == WRONG, run.stdout


def test_pyright_flags_the_wrong_calls_and_no_others(tmp_path):
    (tmp_path / "sample.py").write_text(SAMPLE)
    settings = {"extraPaths": [environment()["PYTHONPATH"]]}
    (tmp_path / "pyrightconfig.json").write_text(json.dumps(settings))
    command = "-m", "pyright", "--outputjson", "--pythonpath", sys.executable
    # Without this its wrapper would look online for a newer version.
    run = python(*command, cwd=tmp_path, PYRIGHT_PYTHON_IGNORE_WARNINGS="1")
    found = json.loads(run.stdout)["generalDiagnostics"]
    assert {problem["range"]["start"]["line"] + 1 for problem in found} == WRONG, found
