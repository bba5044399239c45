"""The manual is true: its code runs and prints what it shows, and its lists match the source.

A page's `python` blocks run in order in one module. The `text` block straight after one is all
that it prints, warns and raises, with `...` for any text. With no such block it prints nothing.
"""

import contextlib
import doctest
import importlib
import io
import logging
import multiprocessing
import pathlib
import pkgutil
import re
import sys
import types
import warnings
from concurrent.futures import ProcessPoolExecutor

import jax
import pytest

import autojit
from autojit._capture import capture
from autojit._context import tapes
from autojit._dispatch import cache, compiled
from autojit._host.calls import results
from autojit._ir import costs
from autojit._report.errors import REFUSALS

ROOT = pathlib.Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.M | re.S)


def read(page):
    return page.read_text(encoding="utf-8")


@contextlib.contextmanager
def fresh_script():
    """A module to run a page in, with `logging` as a new process has it."""
    module = sys.modules["example"] = types.ModuleType("example")
    root, ours = logging.getLogger(), logging.getLogger("autojit")
    saved = root.handlers, root.level, ours.level
    root.handlers = []
    try:
        yield module
    finally:
        root.handlers = saved[0]
        root.setLevel(saved[1])
        ours.setLevel(saved[2])
        del sys.modules["example"]


def run_block(source, module, folder, screen):
    """What a terminal would show for one block. It is saved, because autojit needs source."""
    folder.mkdir()
    file = folder / "example.py"
    file.write_text(source, encoding="utf-8")
    start = screen.tell()
    with (
        contextlib.redirect_stdout(screen),
        contextlib.redirect_stderr(screen),
        warnings.catch_warnings(action="ignore"),
    ):
        warnings.simplefilter("always", autojit.AutojitWarning)
        warnings.showwarning = lambda message, category, *_: print(
            f"{category.__name__}: {message}"
        )
        try:
            exec(compile(source, file, "exec"), vars(module))
            jax.effects_barrier()
        except Exception as error:
            print(f"{type(error).__name__}: {error}")
    lines = screen.getvalue()[start:].replace(str(file), file.name).split("\n")
    return "\n".join(line.rpartition("\r")[2].rstrip() for line in lines)


def outputs(page, folder):
    """Each block of a page, with what it really prints."""
    screen = io.StringIO()
    with fresh_script() as module:
        for block in BLOCK.finditer(read(page)):
            yield block, run_block(block[1], module, folder / str(block.start()), screen)


def agrees(shown, printed):
    return doctest.OutputChecker().check_output(shown or "", printed, doctest.ELLIPSIS)


def anchors(page):
    prose = re.sub(r"^```.*?^```", "", read(page), flags=re.M | re.S)
    headings = re.findall(r"^#+ (.*)", prose, re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def name(page):
    return page.name


def mismatches(page, folder):
    return [
        f"{block[1]}\nis shown to print\n{block[2] or ''}\nbut prints\n{printed}"
        for block, printed in outputs(page, folder)
        if not agrees(block[2], printed)
    ]


def use_two_devices():
    jax.config.update("jax_num_cpu_devices", 2)


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(read(page))], ids=name)
def test_code_prints_what_the_page_shows(page, tmp_path):
    if "jax.devices()" in read(page):  # JAX fixes its devices at the start.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), use_two_devices) as pool:
            wrong = pool.submit(mismatches, page, tmp_path).result()
    else:
        wrong = mismatches(page, tmp_path)
    assert not wrong, "\n".join(wrong)


def docstrings():
    for found in pkgutil.walk_packages(autojit.__path__, "autojit."):
        # As `__main__`, because a function in autojit's own modules is not rewritten.
        module, scope = importlib.import_module(found.name), {"__name__": "__main__"}
        tests = doctest.DocTestFinder().find(module, extraglobs=scope)
        yield from (test for test in tests if test.examples)


@pytest.mark.parametrize("docstring", list(docstrings()), ids=name)
def test_docstring_prints_what_it_shows(docstring):
    report = []
    assert not doctest.DocTestRunner().run(docstring, out=report.append).failed, "".join(report)


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```|`[^`\n]*`", "", read(page), flags=re.M | re.S)
    for path, anchor in re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_readme_links_every_page_and_example():
    for file in [*PAGES[1:], *DOCS.glob("examples/*.py")]:
        assert f"({file.relative_to(ROOT).as_posix()})" in read(ROOT / "README.md")


def test_errors_page_has_one_entry_for_each_refusal():
    assert sorted(anchors(DOCS / "errors.md")[1:]) == sorted(REFUSALS)


@pytest.mark.parametrize("kind", REFUSALS)
def test_each_entry_shows_its_refusal_and_then_a_repair(kind):
    entry = read(DOCS / "errors.md").partition(f"\n## {kind}\n")[2].partition("\n## ")[0]
    (_, failing), *_, (_, repaired) = BLOCK.findall(entry)
    assert failing.startswith("AutojitError: ") and failing.endswith(f"errors.md#{kind}\n")
    assert repaired and "Error" not in repaired


def test_reference_has_an_entry_for_each_public_name():
    headings = "\n".join(re.findall(r"^##+ .*", read(DOCS / "api.md"), re.M))
    assert {*autojit.__all__} <= {*re.findall(r"\w+", headings)}


def test_documented_numbers_are_those_in_the_source():
    """Tables give a constant as a row that ends `| 1,000 | `NAME` |`."""
    source = (
        vars(costs) | vars(capture) | vars(cache) | vars(compiled) | vars(tapes) | vars(results)
    )
    rows = re.findall(r"\| ([\d,]+) \| `([A-Z_]+)` \|$", "\n".join(map(read, PAGES)), re.M)
    documented = {constant: int(number.replace(",", "")) for number, constant in rows}
    assert documented == {constant: source[constant] for constant in documented}
    assert {"TABLE_ENTRIES", "ITERATIONS", "REGION_DEPTH", "RESTARTS", "PROGRAMS"} <= {*documented}
