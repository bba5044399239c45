"""A real Jupyter kernel, the REPL, and pytest's own files."""

import os
import sys

import jax.numpy as jnp
import pytest
from jupyter_client.manager import KernelManager
from oracle import check
from processes import environment, python

HALVE = """
@autojit
def halve(x):
    while x > 1:
        x = x / {}
    return x
"""


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    """Runs a cell, and returns what it printed, displayed or raised."""
    home = tmp_path_factory.mktemp("jupyter")
    manager = KernelManager(connection_file=str(home / "kernel.json"))
    manager.kernel_spec.argv = [
        sys.executable,
        "-m",
        "ipykernel_launcher",
        "-f",
        "{connection_file}",
    ]
    manager.start_kernel(env=environment(IPYTHONDIR=str(home)), cwd=home)
    client = manager.client()
    client.start_channels()

    def run(source):
        out = {"text": ""}

        def hear(message):
            content = message["content"]
            if content.get("name") == "stdout":
                out["text"] += content["text"]
            out.update(content.get("data", {}))
            if "traceback" in content:
                out["error"] = "\n".join(content["traceback"])

        client.execute_interactive(source, output_hook=hear, timeout=120)
        return out

    try:
        client.wait_for_ready(120)
        assert "error" not in run("import jax.numpy as jnp\nfrom autojit import autojit")
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


COMPARE = "x = jnp.float32(20); print(halve(x), halve.__wrapped__(x))"


def test_a_redefined_cell_is_seen(cell):
    seen = set()
    for divisor in 2, 3, 2:
        cell(HALVE.format(divisor))
        compiled, plain = map(float, cell(COMPARE)["text"].split())
        assert compiled == pytest.approx(plain)
        seen.add(plain)
    assert len(seen) == 2


def test_a_redefined_helper_class_and_global_are_seen(cell):
    cell("@autojit\ndef total(xs):\n    return sum(Scale().of(clip(x)) for x in xs)")
    definitions = [
        "GAIN = 2\ndef clip(x):\n    return x if x > 1 else 0 * x\n"
        "class Scale:\n    def of(self, x): return x * GAIN",
        "GAIN = 3",
        "def clip(x):\n    return x if x > 3 else -x",
        "class Scale:\n    def of(self, x): return x + GAIN",
    ]
    seen = set()
    for definition in definitions:
        cell(definition)
        out = cell("xs = jnp.arange(6.0); print(total(xs), total.__wrapped__(xs))")
        compiled, plain = out["text"].split()
        assert compiled == plain
        seen.add(plain)
    assert len(seen) == len(definitions)


def test_print_goes_to_the_cell_that_calls(cell):
    cell("@autojit\ndef show(x):\n    print('got', x)")
    assert [cell(f"show(jnp.int32({n}))")["text"] for n in (1, 2)] == ["got 1\n", "got 2\n"]


def test_explain_displays_as_html_with_the_cells_source(cell):
    cell(HALVE.format(2))
    out = cell("autojit.explain(halve, jnp.float32(20))")
    assert "while x &gt; 1:" in out["text/html"] and "while x > 1:" in out["text/plain"]


def test_a_refusal_quotes_the_cells_line(cell):
    cell("@autojit\ndef resize(x):\n    return jnp.eye(x.argmax())")
    error = cell("resize(jnp.ones(3))")["error"]
    assert "AutojitError" in error and "    return jnp.eye(x.argmax())" in error


def test_the_repl_compiles_what_it_has_source_for_and_refuses_the_rest():
    session = [
        "import jax.numpy as jnp; from autojit import autojit",
        "x = jnp.float32(20)",
        "print(autojit(lambda x: x * 2)(x) == x * 2)",
        HALVE.format(2),
        "print(halve(x) == halve.__wrapped__(x))",
    ]
    run = python("-i", text="\n".join(session) + "\n")
    if sys.version_info >= (3, 13):  # The first REPL to keep what was typed.
        assert run.stdout.split() == ["True", "True"], run.stderr
    else:
        assert run.stdout.split() == ["True"]
        assert "AutojitError" in run.stderr and "source" in run.stderr


def test_a_function_whose_asserts_pytest_has_rewritten_compiles():
    def halve(x):
        assert x.shape == (), "a scalar"
        while x > 1:
            x = x / 2
        return x

    check(halve, [jnp.float32(20)])


def test_autoreload_updates_a_function_that_was_imported_by_name(cell, tmp_path):
    file = tmp_path / "reloaded.py"
    head = "from autojit import autojit\n"
    file.write_text(head + HALVE.format(2))
    cell(f"%load_ext autoreload\n%autoreload 2\nimport sys; sys.path.append({str(tmp_path)!r})")
    cell("from reloaded import halve")
    before = cell(COMPARE)["text"]
    file.write_text(head + HALVE.format(3))
    os.utime(file, (later := file.stat().st_mtime + 5, later))
    after = cell("import reloaded; print(halve(x), reloaded.halve.__wrapped__(x))")["text"]
    cell("%autoreload 0")
    compiled, plain = map(float, after.split())
    assert compiled == pytest.approx(plain) and after != before
