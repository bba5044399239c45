"""Write a whole program: definitions, and then calls with changes of state between them.

Each program uses a few features and a few variables, so that those that it has meet often.
"""

import re

from generator import outside
from generator.definitions import BOX, COMMON, PARTS, definitions_for
from generator.expressions import (
    BIG,
    BOOL,
    COARSE,
    FINE,
    FLOAT,
    INT,
    INTEGER,
    LIST,
    MATRIX,
    SCALAR,
    VECTOR,
    WORD,
    Scope,
    indented,
)
from generator.hosts import DIFFERENTIABLE, HOST_CALLS
from generator.statements import PAIRS, Statements

FEATURES = (
    "break continue return while bound elementwise append history none alias temporary unpack "
    "choice builtin lambda comprehension match try print raise mixed marker helper closure "
    "record table key fold fraction catch pick"
).split()
# These cost more to run, so fewer programs have them.
RARE_FEATURES = "numpy", "shape", "nnx", "equinox"
# A program with inexact floats may have these too.
INEXACT_FEATURES = "extreme", "special", "singular"
# Under `jax.grad` plain Python prints tracers, and only the host could raise or trim a list.
# Under `vmap` a Python number comes back as an array, and a loss that is not finite has no slope.
HOST_FEATURES = {"print", "raise", "append", "extreme", "special"}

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
    "inexact": [
        "self.fine, self.coarse = 0.0, array(0.1)",
        "self.noise = array([0.1, 1 / 3, 2.7, 0, 0.007, 1.1])",
    ],
    "extreme": ["self.big = 2**31"],
    "pick": ["self.spare, self.steps = dict(self.stats), [2.0, 1.0, 0.0, -1.0, 3.0]"],
    "nnx": ["self.net = Net()"],
    "equinox": [
        "self.cell = Cell(array(1.0), 0)",
        "self.tally, self.state = eqx.nn.make_with_state(Tally)()",
    ],
}
FEATURE_CHANGES = {
    "inexact": ["box.fine = 1 / 3", "box.coarse = 0.7", "box.noise = box.noise[::-1]"],
    "extreme": [
        "box.fine = 1e300", "box.fine = 1e-300", "box.big = -(2**60) - 1",
        "box.noise = array([1e30, 1e-30, 0.1, 3e9, 1e-9, 0])",
    ],
    "special": [
        "box.fine = math.nan", "box.coarse = array(math.inf)",
        "box.noise = box.noise.at[1].set(math.nan)", "box.noise = box.noise.at[3].set(math.inf)",
    ],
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
    def __init__(self, random, host_calls):
        super().__init__(random, set())
        self.derivative = self.chance(12)
        self.features = {feature for feature in FEATURES if self.chance(30)}
        self.features |= {feature for feature in RARE_FEATURES if self.chance(6)}
        if self.chance(60 if self.derivative else 35):
            self.features |= {"inexact", *(each for each in INEXACT_FEATURES if self.chance(50))}
        if self.derivative:
            self.features -= HOST_FEATURES
        # An Equinox `State` shares its first array with its module.
        self.donates = not self.derivative and "equinox" not in self.features and self.chance(15)
        if self.donates and self.chance(50):
            self.features.add("raise")
        self.calls_host = self.chance(33) or host_calls
        if self.calls_host:
            options = [each for each in HOST_CALLS if each in DIFFERENTIABLE or not self.derivative]
            options += ["draw", "draw", "next"]
            self.features |= {self.pick(*options), *self.some(options, 3)}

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
            if kind in (SCALAR, INTEGER) and "mixed" in self.features and self.chance(60):
                start = self.pick("0.0", "0.0", "rate", "0") if kind == SCALAR else "0"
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

    def featured(self, scope):
        """Perhaps one more statement, of a kind that chance alone would seldom write."""
        singular = self.may("singular", scope)
        writers = [
            *[self.singular_loop] * singular * (4 if self.derivative else 1),
            *[self.gradient] * (singular and not self.derivative),
            *[lambda at: self.repeated(at, self.wide_update)] * self.may("inexact", scope),
            *[self.uncaught] * self.may("raise", scope) * 2,
        ]
        self.budget = 0
        return indented(self.pick(*writers)(scope)) if writers and self.chance(60) else []

    def function(self, scope, declared):
        lines, places, names = self.variables(scope, 3)
        if "append" in self.features and self.chance(70):
            lines, places, names = [*lines, "out = []"], [*places, (LIST, "out")], [*names, "out"]
        if "inexact" in self.features and self.chance(70):
            kind = self.pick(FINE, COARSE, BIG if "extreme" in self.features else FINE)
            name = self.name(kind)
            lines = [*lines, f"{name} = {self.given(kind, scope)}"]
            places, names = [*places, (kind, name)], [*names, f"dict({kind}={name})"]
        scope = scope.plus(places)
        if "closure" in self.features:
            shared = declared + declarations("nonlocal", [p for p in places if p[0] != LIST])
            more, helper = self.helper("def inner(y):", "inner({})", scope, shared)
            lines, scope = lines + more, scope.plus(helpers=(*scope.helpers, helper))
        returned = [name for name in names if not self.chance(15)]
        pair = "pick" in self.features and self.chance(30) and self.pick(*PAIRS)[0]

        def result(at):
            picked = [self.either(pair, at)] if pair else []
            return f"({', '.join([self.value(SCALAR, at), *returned, *picked])},)"

        scope = scope.plus(result=result)
        # Cost grows faster than length, so few programs are long.
        self.budget = self.pick(4, 7) if self.chance(5) else self.pick(1, 1, 1, 2, 2, 2, 3)
        body = self.block(scope, 1)
        while self.budget > 0 and self.chance(80):
            body += self.block(scope, 1)
        body = self.pick(lambda a, b: a + b, lambda a, b: b + a)(body, self.featured(scope))
        if self.calls_host:
            call = indented(self.placed_host_statement(scope))
            body = self.pick(call + body, body + call)
        if self.donates:
            place = self.pick("self.total", "self.vec", "other.total", "self.stats['sum']")
            body.insert(self.pick(0, len(body)), f"    {place} += s")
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
        if "inexact" in self.features:
            places = [(FINE, "self.fine"), (COARSE, "self.coarse"), *places]
        if "extreme" in self.features:
            places.insert(0, (BIG, "self.big"))
        scope, lines, options = Scope(tuple(places)), [], "(donate=True)" * self.donates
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
            method = [f"@jit.method{options}", *self.function(scope, declared)]
            return lines + indented(method), "box.run("
        if form == "function" or self.derivative:
            return [*lines, f"@jit{options}", *self.function(scope, declared)], "run(box, "
        cell = [self.pick(*CELLS)]
        run = self.function(scope.plus(cell), declared + declarations("nonlocal", cell))
        make = ["kept, calls = array(1.0), 0", f"@jit{options}", *run]
        make.append("return run, lambda: (kept, calls)")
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

    def host_objects(self, text):
        """Lines that make the objects that host calls use, and lines that give them to the box."""
        names = outside.named_in(definitions_for(text) + text, outside.OBJECTS)
        made = [outside.OBJECTS[name].format(self.pick(40, 12, 5, 2)) for name in names]
        objects = [f"{name.upper()} = {text}" for name, text in zip(names, made)]
        return objects, [f"self.{name} = {name.upper()}" for name in names]

    def program(self):
        lines, run = self.definitions()
        n, rate = self.pick(5, 6, 3, 0), self.pick(2.0, -1.0)
        if self.derivative:
            data = self.data(6, self.dtype())
            lines += self.derivatives(f"{run}other, x, w, ids, s, {n}, {rate}, {data})")
        else:
            lines += self.calls(run, n, rate, "\n".join(lines))
        objects, attributes = self.host_objects("\n".join(lines))
        attributes += self.added(ATTRIBUTES)
        text = "\n".join([*objects, BOX.rstrip(), *indented(indented(attributes)), *lines])
        return COMMON + self.pick(*PARTS) + definitions_for(text) + text

    def calls(self, run, n, rate, text):
        text += "box other"
        felt = [each for each in CHANGES if re.match(r"(\w+\.)?(\w+)", each)[2] in text]
        felt += self.added(FEATURE_CHANGES) * 2
        for word in outside.named_in(text, outside.CHANGES) if self.calls_host else ():
            felt += outside.CHANGES[word] * 2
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
        inexact = "inexact" in self.features
        loss = [
            "box, other = Box(), Part(s)",
            f"result = {call}, box.total, box.vec, box.part.total, other.total, box.stats",
            *["result = result, box.fine, box.coarse"] * inexact,
            "return sum(jnp.sum(leaf) for leaf in jax.tree.leaves(result))",
        ]
        slopes = [
            "jax.value_and_grad(loss, (0, 1, 3))",
            "jit(jax.value_and_grad(loss, (0, 1, 3)))",
            "lambda x, w, ids, s: vmap(lambda x: loss(x, w, ids, s))(w[:3])",
            "lambda x, w, ids, s: vmap(jax.grad(lambda x: loss(x, w, ids, s)))(w[:2])",
            "lambda x, w, ids, s: jax.jvp(lambda x, s: loss(x, w, ids, s), (x, s), (w[0], s))",
        ]
        # `vmap` makes a host call once for all rows, where the plain run makes it for each.
        slope = self.pick(*(each for each in slopes if not (self.calls_host and "vmap" in each)))
        form = "result = dict(slope=slope({}))" if inexact else "result = slope({})"
        calls = [form.format(self.arrays()) for _ in range(self.pick(1, 2))]
        return ["def loss(x, w, ids, s):", *indented(loss), f"slope = {slope}", *calls]


def program(random, host_calls=False):
    """The source of a program, from the choices of a `random.Random`.

    About a third make host calls, or all if `host_calls` is true.
    """
    return Programs(random, host_calls).program() + "\n"
