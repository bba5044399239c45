"""Write a whole program: definitions, and then calls with changes of state between them.

Each program uses a few features and a few variables, so that those that it has meet often.
"""

import re

from generator.definitions import BOX, COMMON, PARTS, definitions_for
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
    "record table key fold fraction"
).split()
# These cost more to run, so fewer programs have them.
RARE_FEATURES = "numpy", "shape", "nnx", "equinox"
# Under `jax.grad` plain Python prints tracers, and only the host could raise or trim a list.
HOST_FEATURES = {"print", "raise", "append"}

ARGUMENTS = "self, other, x, w, ids, s, n, rate, data"
STATE = [
    (SCALAR, "self.total"), (INT, "self.count"), (VECTOR, "self.vec"), (FLOAT, "self.heat"),
    (BOOL, "self.on"), (INT, "self.ticks"), (SCALAR, "self.level"), (SCALAR, "self.stats['sum']"),
    (INT, "self.stats['hits']"), (SCALAR, "self.part.total"), (SCALAR, "other.total"),
    (INT, "other.count"), (SCALAR, "self.parts[1].total"),
]  # fmt: skip
NNX_STATE = [
    (SCALAR, "self.net.head.seen[...]"), (SCALAR, "self.net.layers[1].seen[...]"),
    (INTEGER, "self.net.steps[...]"), (INT, "self.net.calls"),
    (BOOL, "self.net.head.deterministic"),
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
# What a feature adds to `Box.__init__`, and to the changes between calls
ATTRIBUTES = {
    "nnx": ["self.net = Net()"],
    "equinox": [
        "self.cell = Cell(array(1.0), 0)",
        "self.tally, self.state = eqx.nn.make_with_state(Tally)()",
    ],
}
FEATURE_CHANGES = {
    "nnx": [
        "box.net.eval()", "box.net.head.gain[...] = array(-1.0)", "box.net.head = Layer(3.0)",
        "box.net.head = box.net.layers[1]", "box.net.layers[1].seen = box.net.head.seen",
        "box.net.calls += 2", "box.net.rngs()", "box.net.layers.append(Layer(1.0))",
    ],
    "equinox": [
        "box.cell = eqx.nn.inference_mode(box.cell)", "box.cell = Cell(box.gain, 4)",
        "box.cell = Cell(box.cell.total, 0, sign=-1)", "box.state = box.tally(box.gain, box.state)",
    ],
}  # fmt: skip


def declarations(word, places):
    return [f"{word} {name}" for _, name in places if name.isidentifier()]


class Programs(Statements):
    def __init__(self, random):
        super().__init__(random, set())
        self.derivative = self.chance(12)
        self.features = {feature for feature in FEATURES if self.chance(30)}
        self.features |= {feature for feature in RARE_FEATURES if self.chance(6)}
        if self.derivative:
            self.features -= HOST_FEATURES

    def added(self, table):
        return [line for feature in table if feature in self.features for line in table[feature]]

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
        # Cost grows faster than length, so few programs are long.
        self.budget = self.pick(4, 7) if self.chance(5) else self.pick(1, 1, 1, 2, 2, 2, 3)
        body = self.block(scope, 1)
        while self.budget > 0 and self.chance(80):
            body += self.block(scope, 1)
        last = f"    return {scope.result(scope)}"
        return [f"def run({ARGUMENTS}):", *indented(declared + lines), *body, last]

    def definitions(self):
        """The lines after `Box.__init__` that define `run`, and the text that names it."""
        form = self.pick("function", "method", "closure")
        outer = [] if self.derivative or not self.chance(20) else [self.pick(*GLOBALS)]
        declared = declarations("global", outer)
        places = [*self.some(STATE, 2), *outer]
        if "append" in self.features and self.chance(40):
            places.append((LIST, "self.log"))
        if "nnx" in self.features:
            places += [self.pick(*NNX_STATE), self.pick(*NNX_STATE)]
        scope, lines = Scope(tuple(places)), []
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

    def arrays(self, length=6):
        seed, unit = self.random.randrange(1000), 0.5 if "fraction" in self.features else 1
        s = unit * self.pick(1.0, 0.0, -1.0, 2.0, -2.0, 4.0)
        return f"*inputs({seed}, {length}, {unit}), array({s})"

    def data(self, length, dtype):
        if "numpy" not in self.features:
            return "None"
        return f"np.array({[self.random.randrange(-3, 4) for _ in range(length)]}, '{dtype}')"

    def dtype(self):
        return self.pick("float32", "float32", "float64", "int64", "int32")

    def program(self):
        lines, run = self.definitions()
        n, rate = self.pick(5, 6, 3, 0), self.pick(2.0, -1.0)
        if self.derivative:
            data = self.data(6, self.dtype())
            lines += self.derivatives(f"{run}other, x, w, ids, s, {n}, {rate}, {data})")
        else:
            lines += self.calls(run, n, rate, "\n".join(lines))
        text = BOX + "\n".join([*indented(indented(self.added(ATTRIBUTES))), *lines])
        mixed = f"MIXED = {'mixed' in self.features}\n"
        return mixed + COMMON + self.pick(*PARTS) + definitions_for(text) + text

    def calls(self, run, n, rate, text):
        text += "box other"
        felt = [each for each in CHANGES if re.match(r"(\w+\.)?(\w+)", each)[2] in text]
        felt += self.added(FEATURE_CHANGES) * 2
        rates = (0.5, -2.5) if "fraction" in self.features else (0.0, 3.0)
        lines, length, dtype = ["box, other = Box(), Part(array(1.0))"], 6, self.dtype()
        for call in range(self.pick(2, 3, 3, 4)):
            if call and self.chance(45):
                lines.append(self.pick(*felt))
            if call and self.chance(25):
                n, rate = self.pick((self.pick(0, 1, 2, 5, 6), rate), (n, self.pick(*rates)))
            if call and self.chance(20):
                dtype = self.dtype()
            if call and "shape" in self.features:
                length = 13 - length if self.chance(70) else length
                lines.append(f"box.vec = array(np.resize(box.vec, {length}))")
            rest = f"{n}, {rate}, {self.data(length, dtype)}"
            lines.append(f"result = {run}other, {self.arrays(length)}, {rest})")
        return lines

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
