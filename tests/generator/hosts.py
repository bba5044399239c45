"""Write host calls: draws, the caller's iterators, files, foreign code, the environment, a cache.

A draw is rounded to make a leaf, or else stored as it is. No form leaves a NumPy value, because one
that the device works out comes back as JAX's. `{rng}` and the like name what `outside.OBJECTS`
makes, and `{int}` and the like are leaves.
"""

import string

from generator.expressions import (
    BOOL,
    EXITS,
    FLOAT,
    HOST,
    INDEX,
    INT,
    INTEGER,
    MATRIX,
    SCALAR,
    VECTOR,
    Expressions,
    indented,
)
from generator.outside import OBJECTS, VARIABLE

# Expressions, by feature and by kind. Those of kind BOOL are tests.
CALLS = {
    "draw": {
        INT: [
            "{python}.randint(-2, 4)", "{python}.randint(0, {int} % 3 + 1)",
            "{python}.choice((3, 1, -2))", "int({python}.random() * 5)",
            "int({gen}.integers(-2, 5))", "int({gen}.integers({int} % 3 + 1))",
            "int(np.random.randint(-2, 5))", "int({numpy}.choice(5))",
        ],
        FLOAT: [
            "({python}.uniform(-2, 3) // 1)", "{python}.choice(self.rates)",
            "(float({numpy}.uniform(-2, 3)) // 1)", "(float({numpy}.normal({float})) // 1)",
        ],
        SCALAR: [
            "{python}.choice([s, x[0], x[2]])", "x[{python}.randrange(6)]", "x[{gen}.integers(6)]",
            "jnp.floor(jnp.asarray({numpy}.normal(size=3)))[1]",
        ],
        INTEGER: ["jnp.asarray({gen}.integers(0, 5, 3))[2]"],
        VECTOR: [
            "jnp.floor(jnp.asarray({numpy}.normal(size={length})))",
            "x[{numpy}.permutation({length})]", "(x * ({numpy}.random({length}) < 0.5))",
        ],
        MATRIX: ["jnp.floor(jnp.asarray({numpy}.normal(size=w.shape)))"],
        BOOL: [
            "{python}.random() < 0.5", "{numpy}.random() < 0.5", "{python}.uniform(-3, 3) < s",
            "bool({gen}.integers(2))",
        ],
    },
    "next": {
        INT: ["next({numbers}, -1)", "next({numbers}, {int})", "next({counter})"],
        FLOAT: ["next({floats}, 2.0)"],
        SCALAR: ["next({scalars}, s)", "next({batches})[1]", "next({batches})[0][{index}]"],
        VECTOR: ["next({batches})[0][:{length}]"],
        BOOL: ["next({numbers}, None) is None", "next({scalars}, s) > 0"],
    },
    "exhaust": {INT: ["next({numbers})"], FLOAT: ["next({floats})"], SCALAR: ["next({scalars})"]},
    "write": {
        INT: ["{sink}.write('ab;')", "({sink}.getvalue().count(';') % 5)"],
        BOOL: ["{sink}.getvalue().endswith('1;')"],
    },
    "file": {
        INT: ["(PATH.read_text().count(';') % 5)", "(len(os.listdir(FOLDER)) % 5)"],
        BOOL: ["(FOLDER / 'mark').exists()"],
    },
    "simulator": {
        INT: ["autojit.on_host({simulator}.push, returns=0)({int})"],
        FLOAT: ["advance({scalar})[1]"],
        SCALAR: ["advance({scalar})[0]", "advance({int})[0]"],
        VECTOR: ["autojit.on_host({simulator}.observe, returns=x)({vector})"],
        BOOL: ["advance({scalar})[2]"],
    },
    "environ": {
        INT: [f"int(os.environ.get('{VARIABLE}', '1'))", f"len(os.getenv('{VARIABLE}', ''))"],
        FLOAT: [f"float(os.environ.get('{VARIABLE}', 2))"],
        BOOL: [f"'{VARIABLE}' in os.environ", f"os.getenv('{VARIABLE}') == '3'"],
    },
    "cache": {INT: ["lookup({int} % 3)", "lookup(n)", "lookup(1)"], BOOL: ["lookup({int}) > 1"]},
}  # fmt: skip
# Statements, by feature. `{shown}` is a variable, and `{0}` a new name.
EFFECTS = {
    "draw": [
        "self.drawn = {python}.random()",
        "self.drawn = float({numpy}.normal())",
        "self.sample = jnp.asarray({numpy}.normal(size=(2, 3)))",
        "{python}.random()",
        "{python}.shuffle(self.rates)",
        "{0} = [0, 1, 2, 3]\n{python}.shuffle({0})\nself.count += {0}[0]",
        "{0} = np.arange(6)\n{numpy}.shuffle({0})\nself.total += x[{0}][0]",
    ],
    "next": [
        "next({numbers}, None)",
        "{0}, {0}b = next({batches})\nself.total += {0}[0] * {0}b",
        "if ({0} := next({scalars}, None)) is not None:\n    self.total += {0}",
        "try:\n    self.total += next({scalars})\nexcept StopIteration:\n    self.count += 1",
    ],
    "write": [
        '{sink}.write(f"{{{shown}}};")',
        "{sink}.write(str({shown}) + ';')",
        "print({shown}, end=';', file={sink})",
        'sys.stdout.write(f"({{{shown}}})")',
        "print({sink}.getvalue().count(';'))",
    ],
    "file": [
        "with open(PATH, 'a') as {0}:\n    {0}.write(f\"{{{shown}}};\")",
        "with PATH.open('a') as {0}:\n    print({shown}, end=';', file={0})",
        'PATH.write_text(f"{{{shown}}};")',
        "with open(PATH) as {0}:\n    self.count += {0}.read().count(';') % 5",
        "{0} = FOLDER / 'mark'\n{0}.write_text(str({int}))\nself.count += int({0}.read_text())",
        "(FOLDER / 'mark').unlink(missing_ok=True)",
        "print({shown}, end=';', file={journal})",
    ],
    "simulator": [
        "{0}, {0}b, {0}c = advance({scalar})\nself.total += {0} * {0}b\nif {0}c:\n    restart()",
        "autojit.on_host({simulator}.push)({int})",
        "advance({scalar})",
    ],
    "logger": [
        "autojit.on_host(report)({holder}, {attribute})",
        "autojit.on_host(report)({holder}, {attribute}, {shown})",
        "autojit.on_host(lambda: print(getattr({holder}, {attribute})))()",
        "autojit.on_host(lambda: print(getattr(box, {attribute})))()",
    ],
    "cache": ["lookup({int} % 3)"],
}
HOST_CALLS = [*dict.fromkeys([*CALLS, *EFFECTS])]
# Under a derivative, the others would show tracers to the host or raise.
DIFFERENTIABLE = {"draw", "next", "environ"}


class Hosts(Expressions):
    def host_features(self, scope):
        allowed = [each for each in HOST_CALLS if self.may(each, scope)]
        return [each for each in allowed if each in DIFFERENTIABLE or not self.derivative]

    def held(self, name):
        """One of the caller's objects, as a global or as an attribute."""
        return self.pick(name.upper(), f"self.{name}")

    def filled(self, form, scope):
        """The form with a new choice for each of its fields."""
        plain = scope.plus(banned=HOST_CALLS) if self.chance(85) else scope
        writers = {
            "python": lambda: self.pick("random", self.held("rng")),
            "numpy": lambda: self.pick("np.random", self.held("gen")),
            "length": self.length,
            "index": lambda: self.index(scope),
            "shown": lambda: self.variable(self.kind(scope, INT, SCALAR, FLOAT), scope),
            "holder": lambda: self.pick("self", "other", "self.part"),
            "attribute": lambda: self.pick("'total'", "'count'", "'level'"),
        }

        def write(field):
            if field in OBJECTS:
                return self.held(field)
            return writers[field]() if field in writers else self.leaf(field, plain)

        fields = [field for _, field, _, _ in string.Formatter().parse(form) if field]
        chosen = {field: write(field) for field in dict.fromkeys(fields) if field != "0"}
        return form.format(self.name("v"), **chosen)

    def host_call(self, kind, scope, percent):
        """Perhaps an expression that makes a host call."""
        tables = [CALLS.get(feature, {}).get(kind) for feature in self.host_features(scope)]
        if any(tables) and self.chance(percent):
            return self.filled(self.pick(*self.pick(*filter(None, tables))), scope)
        return None

    def leaf(self, kind, scope):
        call = kind != BOOL and self.host_call(kind, scope, 12)
        return call or super().leaf(kind, scope)

    def test(self, scope, depth=2):
        call = self.host_call(BOOL, scope, 15)
        return f"({call})" if call else super().test(scope, depth)

    def iteration(self, scope):
        if self.may("next", scope) and self.chance(15):
            return self.over_iterator(scope, self.pick("counter", "batches"))
        return super().iteration(scope)

    def over_iterator(self, scope, name, form=None):
        """As `iteration`. Only an iterator that never runs out is sure to make a trip."""
        i, e = self.name("i"), self.name("e")
        kind = {"numbers": INT, "counter": INT, "floats": FLOAT}.get(name, SCALAR)
        item = f"({e}b, {e})" if name == "batches" else e
        target, items = form or self.pick(
            ("{e}", "itertools.islice({}, 5)"),
            ("{i}, {e}", "zip(range(6), {})"),
            ("{e}, {i}", "zip({}, range(5))"),
            ("{i}, {e}", "enumerate(itertools.islice({}, 2))"),
            ("{i}b, {e}", "zip(x, {})"),
        )
        leaves = [(kind, e), *[(INDEX, i), (HOST, i)] * ("{i}" in target.split(", "))]
        inner = self.looping(scope, leaves=leaves)
        return target.format(i=i, e=item), items.format(self.held(name)), inner

    # Statements

    def consuming(self, scope):
        """A loop over one of the caller's iterators, which may be left with items to spare."""
        name = self.pick("numbers", "floats", "scalars", "counter", "batches")
        form = self.pick(None, ("{i}, {e}", "enumerate({})"))
        target, items, inner = self.over_iterator(scope, name, form)
        first = [f"if {target.partition(',')[0]} > 4:", "    break"] if form else []
        if self.chance(40):
            first += [f"if {self.test(inner, 1)}:", "    break"]
        return self.loop(f"for {target} in {items}:", scope, inner, first)

    def host_statement(self, scope):
        feature = self.pick(*self.host_features(scope))
        kinds = [kind for kind in (INT, SCALAR) if kind in CALLS.get(feature, ())]
        if feature == "next" and self.may_loop(scope) and self.chance(40):
            return self.consuming(scope)
        if feature in EFFECTS and (not kinds or self.chance(70)):
            return self.filled(self.pick(*EFFECTS[feature]), scope).split("\n")
        kind = self.pick(*kinds)
        return self.using(kind, self.filled(self.pick(*CALLS[feature][kind]), scope), scope)

    def placed_host_statement(self, scope):
        """A host call where its order among other effects, or its being made at all, matters."""

        def before(writer):
            return lambda: [*writer(scope), *self.host_statement(scope)]

        def cleanup():
            last = self.host_statement(scope.plus(banned=EXITS))
            return ["try:", *indented(self.uncaught(scope)), "finally:", *indented(last)]

        return self.one(
            *[lambda: self.repeated(scope, self.host_statement)] * 3,
            before(self.host_statement),
            not self.derivative and before(self.printed),
            not self.derivative and before(self.raised),
            not self.derivative and cleanup,
        )
