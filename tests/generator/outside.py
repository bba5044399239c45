"""What host calls reach: streams, iterators, files, a simulator, a cache and the environment.

Each run of a program has its own, even of what belongs to the process.
"""

import contextlib
import io
import operator
import os
import random
import re
import tempfile
import types
import zlib
from pathlib import Path

import numpy as np

VARIABLE = "GENERATED_LEVEL"
# Each is made as a global in capitals, which is also an attribute of the box. `{}` is a length.
OBJECTS = {
    "rng": "random.Random({})",
    "gen": "np.random.default_rng({})",
    "numbers": "iter([z * 3 % 7 - 2 for z in range({})])",
    "floats": "stream(float, {})",
    "scalars": "stream(array, {}, loud=True)",
    "counter": "stream(int, 10**6)",
    "batches": "stream(lambda z: (array(np.arange(7) % 4 - z), array(z)), 10**6)",
    "sink": "io.StringIO()",
    "journal": "open(FOLDER / 'journal', 'a')",
    "simulator": "Simulator()",
}
# What the caller does between calls, by a word that the program must have for that to matter
CHANGES = {
    "random": ["random.seed(5)", "random.random()", "np.random.seed(5)", "np.random.normal()"],
    "rng": ["RNG.random()", "box.rng = RNG = random.Random(9)"],
    "gen": ["GEN.random()", "box.gen = GEN = np.random.default_rng(9)"],
    "numbers": ["next(NUMBERS, None)", "box.numbers = NUMBERS = iter(range(4))"],
    "scalars": ["box.scalars = SCALARS = stream(array, 4)", "SCALARS.close()"],
    "sink": ["SINK.write('1;')", "box.sink = SINK = io.StringIO()"],
    "path": ["PATH.write_text(';;')"],
    "simulator": ["SIMULATOR.push(2)"],
    "lookup": ["lookup.cache_clear()", "lookup(2)"],
    VARIABLE: [f"os.environ['{VARIABLE}'] = '{n}'" for n in (3, -2)] * 2,
}


def named_in(text, table):
    return [name for name in table if re.search(rf"\b{name}\b", text, re.IGNORECASE)]


def tidied(text):
    """The sign of a zero depends on the order of a sum, and an array's padding on the sign."""
    return re.sub(r"(?<=\[) +| +(?= )", "", re.sub(r"-(?=0\.)", "", text))


def _digest(state):
    """A stream's whole state, which decides every later draw, in few digits."""
    return zlib.crc32(repr(state).encode())


def _progress(value):
    """How far one of `OBJECTS` has come. Asking does not move it."""
    match value:
        case random.Random():
            return _digest(value.getstate())
        case np.random.Generator():
            return _digest(value.bit_generator.state)
        case types.GeneratorType():
            return value.gi_frame.f_locals.get("i") if value.gi_frame else "finished"
        case io.StringIO():
            return tidied(value.getvalue())
        case io.IOBase():
            return value.closed or value.flush()  # Its text is read with the other files'.
    return repr(vars(value)) if hasattr(value, "__dict__") else operator.length_hint(value)


def _swap(new):
    """Set the process's two streams and the variable, and return what they were."""
    old = random.getstate(), np.random.get_state(), os.environ.pop(VARIABLE, None)
    random.setstate(new[0])
    np.random.set_state(new[1])
    if new[2] is not None:
        os.environ[VARIABLE] = new[2]
    return old


class Outside:
    """That of the run whose globals are `scope`. `stack` removes its files."""

    def __init__(self, scope, stack):
        self.scope, self.folder = scope, Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.process = random.Random(0).getstate(), np.random.RandomState(0).get_state(), None
        scope |= {"FOLDER": self.folder, "PATH": self.folder / "notes"}
        scope["PATH"].touch()
        stack.callback(lambda: "JOURNAL" in scope and scope["JOURNAL"].close())

    @contextlib.contextmanager
    def installed(self):
        others = _swap(self.process)
        try:
            yield
        finally:
            self.process = _swap(others)

    def objects(self):
        return {name: self.scope[name] for name in map(str.upper, OBJECTS) if name in self.scope}

    def state(self):
        python, (_, key, *rest), variable = self.process
        found = {"random": _digest(python), "np.random": _digest((key.tobytes(), rest))}
        found |= {name: _progress(value) for name, value in self.objects().items()}
        found["files"] = {path.name: tidied(path.read_text()) for path in self.folder.iterdir()}
        if "lookup" in self.scope:
            found["lookup"] = self.scope["lookup"].cache_info().misses
        return found | {VARIABLE: variable}
