"""Fresh Python processes that import the same autojit as the tests."""

import os
import pathlib
import subprocess
import sys

import autojit

ROOT = pathlib.Path(__file__).resolve().parent.parent


def environment(**extra):
    home = pathlib.Path(autojit.__file__).parent.parent
    return os.environ | {"PYTHONPATH": str(home), "JAX_PLATFORMS": "cpu"} | extra


def python(*args, text=None, cwd=None, **extra):
    command = [sys.executable, *map(str, args)]
    return subprocess.run(
        command,
        input=text,
        cwd=cwd,
        env=environment(**extra),
        capture_output=True,
        text=True,
        timeout=300,
    )
