"""Write a whole program: definitions, and then calls with changes of state between them.

Each program uses a few features and a few variables, so that those that it has meet often.
"""

import re

from generator.expressions import (
    BOOL,
    FLOAT,
    INT,
    INTEGER,
    LIST,
    MATRIX,
    SCALAR,
    VECTOR,
    WORD,
    Scope,
)
from generator.statements import Statements, indented

FEATURES = (
    "break continue return while bound elementwise append history none alias temporary unpack "
    "choice builtin lambda comprehension match try print raise mixed marker helper closure "
    "record table key"
).split()
# Under `jax.grad` plain Python prints tracers, and only the host could raise or trim a list.
HOST_FEATURES = {"print", "raise", "append"}

PRELUDE = """\
STEP, COUNT, TOTAL = 2, 0, array(1.0)
TABLE = np.array([2, 0, -1, 3, 1, 2], np.float32)
Pair = collections.namedtuple("Pair", "total count")
class Part:
    def __init__(self, total, count=0):
        self.total, self.count = total, count
    @property
    def level(self):
        return self.total + 1
    @level.setter
    def level(self, value):
        self.total = value - 1
class Counting:
    def __init__(self, part):
        self.part = part
    def __enter__(self):
        self.part.count += 2
    def __exit__(self, *error):
        self.part.count -= 1
def evens(items):
    for i in range(0, len(items), 2):
        yield items[i]
class Box(Part):
    size, mode, ticks = 5, "train", 0
    def __init__(self):
        super().__init__(array(0.0))
        self.gain, self.vec = array(2.0), array([1.0, 0, 2, -1, 3, 0])
        self.rates, self.heat, self.on, self.log = [1.0, 2.0, 0.0, -1.0, 3.0], 1.0, False, []
        self.stats = {"sum": array(3.0), "hits": 1}
        self.part = Part(array(-1.0))
        self.parts = [Part(array(float(i))) for i in range(5)]
""".splitlines()

ARGUMENTS = "self, other, x, w, ids, s, n, rate"
STATE = [
    (SCALAR, "self.total"), (INT, "self.count"), (VECTOR, "self.vec"), (FLOAT, "self.heat"),
    (BOOL, "self.on"), (INT, "self.ticks"), (SCALAR, "self.level"), (SCALAR, "self.stats['sum']"),
    (INT, "self.stats['hits']"), (SCALAR, "self.part.total"), (SCALAR, "other.total"),
    (INT, "other.count"), (SCALAR, "self.parts[1].total"),
]  # fmt: skip
GLOBALS = [(SCALAR, "TOTAL"), (INT, "COUNT")]
CELLS = [(SCALAR, "kept"), (INT, "calls")]
CHANGES = [
    "box.count += 3", "box.total = array(4.0)", "box.gain = array(-1.0)", "box.heat = -2.0",
    "box.on = not box.on", "box.size = 3", "Box.size = 6", "box.mode = 'test'", "STEP = 3",
    "COUNT += 1", "other = box.part", "other = box.parts[1]", "other = box", "box = Box()",
    "other = Part(array(2.0))", "box.part = box.parts[1]", "box.parts[3] = box.parts[0]",
    "box.parts.reverse()", "box.rates[1] = -2.0", "box.log.clear()", "box.stats['hits'] = 4",
    "box.stats = {'hits': 0, 'sum': box.gain}", "box.part.total = box.total",
    "TABLE[1:] += 1", "box.rates = [3.0, 1.0, 1.0, 0.0, 2.0]", "box.parts.append(Part(box.gain))",
    "box.ticks = 2", "box.vec = -box.vec", "other.count -= 2", "TOTAL = box.total",
]  # fmt: skip


def declarations(word, places):
    return [f"{word} {name}" for _, name in places if name.isidentifier()]


class Programs(Statements):
    def __init__(self, random):
        super().__init__(random, set())
        self.derivative = self.chance(12)
        self.features = {feature for feature in FEATURES if self.chance(30)}
        if self.derivative:
            self.features -= HOST_FEATURES

    def some(self, options, most):
        return list(dict.fromkeys(self.pick(*options) for _ in range(self.pick(*range(most + 1)))))

    def variables(self, scope, most):
        """Lines that set new local variables, their places, and the names to return."""
        lines, places, names = [], [], []
        word = BOOL if self.derivative else WORD
        for _ in range(self.pick(*range(1, most + 1))):
            kind = self.pick(*[SCALAR, SCALAR, INT, VECTOR] * 2, INTEGER, FLOAT, BOOL, MATRIX, word)
            name, start = self.name(kind[0] + "v"), self.given(kind, scope)
            if kind == SCALAR and "mixed" in self.features and self.chance(60):
                start = "0.0"
            holder, place = self.pick(
                *[("{}", "{}")] * 5, ("[s, {}]", "{}[1]"), ("dict(k={})", "{}['k']")
            )
            lines.append(f"{name} = {holder.format(start)}")
            places.append((kind, place.format(name)))
            names.append(name)
        return lines, places, names

    def helper(self, header, call, scope, declared):
        """A function of one leaf `y`, and how to call it."""
        kind = self.kind(scope, SCALAR, INT)
        lines, places, _ = self.variables(scope, 1) if self.chance(50) else ([], [], [])
        inner = scope.plus(places, [(kind, "y")], result=lambda at: self.small(kind, at))
        self.used, self.most_trips, self.budget = set(), 1, self.pick(0, 1)
        body = [
            *indented(declared + lines),
            *self.block(inner),
            f"    return {inner.result(inner)}",
        ]
        return [header, *body], (kind, call, frozenset(self.used), self.most_trips)

    def function(self, scope, declared):
        lines, places, names = self.variables(scope, 3)
        if "append" in self.features and self.chance(70):
            lines, places, names = [*lines, "out = []"], [*places, (LIST, "out")], [*names, "out"]
        scope = scope.plus(places)
        if "closure" in self.features:
            shared = declared + declarations("nonlocal", [p for p in places if p[0] != LIST])
            more, helper = self.helper("def inner(y):", "inner({})", scope, shared)
            lines, scope = lines + more, scope.plus(helpers=(*scope.helpers, helper))
        returned = [name for name in names if not self.chance(15)]
        scope = scope.plus(result=lambda at: f"({', '.join([self.value(SCALAR, at), *returned])},)")
        self.budget = self.pick(1, 1, 2, 2, 2, 3, 3, 7)
        body = self.block(scope, 1)
        while self.budget > 0 and self.chance(80):
            body += self.block(scope, 1)
        last = f"    return {scope.result(scope)}"
        return [f"def run({ARGUMENTS}):", *indented(declared + lines), *body, last]

    def definitions(self):
        """The lines that define `run`, and the text that names it."""
        form = self.pick("function", "method", "closure")
        outer = [] if self.derivative or not self.chance(20) else [self.pick(*GLOBALS)]
        declared = declarations("global", outer)
        places = [*self.some(STATE, 2), *outer]
        if "append" in self.features and self.chance(40):
            places.append((LIST, "self.log"))
        scope, lines = Scope(tuple(places)), list(PRELUDE)
        if "helper" in self.features:
            scope = scope.plus([self.pick(*STATE)])
            call = f"helper({ARGUMENTS}, {{}})"
            if form == "method":
                call = call.replace("helper(self, ", "self.helper(")
            more, helper = self.helper(f"def helper({ARGUMENTS}, y):", call, scope, declared)
            if self.chance(25):
                more.insert(0, "@jit")
            lines += indented(more) if form == "method" else more
            scope = scope.plus(helpers=(helper,))
        if form == "method":
            method = ["@jit.method", *self.function(scope, declared)]
            return lines + indented(method), "box.run("
        if form == "function" or self.derivative:
            return [*lines, "@jit", *self.function(scope, declared)], "run(box, "
        cell = [self.pick(*CELLS)]
        run = self.function(scope.plus(cell), declared + declarations("nonlocal", cell))
        make = ["kept, calls = array(1.0), 0", "@jit", *run, "return run, lambda: (kept, calls)"]
        return [*lines, "def make():", *indented(make), "run, peek = make()"], "run(box, "

    def arrays(self):
        seed = self.random.randrange(1000)
        return f"*inputs({seed}), array({self.pick(1.0, 0.0, -1.0, 2.0, -2.0, 4.0)})"

    def program(self):
        lines, run = self.definitions()
        lines.insert(0, f"MIXED = {'mixed' in self.features}")
        n, rate = self.pick(5, 6, 3, 0), self.pick(2.0, -1.0)
        if self.derivative:
            return "\n".join([*lines, *self.derivatives(f"{run}other, x, w, ids, s, {n}, {rate})")])
        lines += ["box, other = Box(), Part(array(1.0))"]
        text = "\n".join(lines[len(PRELUDE) :])
        felt = [each for each in CHANGES if re.match(r"(\w+\.)?(\w+)", each)[2] in text]
        for call in range(self.pick(2, 3, 3, 4)):
            if call and self.chance(45):
                lines.append(self.pick(*felt))
            if call and self.chance(25):
                n, rate = self.pick((self.pick(0, 1, 2, 5, 6), rate), (n, self.pick(0.0, 3.0)))
            lines.append(f"result = {run}other, {self.arrays()}, {n}, {rate})")
        return "\n".join(lines)

    def derivatives(self, call):
        loss = [
            "box, other = Box(), Part(s)",
            f"result = {call}, box.total, box.vec, box.part.total, other.total, box.stats",
            "return sum(jnp.sum(leaf) for leaf in jax.tree.leaves(result))",
        ]
        slope = self.pick(
            "jax.value_and_grad(loss, (0, 1, 3))",
            "jit(jax.value_and_grad(loss, (0, 1, 3)))",
            "lambda x, w, ids, s: vmap(lambda x: loss(x, w, ids, s))(w[:3])",
            "lambda x, w, ids, s: vmap(jax.grad(lambda x: loss(x, w, ids, s)))(w[:2])",
            "lambda x, w, ids, s: jax.jvp(lambda x, s: loss(x, w, ids, s), (x, s), (w[0], s))",
        )
        calls = [f"result = slope({self.arrays()})" for _ in range(self.pick(1, 2))]
        return ["def loss(x, w, ids, s):", *indented(loss), f"slope = {slope}", *calls]


def program(random):
    """The source of a program, from the choices of a `random.Random`."""
    return Programs(random).program() + "\n"
