"""Write arithmetic that rounds, overflows or is singular, in such a way that it can be compared.

A FINE value is a Python float that has had 64 bits all along. A COARSE one is an array or a Python
float that may have been through 32. Their names say so, which is how `compare` knows their widths.
Each is a sum of terms that are made of exact values and are not negative, so nothing cancels and
its relative error stays small. It reaches the rest of the program only through what rounding cannot
change, or through `EDGE`, a number that nothing is likely to be near. A BIG is an int of 63 bits at
most, and is exact.
"""

from generator.expressions import (
    BIG,
    COARSE,
    FINE,
    FLOAT,
    INDEX,
    INT,
    SCALAR,
    VECTOR,
    Expressions,
    Scope,
    indented,
    of,
)

# Terms, by the feature that allows them. `{0}` is an exact Python number, and `{1}` is in `noise`.
FINE_TERMS = {
    "inexact": [
        "0.1", "1 / 3", "abs({0}) * 0.1", "abs({0}) / 3", "{1}.item()", "float({1}) / 7",
        "({0} + 0.1) ** 2", "math.sqrt(abs({0}) + 0.1)", "math.exp({0} / 7)", "abs({0}) ** 0.3",
        "math.hypot({0}, 0.1)", "math.log1p({1}.item())", "(math.sin({0}) + 2)", "{0} % 0.7",
        "math.fsum([abs({0}), 0.1, 1e-9])", "round(abs({0}) / 7, 3)", "math.atan2(0.1, {0})",
    ],
    "extreme": [
        "abs({0}) * 1e300", "abs({0}) * 1e-300", "1e-300", "{1}.item() * 1e-200", "1e39",
        "math.sqrt(abs({0}) * 1e300)", "math.log(abs({0}) * 1e300 + 2)", "(2**24 + 1.0 + {0})",
        "abs({0}) * 1e-300 * 1e300", "math.ldexp(0.1, 900 + int({0}) % 9)",
    ],
    "special": [
        "(math.inf if {0} > 2 else 0.1)", "(math.nan if {0} == 1 else 0.1)", "abs({0}) * math.inf",
        "abs({0}) * 1e200 * 1e200", "1 / (abs({0}) * 1e200 * 1e200 + 3)", "math.tanh(float({1}))",
    ],
    "raise": [
        "math.sqrt({0} + 2)", "math.log({0} + 3) ** 2", "0.1 / abs({0} - 2)",
        "math.exp(100.0 * (abs({0}) // 1) ** 2)",
    ],
}  # fmt: skip
# Here `{0}` is an exact array.
COARSE_TERMS = {
    "inexact": [
        "0.1", "abs({0}) * 0.1", "{0} * {0} / 3", "{1}", "jnp.exp({0} / 7)", "(jnp.sin({0}) + 2)",
        "jnp.sqrt({0} * {0} + 0.1)", "(abs({0}) / 3).item()", "(self.noise * abs(x[:6])).sum()",
    ],
    "extreme": ["abs({0}) * 1e30", "abs({0}) * 1e-30", "abs({0}) * 1e-300", "(abs({0}) + 1e300)"],
    "special": ["jnp.sqrt({0})", "1 / abs({0})", "jnp.log({0}) ** 2", "abs({0}) * jnp.inf"],
}  # fmt: skip
# The kind of an exact argument, a function of it, and the test under which that has a derivative
SINGULAR = [
    (SCALAR, "jnp.log({0}) ** 2", "{0} > 0"),
    (SCALAR, "jnp.sqrt({0})", "{0} > 0"),
    (SCALAR, "1 / abs({0})", "{0} != 0"),
    (SCALAR, "{0} ** -0.5", "{0} > 0"),
    (SCALAR, "jnp.arccos({0} / 2)", "-2 < {0} < 2"),
    (VECTOR, "jnp.linalg.norm({0})", "({0} != 0).any()"),
    (VECTOR, "1 / jnp.sqrt({0} @ {0})", "{0} @ {0} > 0"),
    (FLOAT, "math.log({0}) ** 2", "{0} > 0"),
    (FLOAT, "{0} ** 0.5", "{0} >= 0"),
    (FLOAT, "0.1 / abs({0})", "{0} != 0"),
]


class Numerics(Expressions):
    def entry(self, scope):
        """An exact scalar that is sure to be an array, and is often zero."""
        entry = f"x[{self.index(scope)}]"
        return f"({entry} - {self.leaf(SCALAR, scope)})" if self.chance(40) else entry

    def number(self, scope):
        """An exact Python number, which an array usually decides."""
        return self.one(
            *[lambda: f"{self.entry(scope)}.item()"] * 2,
            not self.derivative and (lambda: f"float({self.leaf(SCALAR, scope)})"),
            lambda: f"({self.leaf(self.pick(FLOAT, INT), scope)} + 0)",
            lambda: f"int(ids[{self.index(scope)}])",
        )

    def term(self, kind, scope):
        if kind == COARSE and self.chance(20):
            return self.term(FINE, scope)
        table = FINE_TERMS if kind == FINE else COARSE_TERMS
        feature = self.pick("inexact", *(each for each in table if self.may(each, scope)))
        self.used.add(feature)
        exact = self.number(scope) if kind == FINE else self.entry(scope)
        return self.pick(*table[feature]).format(exact, f"self.noise[{self.index(scope)}]")

    def inexact_value(self, kind, scope):
        old, term = self.variable(kind, scope), self.term(kind, scope)
        forms = ["{1}", "{0} + {1}", "{0} + {1}", "0.99 * {0} + {1}", "({0} + {1}) / 1.01"]
        # Which of two near values is the greater would decide a COARSE's type and derivative.
        if kind == FINE:
            forms += ["max({0}, {1})", "min({1}, {0})", "math.sqrt({0} + 0.1)"]
        elif of(FINE, scope.places):
            forms += [f"{{0}} + {self.variable(FINE, scope)}"]
        if self.may("special", scope):
            forms += ["{0} if math.isfinite({0}) else {1}"]
        if self.may_loop(scope) and self.chance(15):
            clause, inner = self.clauses(scope)
            return f"sum(({self.term(kind, inner)} {clause}), {old})"
        return self.pick(*forms).format(old, term)

    def big_value(self, scope):
        """It grows only by addition, from 2**61 at most."""
        form = self.pick(
            "{0} + {1} * 2**40", "{0} - 2**31 - {1}", "{0} % 2**31 * 1000000007 + {1}",
            "{0} // 3 + {1}", "{1} << 45", "{0} ^ ({1} + 2**35)", "int({1} * 1e15) + 1", "-{0}",
            "3 ** ({1} % 5 + 30)", "math.isqrt(abs({0})) + 2**53 + {1}",
        )  # fmt: skip
        whole = f"int({self.number(scope)})" if self.chance(70) else self.leaf(INT, scope)
        return form.format(self.variable(BIG, scope), whole)

    def value(self, kind, scope):
        if kind == BIG:
            return self.big_value(scope)
        if kind in (FINE, COARSE):
            return self.inexact_value(kind, scope)
        return super().value(kind, scope)

    def wide_places(self, scope):
        return [place for place in scope.places if place[0] in (FINE, COARSE, BIG)]

    def test(self, scope, depth=2):
        if not (self.wide_places(scope) and self.chance(25)):
            return super().test(scope, depth)
        kind, place = self.pick(*self.wide_places(scope))
        if kind == BIG:
            return self.pick("{} > 2**40", "{} % 3 == 1", "{} & 1 == 0", "{} < 1e15").format(place)
        forms = ["{0} > EDGE", "{0} <= EDGE", "{0} < 3 * EDGE", "{1} + 1e-12 > 1"]
        if self.may("extreme", scope):
            forms += ["{0} > 1e20 * EDGE", "{1} * 1e-300 > 0"]
            forms += ["{0} < 1e-200 * EDGE", "{0} > 1e200 * EDGE"] * (kind == FINE)
        if self.may("special", scope):
            forms += ["math.isnan({0})", "{0} != {0}", "math.isinf({0})", "not {0} >= 0"]
        return self.pick(*forms).format(place, self.number(scope))

    # Statements

    def wide_update(self, scope):
        kind, place = self.pick(*self.wide_places(scope))
        if kind != BIG and self.chance(40):
            return [f"{place} += {self.term(kind, scope)}"]
        return [f"{place} = {self.value(kind, scope)}"]

    def made_whole(self, scope):
        """An exact int that is made of a wide value. From NaN that is an error."""
        kind, place = self.pick(*self.wide_places(scope))
        if kind == BIG:
            whole = self.pick("{} % 7", "({} >> 33) % 5", "{}.bit_length() % 5").format(place)
        else:
            whole = f"{self.pick('int', 'math.floor', 'math.ceil')}(min({place}, 5.0) + EDGE)"
        return self.using(INT, whole, scope)

    def singular(self, scope):
        """A function that is used only where it is finite, and may be worked out before that."""
        kind, function, guard = self.pick(*SINGULAR)
        total = self.recent(of(COARSE, scope.places) + of(FINE, scope.places) * (kind == FLOAT))
        at, y = self.name("d"), self.name("y")
        argument = self.entry(scope) if kind != FLOAT else self.number(scope)
        if kind == VECTOR:
            argument = self.pick("x * {}", "w[0] * {}", "jnp.maximum(x - 2 + {}, 0)").format(
                argument
            )
        use, test = function.format(at), guard.format(at)
        forms = [
            [f"if {test}:", f"    {total} += {use}"],
            [f"{total} += {use} if {test} else 0.1"],
        ]
        if kind != FLOAT:
            forms += [
                *[[f"{y} = {use}", f"if {test}:", f"    {total} += {y}"]] * 2,
                [f"{y} = {use}", f"if not {test}:", f"    {y} = 0.1", f"{total} += {y}"],
                [f"{total} += [0.1 * s * s, {use}][int({test})]"],
                [f"{total} += jnp.where({test}, {use}, 0.1)"],
            ]
            if scope.in_loop and "continue" not in scope.banned:
                forms += [[f"{y} = {use}", f"if not {test}:", "    continue", f"{total} += {y}"]]
        return [f"{at} = {argument}", *self.pick(*forms)]

    def singular_loop(self, scope):
        """The same in a loop, where the value may come from a list or from the last iteration."""
        if self.chance(60):
            target, items, inner = self.iteration(scope)
            return [f"for {target} in {items}:", *indented(self.singular(inner.plus(in_loop=True)))]
        _, function, guard = self.pick(*(each for each in SINGULAR if each[0] == SCALAR))
        total, i, y = self.recent(of(COARSE, scope.places)), self.name("i"), self.name("y")
        self.looping(scope)
        return self.pick(
            [
                f"{y} = [{function.format('z')} for z in x]",
                f"for {i} in range({self.pick(5, 6)}):",
                f"    if {guard.format(f'x[{i}]')}:",
                f"        {total} += {y}[{i}]",
            ],
            [
                f"{y} = {function.format('x[0]')}",
                f"for {i} in range(1, 6):",
                f"    if {guard.format(f'x[{i} - 1]')}:",
                f"        {total} += {y}",
                f"    {y} = {function.format(f'x[{i}]')}",
            ],
        )

    def gradient(self, scope):
        """A derivative that is taken inside the call, of a function that changes nothing."""
        name, total = self.name("energy"), self.name("coarse")
        inner = Scope(
            places=((COARSE, total),),
            leaves=tuple((INDEX, text) for text in of(INDEX, scope.leaves)),
            banned=frozenset({"raise", "nnx", "extreme", "special"}),
            trips=scope.trips,
        )
        self.derivative = True
        body = self.one(
            lambda: self.singular(inner),
            *[self.may_loop(inner) and (lambda: self.singular_loop(inner))] * 2,
        )
        self.derivative = False
        slope = self.pick("jax.grad({})(x)", "jax.grad({})(x)", "jax.jvp({}, (x,), (w[0],))[1]")
        return [
            f"def {name}(x):",
            *indented([f"{total} = 0.1 * x[0] ** 2", *body, f"return {total}"]),
            f"self.slope = {slope.format(name)}",
        ]
