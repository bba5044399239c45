"""The rewriter on other people's code. `AUTOJIT_WHOLE_STDLIB=1` takes every module, for minutes."""

import ast
import importlib.util
import inspect
import os
import sysconfig
import tokenize
import warnings
from pathlib import Path

import pytest
from oracle import check

from autojit import _rewrite
from autojit._rewrite import source

STDLIB = Path(sysconfig.get_path("stdlib"))
SAMPLE = "contextlib.py", "dataclasses.py", "asyncio/taskgroups.py", "asyncio/locks.py", "timeit.py"
OTHERS = {"site-packages", "dist-packages", "test", "tests"}  # CPython's tests hold invalid code.


def modules():
    if not os.environ.get("AUTOJIT_WHOLE_STDLIB"):
        return SAMPLE
    files = (file.relative_to(STDLIB) for file in STDLIB.rglob("*.py"))
    return sorted(str(file) for file in files if not OTHERS & set(file.parts))


def outermost_functions(code):
    """Those inside them are rewritten with them."""
    for part in filter(inspect.iscode, code.co_consts):
        scope_only = part.co_name[0] == "<" and part.co_name != "<lambda>"
        if part.co_flags & inspect.CO_NEWLOCALS and not scope_only:
            yield part
        else:
            yield from outermost_functions(part)


def interface(code):
    count = code.co_argcount + code.co_kwonlyargcount
    kind = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
    stars = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
    return code.co_qualname, code.co_varnames[:count], code.co_flags & (kind | stars)


@pytest.mark.parametrize("name", modules())
def test_every_function_is_rewritten_unless_it_reads_its_frame(name, record_property):
    with tokenize.open(STDLIB / name) as file, warnings.catch_warnings(action="ignore"):
        tree = ast.parse(file.read())
        module = compile(tree, file.name, "exec", dont_inherit=True)
    # Annotations and type aliases have code objects too.
    definitions = [node for node in ast.walk(tree) if isinstance(node, source.Definition)]
    defined = {(getattr(n, "name", "<lambda>"), source.first_line(n)) for n in definitions}
    functions = [c for c in outermost_functions(module) if (c.co_name, c.co_firstlineno) in defined]
    for code in functions:
        if new := _rewrite.rewritten(code, {}):
            assert interface(new) == interface(code)
            assert set(new.co_freevars) == set(code.co_freevars), code
            assert _rewrite.original(new) is code
        else:
            assert "reads its own variables" in _rewrite.obstacle(code), code
    record_property("functions", len(functions))
    record_property("left", sum(bool(_rewrite.obstacle(code)) for code in functions))


TEXT = "It was the best of times,\tit was the worst of times; it was the age-old wisdom. " * 2
USES = {
    "textwrap": lambda m: (
        m.fill(TEXT, 30, max_lines=4),
        m.dedent("  a\n   b\n"),
        m.shorten(TEXT, 20),
    ),
    "difflib": lambda m: list(m.ndiff(["one\n", "two\n", "three\n"], ["ore\n", "tree\n", "emu\n"])),
    "graphlib": lambda m: list(m.TopologicalSorter({3: {1, 2}, 2: {1}, 4: {3}}).static_order()),
    "pprint": lambda m: m.pformat({"a": [list(range(9)), ("x" * 30,)], "b": {"c": None}}, width=30),
    "getopt": lambda m: m.gnu_getopt(["-ab", "1", "x", "--long=2"], "ab:", ["long="]),
    "colorsys": lambda m: [m.hls_to_rgb(*m.rgb_to_hls(r / 4, 0.3, 0.6)) for r in range(5)],
    "ipaddress": lambda m: [str(net) for net in m.ip_network("2001:db8::/32").subnets(2)],
    "fractions": lambda m: str((m.Fraction("3.1416") ** 2 - 1).limit_denominator(50)),
}


@pytest.mark.parametrize("name", USES)
def test_a_module_behaves_alike_when_it_is_the_users_own(name):
    spec = importlib.util.spec_from_file_location(f"my_{name}", STDLIB / f"{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    use = USES[name]
    check(lambda: use(module), (), tol=0)
    codes = [
        value.__code__
        for each in vars(module).values()
        if getattr(each, "__module__", "") == spec.name
        for value in (vars(each).values() if inspect.isclass(each) else [each])
        if inspect.isfunction(value)
    ]
    assert any(id(code) in _rewrite._outcomes for code in codes)
