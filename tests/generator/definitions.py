"""The classes and helpers that programs share. A program is given only those that it names."""

import re

COMMON = """\
STEP, COUNT, TOTAL = 2, 0, array(1.0)
EDGE = 1.6180339 * NUDGE
TABLE = np.array([2, 0, -1, 3, 1, 2, -2], np.float32)
class Level:
    __slots__ = ()
    @property
    def level(self):
        return self.total + 1
    @level.setter
    def level(self, value):
        self.total = value - 1
    def spend(self, y):
        self.total -= y
        assert y < 2, "too much"
        self.count += 1
"""

_INIT = """\
    def __init__(self, total, count=0):
        self.total, self.count = total, count
"""
_FIELDS = """\
class Part(Level):
    total: jax.Array
    count: int = 0
"""
# Ways to write the class of most of a program's objects
PARTS = [
    *[f"class Part(Level):\n{_INIT}"] * 3,
    f"class Part(Level):\n    __slots__ = 'total', 'count'\n{_INIT}",
    f"@dataclasses.dataclass\n{_FIELDS}",
    f"@dataclasses.dataclass(slots=True, eq=False)\n{_FIELDS}",
]

BOX = """\
class Box(Part):
    size, mode, ticks = 5, "train", 0
    def __init__(self):
        super().__init__(array(0.0))
        self.gain, self.vec = array(2.0), array([1.0, 0, 2, -1, 3, 0])
        self.rates, self.heat, self.on, self.log = [1.0, 2.0, 0.0, -1.0, 3.0], 1.0, False, []
        self.stats = {"sum": array(3.0), "hits": 1}
        self.part = Part(array(-1.0))
        self.parts = [Part(array(float(i))) for i in range(5)]
"""

# Each may name those after it.
NAMED = {
    "Pair": 'Pair = collections.namedtuple("Pair", "total count")\n',
    "Frozen": """\
@dataclasses.dataclass(frozen=True)
class Frozen:
    total: jax.Array
    count: int
""",
    "Node": """\
@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Node:
    total: jax.Array
    count: int
""",
    "Counting": """\
class Counting:
    def __init__(self, part):
        self.part = part
    def __enter__(self):
        self.part.count += 2
    def __exit__(self, *error):
        self.part.count -= 1
""",
    "Forgiving": """\
class Forgiving:
    def __init__(self, part):
        self.part = part
    def __enter__(self):
        return self
    def __exit__(self, kind, error, traceback):
        self.part.count += 1 if kind is None else 3
        return kind is not None
""",
    "deposit": """\
def deposit(part, y):
    part.count += 1
    if y < 0:
        raise Halt(part.count)
    part.total += y
""",
    "Halt": "class Halt(ValueError):\n    pass\n",
    "evens": """\
def evens(items):
    for i in range(0, len(items), 2):
        yield items[i]
""",
    "stream": """\
def stream(make, count, loud=False):
    for i in range(count):
        if loud:
            print("item", i)
        yield make(i * 3 % 7 - 2)
""",
    "advance": """\
advance = autojit.on_host(lambda y: SIMULATOR.step(y), returns=(array(0.0), 0.0, False))
""",
    "restart": "restart = autojit.on_host(lambda: SIMULATOR.reset())\n",
    "Simulator": """\
class Simulator:
    def __init__(self):
        self.position, self.actions = 0, []
    def reset(self):
        print("reset at", self.position)
        self.position = 0
    def push(self, action):
        self.actions.append(int(action))
        self.position = (self.position * 2 + int(action) + 1) % 7
        return self.position
    def step(self, action):
        return array(self.push(action) - 3), float(len(self.actions) % 3), self.position > 3
    def observe(self, y):
        return array(np.roll(y, self.push(y[0])))
""",
    "report": """\
def report(part, name, *more):
    print(name, getattr(part, name), *more)
""",
    "lookup": """\
@functools.lru_cache(maxsize=2)
def lookup(k):
    print("miss", k)
    return k * 2 % 5
""",
    "Net": """\
class Net(nnx.Module):
    def __init__(self):
        self.steps, self.calls, self.rngs = nnx.Variable(inputs(0)[2][0]), 0, nnx.Rngs(3)
        self.layers = nnx.List([Layer(i % 3 - 1.0) for i in range(6)])
        self.head = Layer(2.0)
""",
    "Layer": """\
class Layer(nnx.Module):
    def __init__(self, gain):
        self.gain, self.seen = nnx.Param(array(gain)), nnx.BatchStat(array(0.0))
        self.deterministic = False
    def __call__(self, y):
        if not self.deterministic:
            self.seen[...] += y
        return self.gain * y
""",
    "Cell": """\
class Cell(eqx.Module):
    total: jax.Array
    count: int
    inference: bool = False
    sign: int = eqx.field(static=True, default=1)
    def __call__(self, y):
        if self.inference or y > self.total:
            return y + self.count % 3
        return self.sign * y
""",
    "Tally": """\
class Tally(eqx.Module):
    index: eqx.nn.StateIndex
    def __init__(self):
        self.index = eqx.nn.StateIndex(array(0.0))
    def __call__(self, y, state):
        return state.set(self.index, state.get(self.index) + y)
""",
}


def definitions_for(text):
    found = ""
    for name, definition in NAMED.items():
        if re.search(rf"\b{name}\b", found + text):
            found = definition + found
    return found
