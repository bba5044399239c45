"""Source as people have it. Each `f` has a traced test, so it compiles only if it was rewritten."""

import importlib
import linecache
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import jax.numpy as jnp
import pytest
from oracle import assert_same, check, refused

import autojit as package
from autojit import autojit

SIGNS = [(jnp.float32(2),), (jnp.float32(-3),)]
PLAIN = "def f(x):\n    if x > 0:\n        return x + 1\n    return x * 2\n"
ACCENTED = PLAIN.replace("x", "größe").replace("+ 1", "+ len('é')")


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Write a module and import it afresh."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(content=None):
        if content is not None:
            data = content if isinstance(content, bytes) else content.encode()
            (tmp_path / "users_module.py").write_bytes(data)
        sys.modules.pop("users_module", None)
        importlib.invalidate_caches()
        return importlib.import_module("users_module")

    yield load
    sys.modules.pop("users_module", None)


FORMS = {
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "bom": ACCENTED.encode("utf-8-sig"),
    "coding-line": f"#!/usr/bin/env python\n# -*- coding: latin-1 -*-\n{ACCENTED}".encode(
        "latin-1"
    ),
    "tabs": PLAIN.replace("    ", "\t"),
    "non-ascii-names": PLAIN.replace("x", "µ").replace("µ * 2", "μ * 2"),  # one name, two spellings
    "form-feeds": f"\f\n# page\f two\u2028\n\f{PLAIN}",
    "no-last-newline": PLAIN.rstrip(),
    "one-line": "def f(x): y = x; return y + 1 if y > 0 else \\\n y * 2",
    "margin": '''
class Outer:
    @staticmethod
# a comment at the margin
    def f(x):
        text = """
at the margin
        """
# another
        return x + len(text) if (x
> 0) else x
f = Outer.f
''',
    "defined-twice": f"if False:\n    def f(x): return x\n{PLAIN}g = f\ndef f(x): return x\nf = g",
    "spread-decorator": f"same = lambda *_: lambda f: f\n@(\n  same\n)(\n1)\n\n@same()\n{PLAIN}",
    "lambda-after-accents": "é, f = lambda x: 'éé', lambda x: x + 1 if x > 0 else x",
    "lambda-in-a-default": "def g(h=lambda x: x + 1 if x > 0 else x): return h\nf = g()",
    "lambda-in-a-lambda": "f = (lambda x: lambda x: x + 1 if x > 0 else x)(0)",
}


@pytest.mark.parametrize("form", FORMS)
def test_the_spelling_of_a_file_changes_nothing(load, form):
    check(load(FORMS[form]).f, *SIGNS)


def test_lambdas_on_one_line_are_told_apart(load):
    module = load("fs = [lambda x: x if x > 0 else 1 + x, lambda x: x if x > 0 else 2 + x]")
    for f in module.fs:
        check(f, *SIGNS)


def test_constant_and_curried_lambdas_are_not_taken_for_their_neighbours(load):
    line = "[lambda x: 1, lambda x: 1.0, lambda x: (lambda x: 2), lambda x: x if x > 0 else -x]"
    module = load(f"outside = {line}\ndef inside():\n    return {line}\n")

    def use(make, x):
        one, float_one, curried, size = make()
        return one(x), float_one(x), curried(x)(x), size(x)

    for make in module.inside, lambda: module.outside:
        check(use, *[(make, *args) for args in SIGNS])
    assert_same(use(autojit(module.inside), -1), use(module.inside, -1))


def test_a_function_in_a_file_whose_asserts_pytest_has_rewritten():
    def f(x):
        assert x != 0, "zero"
        return x + 1 if x > 0 else x

    compiled = check(f, *SIGNS)
    with pytest.raises(AssertionError, match="zero"):
        compiled(jnp.float32(0))


@pytest.mark.parametrize(
    "content",
    [
        ACCENTED.replace("\n", "\r\n"),
        f"# coding: latin-1\n{ACCENTED}".encode("latin-1"),
        f"# one\ftwo\n{PLAIN}",
    ],
    ids=["crlf", "coding line", "form feed"],
)
def test_a_module_in_a_zip_file(load, tmp_path, monkeypatch, content):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("users_module.py", content)
    monkeypatch.syspath_prepend(tmp_path / "all.zip")
    check(load().f, *SIGNS)


def test_a_notebook_cell_which_is_only_in_the_line_cache(monkeypatch):
    name, scope = "<cell 1>", {}
    monkeypatch.setitem(linecache.cache, name, (0, None, PLAIN.splitlines(keepends=True), name))
    exec(compile(PLAIN, name, "exec"), scope)
    check(scope["f"], *SIGNS)


def test_without_source_a_function_runs_as_under_jit():
    scope = {}
    exec(f"{PLAIN}def g(x, n):\n    return x * n if n > 1 else x", scope)
    check(scope["g"], (jnp.ones(2), 1), (jnp.ones(2), 3))
    with refused("needs-a-value"):
        autojit(scope["f"])(*SIGNS[0])


# Files that change


def test_edits_elsewhere_in_the_file_do_no_harm(load):
    module = load(f"# one\n# two\n{PLAIN}{PLAIN.replace('def f', 'def g')}")
    Path(module.__file__).write_text(f"{PLAIN}\n\n\n\n\n{PLAIN.replace('def f', 'def g')}")
    check(module.f, *SIGNS)
    check(module.g, *SIGNS)


@pytest.mark.parametrize("text", ["x + 2 if n else x", "x - 1 if n else x", "x + 1 if n else ("])
def test_the_loaded_code_wins_over_an_edit(load, text):
    module = load("def f(x, n):\n    return x + 1 if n else x\n")
    Path(module.__file__).write_text(f"def f(x, n):\n    return {text}\n")
    check(module.f, (jnp.ones(2), True))


def test_an_edit_between_decoration_and_the_first_call_does_no_harm(load):
    module = load(f"from autojit import autojit\n@autojit\n{PLAIN}")
    os.remove(module.__file__)
    linecache.checkcache()
    for args in SIGNS:
        assert_same(module.f(*args), module.f.__wrapped__(*args))


def test_a_reloaded_module_gives_its_new_code(load):
    check(load(PLAIN).f, *SIGNS)
    check(load(PLAIN.replace("+ 1", "+ 100")).f, *SIGNS)


# Ways to start Python

SCRIPT = '''
import jax.numpy as jnp
from autojit import autojit
def f(x):
    """Gone under -OO."""
    assert x > 0
    def inner():
        """This too."""
    return float(x + 1 if {test} > 0 else x * 2), inner.__doc__
x = jnp.float32({x})
print(autojit(f)(x) == f(x))
'''


def python(*args, stdin=None):
    env = os.environ | {"PYTHONPATH": str(Path(package.__file__).parent.parent)}
    done = subprocess.run(
        [sys.executable, *args], input=stdin, env=env, capture_output=True, text=True
    )
    return done.stdout or done.stderr


def test_a_command_with_docstrings_and_asserts_stripped():
    assert python("-OO", "-c", SCRIPT.format(test="x", x=-3)) == "True\n"


def test_standard_input_has_no_source_and_runs_as_under_jit():
    script = SCRIPT.format(test="1", x=3).replace("assert x > 0", "").replace("float(x", "(x")
    assert python("-", stdin=script) == "True\n"
