"""Write expressions whose value is exact, so that rounding can never flip a test.

A `leaf` is about ten at most, and only leaves are multiplied. A `value` is one variable plus
something `small`, so variables grow by addition alone and stay far below 2**24. Numbers are whole,
floats too, except in a program with fractions. There a leaf is a multiple of a half, and a variable
is rounded down to make one, so that denominators are small powers of two and cannot grow.
"""

import dataclasses
import itertools

# Kinds of value. The first four are JAX arrays, and the next four are Python's own. In a program
# that mixes them, a scalar or an integer may also be a Python number.
SCALAR, VECTOR, MATRIX, INTEGER = "scalar", "vector", "matrix", "integer"
INT, FLOAT, BOOL, WORD = "int", "float", "bool", "word"
HOST = "host"  # a loop's own index, which no array decides
INDEX, LIST = "index", "list"  # an int that can index a vector; a list of scalars that may grow
FINE, COARSE, BIG = "fine", "coarse", "big"  # what `numerics` writes

EXITS = "break", "continue", "return"


@dataclasses.dataclass(frozen=True)
class Scope:
    """What the code at one point may use."""

    places: tuple = ()  # (kind, text) of what can be assigned
    leaves: tuple = ()  # (kind, text) of what is small and only read
    helpers: tuple = ()  # (kind, call template, features that it uses, trips)
    banned: frozenset = frozenset()  # features that cannot be used here
    result: object = None  # writes the operand of a `return`
    in_loop: bool = False
    trips: int = 1  # how often this point may run in one call

    def plus(self, places=(), leaves=(), banned=(), trips=1, **changes):
        return dataclasses.replace(
            self,
            places=(*self.places, *places),
            leaves=(*self.leaves, *leaves),
            banned=self.banned | set(banned),
            trips=self.trips * trips,
            **changes,
        )


def of(kind, entries):
    return [text for each, text in entries if each == kind]


def indented(lines):
    return [f"    {line}" for line in lines]


class Expressions:
    TRIPS = 40
    derivative = False  # whether the program runs under a JAX transformation

    def __init__(self, random, features):
        self.random, self.features = random, features
        self.used, self.most_trips = set(), 1
        self.numbers = itertools.count()

    # Choices. The first option is the simplest, which is where Hypothesis shrinks to.

    def pick(self, *options):
        return options[self.random.randrange(len(options))]

    def chance(self, percent):
        return self.random.randrange(100) >= 100 - percent

    def one(self, *options):
        """Run one of the writers, among which a false entry is one that does not apply."""
        return self.pick(*filter(None, options))()

    def name(self, stem):
        return f"{stem}{next(self.numbers)}"

    def may(self, feature, scope):
        return feature in self.features and feature not in scope.banned

    def may_loop(self, scope):
        return scope.trips * 6 <= self.TRIPS

    def looping(self, scope, trips=6, **changes):
        self.most_trips = max(self.most_trips, scope.trips * trips)
        return scope.plus(trips=trips, **changes)

    def recent(self, options):
        """Prefer the innermost, so that loops use their own variables."""
        return options[-1] if self.chance(50) else self.pick(*options)

    def kind(self, scope, *kinds):
        """One of these kinds, more likely one that some variable has."""
        return self.pick(*kinds, *(kind for kind, _ in scope.places if kind in kinds))

    def length(self):
        """That of every vector."""
        return "len(x)" if "shape" in self.features else "6"

    # Values

    def cut(self, text, modulus, kind=SCALAR):
        """A leaf made of something that may be large or finely divided."""
        whole = " // 1" if "fraction" in self.features and kind not in (INT, INTEGER) else ""
        return f"({text}{whole} % {modulus})"

    def index(self, scope):
        indices = of(INDEX, scope.leaves)
        if indices and not self.chance(15):
            form = self.pick(*["{}"] * 6, "{} - 1", "5 - {}", "({} + 1) % 6", "{} // 2", "-{}")
            return form.format(self.recent(indices))
        if self.chance(25):
            return f"{self.variable(self.pick(INT, INT, INTEGER), scope)} % 6"
        return self.pick("0", "1", "3", "-1")

    def variable(self, kind, scope):
        """Something that was assigned, which may be large. Failing that, a leaf."""
        options = of(kind, scope.places)
        if kind == SCALAR and self.chance(30):
            options = [f"{v}[{self.index(scope)}]" for v in of(VECTOR, scope.places)] or options
        if kind == VECTOR and self.chance(30):
            options = [f"{m}[{self.index(scope)}]" for m in of(MATRIX, scope.places)] or options
        if kind == INT and self.chance(20):
            options = [f"len({items})" for items in of(LIST, scope.places)] or options
        return self.pick(*options) if options else self.given(kind, scope)

    def given(self, kind, scope):
        named = of(kind, scope.leaves) + (of(INDEX, scope.leaves) if kind == INT else [])
        if named and self.chance(50):
            return self.recent(named)
        forms = {
            SCALAR: ["s", "x[{}]", "x[{}]", "x[{}]", "w[{}, {}]", "self.gain"],
            VECTOR: ["x", "x", "w[{}]", "w[:, {}]", "x[::-1]"],
            MATRIX: ["w", "w.T"],
            INTEGER: ["ids[{}]", "ids[{}]", "jnp.argmax(x)", "(x > s).sum()"],
            INT: ["1", "2", "3", "-1", "n", "n", "self.size", "STEP"],
            FLOAT: ["1.0", "2.0", "-3.0", "rate", "rate"],
        }
        if "fraction" in self.features:
            forms[FLOAT] += ["0.5", "-1.5", "2.5"]
        forms |= {FINE: ["0.1"], COARSE: ["0.1", "0.0", "s * s"], BIG: ["2**31", "0"]}
        if kind in (BOOL, WORD):
            return self.pick("False", "True") if kind == BOOL else "'flat'"
        form = self.pick(*forms[kind])
        return form.format(*(self.index(scope) for _ in range(form.count("{}"))))

    def leaf(self, kind, scope):
        if of(kind, scope.places) and self.chance(20):
            return self.cut(self.variable(kind, scope), self.pick(3, 5), kind)
        return self.given(kind, scope)

    def narrower(self, kind):
        """A kind that leaves `kind` as it is in arithmetic."""
        return self.pick(
            *{
                SCALAR: [INT, FLOAT, SCALAR, SCALAR, INTEGER],
                VECTOR: [INT, SCALAR, VECTOR],
                MATRIX: [INT, SCALAR, VECTOR],
                INTEGER: [INT, INTEGER],
                INT: [INT],
                FLOAT: [INT, FLOAT],
            }[kind]
        )

    def small(self, kind, scope, depth=2):
        if not depth or not self.chance(30 * depth):
            return self.leaf(kind, scope)

        def leaf(kind=kind):
            return self.leaf(kind, scope)

        def part():
            return self.small(kind, scope, depth - 1)

        def arithmetic():
            operands = [leaf(), leaf(self.narrower(kind))][:: self.pick(1, -1)]
            return "({} {} {})".format(operands[0], self.pick("*", "+", "-"), operands[1])

        helpers = [h for h in scope.helpers if h[0] == kind and self.can_call(h, scope)]
        single = kind not in (VECTOR, MATRIX)
        return self.one(
            arithmetic,
            arithmetic,
            lambda: self.converted(kind, scope),
            self.may("fraction", scope)
            and kind not in (INT, INTEGER)
            and (lambda: f"({leaf()} {self.pick('/ 4', '* 0.25', '% 1.5', '// 0.5', '/ -2')})"),
            *[self.may("numpy", scope) and (lambda: self.from_numpy(kind, scope))] * 3,
            *[self.may("nnx", scope) and (lambda: self.from_nnx(kind, scope))] * 2,
            self.may("equinox", scope) and kind == SCALAR and (lambda: f"self.cell({leaf()})"),
            self.may("choice", scope)
            and (lambda: f"({part()} if {self.test(scope, depth - 1)} else {part()})"),
            self.may("builtin", scope) and (lambda: f"abs({part()})"),
            self.may("builtin", scope)
            and single
            and (lambda: f"{self.pick('min', 'max')}({part()}, {leaf()})"),
            self.may("builtin", scope)
            and single
            and (lambda: f"({leaf()} {self.pick('or', 'and')} {part()})"),
            self.may("lambda", scope) and (lambda: self.applied(kind, scope)),
            self.may("comprehension", scope)
            and self.may_loop(scope)
            and (lambda: self.reduced(kind, scope)),
            *[helpers and (lambda: self.call(self.pick(*helpers), scope))] * 3,
        )

    def converted(self, kind, scope):
        def leaf(kind):
            return self.leaf(kind, scope)

        def host():
            """An int that depends on no array, so that Python's own arithmetic applies."""
            return self.recent(["n", "STEP", *of(HOST, scope.leaves)])

        fails = self.may("raise", scope)
        options = {
            SCALAR: [
                lambda: f"{leaf(VECTOR)}.{self.pick('sum', 'max')}()",
                lambda: f"(x @ {leaf(VECTOR)})",
                lambda: f"[s, x[1], x[4]][{leaf(INT)} % 3]",
                lambda: "x[{0} : {0} + 2].sum()".format(host()),
                lambda: f"(s * TABLE[{self.index(scope)}])",
                lambda: f"jnp.where({leaf(SCALAR)} > 0, s, {leaf(SCALAR)})",
                lambda: f"(4 * {leaf(SCALAR)} / s if s != 0 else s)",
                lambda: f"x[: {host()}].sum()",
            ],
            VECTOR: [
                lambda: f"jnp.roll(x, {leaf(INT)})",
                lambda: f"jnp.maximum({leaf(VECTOR)}, {leaf(SCALAR)})",
                lambda: f"(w @ {leaf(VECTOR)})",
                lambda: f"jax.tree.map(lambda z: z + {leaf(INT)}, [x])[0]",
            ],
            MATRIX: [lambda: f"jnp.outer(x, {leaf(VECTOR)})"],
            INTEGER: [
                lambda: f"({leaf(INTEGER)} // 2)",
                lambda: f"({leaf(VECTOR)} > 0).sum()",
                lambda: f"((jnp.uint8(253) + {leaf(INT)} % 5) % 7).astype('int32')",
            ],
            INT: [
                lambda: (
                    f"({leaf(INT)} {self.pick('// 2', '// -2', '% -3', '& 3', '>> 1', '** 2')})"
                ),
                lambda: f"int({leaf(self.pick(FLOAT, SCALAR, INTEGER))})",
                lambda: f"int({self.test(scope, 0)})",
                lambda: f"(3, 1, 4, 1, 5, 2, 0)[{self.index(scope)}]",
                lambda: f"divmod({leaf(INT)}, 3)[{self.pick(0, 1)}]",
                lambda: f"round({leaf(FLOAT)})",
                lambda: self.pick("(7 ** ({} + 20) % 5)", "len(str({} * 4))", "min({}, 3)").format(
                    host()
                ),
                lambda: f"(x.astype('float16') * {leaf(self.pick(INT, FLOAT))}).dtype.itemsize",
                lambda: f"int(isinstance({leaf(self.pick(INT, FLOAT))}, int))",
                fails and (lambda: f"[1, 2, 0, 3, 1][{leaf(INT)}]"),
                fails and (lambda: f"(6 // ({leaf(INT)} - 4))"),
            ],
            FLOAT: [
                # Plain JAX refuses `float` of what it is differentiating.
                lambda: f"float({leaf(self.pick(INT, INTEGER if self.derivative else SCALAR))})",
                lambda: f"x[{self.index(scope)}].item()",
                lambda: f"({leaf(INT)} / 2 * 2)",
                lambda: f"({leaf(FLOAT)} // 2)",
                lambda: f"(2 ** -({host()} % 3) * 4.0)",
                lambda: f"math.fabs({leaf(INT)})",
                lambda: f"self.rates[{leaf(INT)} % 5]",
            ],
        }
        return self.one(*options[kind])

    def from_numpy(self, kind, scope):
        """`data` is a NumPy vector, of a dtype that may change between calls.

        No form leaves a NumPy value, because one that the device works out comes back as JAX's.
        """
        forms = {
            SCALAR: ["(x[{at}] * data[1])", "(data[{at}] - s)", "(x @ data)", "(s + data.max())"],
            VECTOR: ["({leaf} + data)", "(data * x)", "(w @ data)", "(x * np.abs(data[::-1]))"],
            MATRIX: ["({leaf} - data)", "(np.outer(data, data) + w)"],
            INTEGER: ["(ids[{at}] + np.argmax(data))", "(x > data).sum()"],
            INT: ["int(data[{at}])", "int((data > 0).sum())", "len(data)", "int(np.argmin(data))"],
            FLOAT: ["float(data[{at}])", "float(np.sum(data))", "({leaf} * data[{at}].item())"],
        }
        return self.pick(*forms[kind]).format(leaf=self.leaf(kind, scope), at=self.index(scope))

    def from_nnx(self, kind, scope):
        """A call that changes a variable or a random stream as it goes."""
        if kind == SCALAR:
            layer = self.pick("head", "head", "layers[1]", "layers[n % 6]")
            return f"self.net.{layer}({self.leaf(kind, scope)})"
        if kind == INTEGER:
            return "(jax.random.key_data(self.net.rngs())[0] % 5).astype('int32')"
        return (
            f"({self.leaf(kind, scope)} * {'2' if kind in (INT, FLOAT) else 'self.net.head.gain'})"
        )

    def applied(self, kind, scope):
        name = self.name("z")
        body = self.small(kind, scope.plus(leaves=[(kind, name)]))
        return f"(lambda {name}: {body})({self.leaf(kind, scope)})"

    def can_call(self, helper, scope):
        return not helper[2] & scope.banned and helper[3] * scope.trips <= self.TRIPS

    def call(self, helper, scope):
        kind, template, uses, trips = helper
        self.used |= uses
        self.looping(scope, trips)
        return template.format(self.leaf(kind, scope))

    def test(self, scope, depth=2):
        def part():
            return self.test(scope, depth - 1)

        def compared(*kinds):
            kind = self.kind(scope, *kinds)
            left = self.variable(kind, scope) if self.chance(50) else self.given(kind, scope)
            right = self.leaf(self.narrower(kind), scope)
            return f"{left} {self.pick('>', '<', '>=', '<=', '==', '!=')} {right}"

        def quantified():
            clause, inner = self.clauses(scope)
            return f"{self.pick('any', 'all')}({self.test(inner, 0)} {clause})"

        if depth and self.chance(15 * depth):
            return self.one(
                lambda: f"not {part()}",
                lambda: f"({part()} and {part()})",
                lambda: f"({part()} or {part()})",
                lambda: (
                    f"-2 < {self.small(self.pick(SCALAR, INT), scope)} <= {self.leaf(INT, scope)}"
                ),
                self.may("comprehension", scope) and self.may_loop(scope) and quantified,
            )
        flags, words, lists = (of(kind, scope.places) for kind in (BOOL, WORD, LIST))
        return self.one(
            *[lambda: compared(SCALAR)] * 4,
            *[lambda: compared(INT, INT, FLOAT, INTEGER)] * 2,
            lambda: f"{self.variable(INT, scope)} % {self.pick(2, 3)} == {self.pick(0, 1)}",
            lambda: self.one(
                lambda: f"({self.variable(VECTOR, scope)} > 1).{self.pick('any', 'all')}()",
                lambda: f"{self.variable(INT, scope)} {self.pick('in', 'not in')} (1, 2, 5)",
                lambda: f"bool({self.variable(self.pick(INT, SCALAR), scope)})",
                lambda: self.pick("self.mode == 'train'", "other is self.part"),
            ),
            *[self.may("numpy", scope) and (lambda: f"data[{self.index(scope)}] > 0")] * 2,
            flags and (lambda: self.pick(*flags)),
            flags and (lambda: self.pick(*flags) + self.pick("", " is True", " == False")),
            words and (lambda: self.pick(*words) + self.pick(" == 'up'", " != 'down'", " in 'up'")),
            lists and (lambda: self.pick("bool({})", "len({}) > 2").format(self.pick(*lists))),
        )

    # Iteration

    def iteration(self, scope):
        """The target and iterable of a `for` that makes one trip at least, and its body's scope."""
        i, e = self.name("i"), self.name("e")
        index, scalar = [(INDEX, i), (HOST, i)], [(SCALAR, e)]
        numpy = [(e, "data", [(SCALAR, f"({e} + s)")]), (e, "data.tolist()", [(INT, f"int({e})")])]
        target, items, leaves = self.pick(
            *[(i, "range(6)", index)] * 4,
            (i, self.pick("range(2)", "range(1, 6)", "range(5, -1, -1)", "range(0, 6, 2)"), index),
            (i, self.pick("range(len(x))", "reversed(range(5))", "[0, 2, 1, 5, 4]"), index),
            (i, self.pick("range(3, 12)", "range(-4, 9, 2)"), [(INT, i), (INDEX, f"({i} % 6)")]),
            (e, "x", scalar),
            *numpy * self.may("numpy", scope),
            *[(i, "range(x.shape[0])", index)] * 3 * self.may("shape", scope),
            (e, self.leaf(VECTOR, scope), scalar),
            (f"{i}, {e}", "enumerate(x)", index + scalar),
            (f"{e}, {i}", "zip(x, range(5))", index + scalar),
            (f"{e}, {e}b", "zip(x, x[1:])", [*scalar, (SCALAR, f"{e}b")]),
            self.pick(
                (e, "w", [(VECTOR, e)]),
                (e, "ids", [(INTEGER, e)]),
                (e, "self.rates", [(FLOAT, e)]),
                (e, "[s, x[0], self.gain, -s, x[2]]", scalar),
                (e, "evens(x)", scalar),
            ),
            self.pick(
                (i, "iter(range(6))", index),
                (i, "sorted({4, 1, 0, 3, 5})", index),
                (f"{e}, {i}", "dict(zip('abcde', range(5))).items()", index),
                (f"{i}, {e}", "enumerate(reversed(x[1:]), 1)", index + scalar),
                (f"{i}, {i}b", "itertools.product(range(3), (1, 4))", [*index, (INDEX, f"{i}b")]),
                (e, "map(abs, x)", scalar),
                (e, "(z + 1 for z in x)", scalar),
                (e, "[z - s for z in x]", scalar),
            ),
        )
        return target, items, self.looping(scope, leaves=leaves)

    def clauses(self, scope, filtered=True):
        target, items, inner = self.iteration(scope)
        test = f" if {self.test(inner, 0)}" if filtered and self.chance(30) else ""
        return f"for {target} in {items}{test}", inner

    def reduced(self, kind, scope):
        if kind == VECTOR and self.chance(60):
            i = self.name("i")
            item = self.small(SCALAR, self.looping(scope, leaves=[(INDEX, i)]), 1)
            return f"jnp.{self.pick('stack', 'array')}([{item} for {i} in range({self.length()})])"
        if kind not in (VECTOR, MATRIX) and self.chance(15):
            clause, inner = self.clauses(scope)
            return f"next(({self.leaf(kind, inner)} {clause}), {self.leaf(kind, scope)})"
        adds = kind in (VECTOR, MATRIX) or self.chance(65)
        clause, inner = self.clauses(scope, filtered=adds)
        items = f"{self.small(kind, inner, 1)} {clause}"
        items = self.pick("({})", "[{}]").format(items)
        if adds:
            return f"sum({items}, {self.given(kind, scope)})"
        return f"{self.pick('max', 'min')}({items})"

    def value(self, kind, scope):
        if kind == WORD:
            return self.pick("'up'", "'down'", "'flat'")
        if kind == BOOL:
            return self.pick("True", "False", f"bool({self.test(scope, 1)})")
        if kind in (SCALAR, INTEGER) and self.may("mixed", scope) and self.chance(25):
            return self.value(INT if kind == INTEGER or self.chance(20) else FLOAT, scope)

        def old():
            return self.variable(kind, scope)

        def small():
            return self.small(kind, scope)

        return self.one(
            small,
            old,
            lambda: f"{old()} + {small()}",
            lambda: f"{small()} - {old()}",
            kind in (SCALAR, VECTOR) and (lambda: f"jnp.maximum({old()}, {small()})"),
            self.may("choice", scope) and (lambda: f"{old()} if {self.test(scope)} else {small()}"),
        )
