"""Write statements. Each writer returns lines, and a block is a writer's lines indented."""

from generator.exceptions import Exceptions
from generator.expressions import (
    BOOL,
    COARSE,
    EXITS,
    FLOAT,
    HOST,
    INDEX,
    INT,
    INTEGER,
    LIST,
    MATRIX,
    SCALAR,
    VECTOR,
    WORD,
    indented,
    of,
)
from generator.hosts import Hosts
from generator.numerics import Numerics

# Two of the caller's containers that are alike, and the kind and the key of an item of both
PAIRS = [
    (("self.stats", "self.spare"), INT, "'hits'"),
    (("self.stats", "self.spare"), SCALAR, "'sum'"),
    (("self.rates", "self.steps"), FLOAT, "1"),
]


class Statements(Hosts, Numerics, Exceptions):
    budget = 0  # how many more statements may hold others

    def block(self, scope, most=2):
        count = 1 + self.random.randrange(most)
        return indented([line for _ in range(count) for line in self.statement(scope)])

    def statement(self, scope):
        def offer(writer, feature=None, weight=1, applies=True):
            usable = applies and (feature is None or self.may(feature, scope))
            return [lambda: writer(scope)] * weight if usable else []

        loops, lists = self.may_loop(scope), of(LIST, scope.places)
        helpers = [helper for helper in scope.helpers if self.can_call(helper, scope)]
        wide, coarse = self.wide_places(scope), of(COARSE, scope.places)
        hosts = self.host_features(scope)
        if self.budget > 0 and self.chance(75 if scope.trips == 1 or self.budget > 2 else 50):
            self.budget -= 1
            return self.one(
                *offer(self.branch, weight=4),
                *offer(self.for_loop, weight=6, applies=loops),
                *offer(self.elementwise, "elementwise", 4, loops),
                *offer(self.ragged_for, "bound", 3, loops),
                *offer(self.while_loop, "while", 4, loops),
                *offer(self.over_parts, "alias", 2, loops),
                *offer(self.over_list, "append", 2, scope.trips == 1 and lists),
                *offer(self.history, "history", 2, loops),
                *offer(self.search, "none", 2, loops),
                *offer(self.protected, "try", 3),
                *offer(self.caught, "catch", 10),
                *offer(self.uncaught, "raise", 4),
                *offer(self.placed_host_statement, weight=6, applies=hosts),
                *offer(self.picked, "pick", 4),
                *offer(self.singular_loop, "singular", 8, loops and coarse),
                *offer(self.gradient, "singular", 6, not self.derivative and scope.trips == 1),
                *offer(lambda at: self.repeated(at, self.wide_update), weight=8, applies=wide),
                *offer(self.matched, "match", 2),
                *offer(self.temporary, "temporary", 3),
                *offer(self.aliased, "alias", 2),
                *offer(self.record, "record", 3),
                *offer(self.stepped, "equinox", 10),
                *offer(self.over_layers, "nnx", 3, loops),
                *offer(self.host_driven, "fold", 8, scope.trips * 8 <= self.TRIPS),
                *offer(self.growing, "shape", 2, loops),
                *offer(self.table, "table", 3),
                *offer(self.by_name, "table", 2, loops),
                *offer(self.keyed, "key", 2),
                *offer(self.last_index, "temporary", 2, loops),
                *offer(self.late_binding, "lambda", 1, loops),
                *offer(self.recursion, "closure", 1, loops),
                *offer(self.leave, weight=6, applies=scope.in_loop and self.exits(scope)),
            )
        return self.one(
            *offer(self.assignment, weight=3),
            *offer(self.update, weight=4),
            *offer(self.wide_update, weight=3, applies=wide),
            *offer(self.made_whole, applies=wide),
            *offer(self.singular, "singular", 3, coarse),
            *offer(self.swap, "unpack", 2),
            *offer(self.append, "append", 4, lists),
            *offer(self.printed, "print", 2),
            *offer(self.host_statement, weight=5, applies=hosts),
            *offer(self.raised, "raise", 1),
            *offer(self.leave, weight=2, applies=self.exits(scope)),
            *offer(lambda _: [self.call(self.pick(*helpers), scope)], weight=3, applies=helpers),
        )

    # Simple statements

    def place(self, scope):
        return self.recent([place for place in scope.places if place[0] != LIST])

    def assignment(self, scope):
        kind, place = self.place(scope)
        return [f"{place} = {self.value(kind, scope)}"]

    def update(self, scope):
        kind, place = self.place(scope)
        if kind == WORD or (kind, place) in self.wide_places(scope):
            return [f"{place} = {self.value(kind, scope)}"]
        if kind == BOOL:
            return [f"{place} = not {place}"]
        if kind in (VECTOR, MATRIX) and self.chance(70):
            return [self.written(kind, place, scope)]
        return [f"{place} {self.pick('+=', '+=', '-=')} {self.small(kind, scope)}"]

    def written(self, kind, place, scope):
        at, item = self.index(scope), SCALAR
        if self.chance(10):
            at = self.pick("{0} + 1", "{0} : {0} + 2").format(
                self.recent(["n", *of(HOST, scope.leaves)])
            )
        elif kind == MATRIX:
            at, item = self.pick((f"{at}, {self.index(scope)}", SCALAR), (at, VECTOR))
        if self.chance(50):
            return f"{place} = {place}.at[{at}].set({self.value(item, scope)})"
        method = self.pick("add", "add", "max", "min")
        return f"{place} = {place}.at[{at}].{method}({self.small(item, scope)})"

    def swap(self, scope):
        kind, first = self.place(scope)
        second = self.pick(*of(kind, scope.places))
        if self.chance(25):
            return [f"{first} = {second} = {self.value(kind, scope)}"]
        return [f"{first}, {second} = {second}, {self.value(kind, scope)}"]

    def append(self, scope):
        self.used.add("append")
        items = self.pick(*of(LIST, scope.places))
        form = self.pick(*["{}.append({})"] * 3, "{}.extend([s, {}])", "[{}][0] += [{}]")
        return [form.format(items, self.value(SCALAR, scope))]

    def printed(self, scope):
        kind = self.kind(scope, INT, SCALAR, FLOAT, VECTOR, INTEGER)
        value = self.variable(kind, scope)
        if kind == SCALAR and self.chance(50):
            return [f'print(f"at {{{value}:.1f}}")']
        return [
            self.pick("print({})", "print('is', {}, end=';')", 'print(f"<{{{}}}>")').format(value)
        ]

    def raised(self, scope):
        self.used.add("raise")
        rare = f"{self.variable(self.kind(scope, SCALAR, INT), scope)} == {self.pick(2, 4, -2)}"
        count = self.variable(INT, scope)
        return self.pick(
            [f"if {rare}:", f"    raise ValueError({self.name('')})"],
            [f"if {rare}:", f'    raise ValueError(f"got {{{count}}}")'],
            [f"assert not {rare}, 'no'"],
        )

    def exits(self, scope):
        return [e for e in EXITS if self.may(e, scope) and (scope.in_loop or e == "return")]

    def leave(self, scope):
        word = self.pick(*self.exits(scope))
        before = self.update(scope) if self.chance(40) else []
        last = f"return {scope.result(scope)}" if word == "return" else word
        return [f"if {self.test(scope)}:", *indented([*before, last])]

    # Branches

    def branch(self, scope):
        lines = [f"if {self.test(scope)}:", *self.block(scope)]
        if self.chance(20):
            lines += [f"elif {self.test(scope)}:", *self.block(scope, 1)]
        return lines + (["else:", *self.block(scope)] if self.chance(45) else [])

    def matched(self, scope):
        subject = self.variable(self.pick(INT, INTEGER), scope)
        second = self.pick("1 | 2", f"1 if {self.test(scope, 0)}")
        subject, patterns, inner = f"{subject} % 4", ("0", second, "_"), scope
        if self.chance(40):
            name = self.name("m")
            subject = f"({self.variable(INT, scope)} % 3, bool({self.test(scope, 0)}))"
            patterns = "(0, True)", f"({name}, False){self.pick('', f' if {name} > 0')}", "(1, _)"
            inner = scope.plus(leaves=[(INT, name)])
        scopes = scope, inner, scope
        cases = [[f"case {case}:", *self.block(at, 1)] for case, at in zip(patterns, scopes)]
        return [f"match {subject}:", *indented(sum(cases[: self.pick(2, 3)], []))]

    def protected(self, scope):
        calm, host = scope.plus(banned=EXITS), self.recent(["n", "STEP", *of(HOST, scope.leaves)])
        risky = self.pick("6 // ({} - 2)", "(4, 1, 2)[{}]", "{{0: 2, 5: 1}}[{}]").format(host)
        return self.one(
            lambda: [
                "try:",
                *indented(self.using(INT, risky, scope)),
                "except (ArithmeticError, LookupError):",
                *self.block(scope, 1),
            ],
            lambda: ["try:", *self.block(scope), "finally:", *self.block(calm, 1)],
            self.may("raise", scope)
            and (
                lambda: [
                    "try:",
                    *self.block(scope),
                    *indented(self.raised(scope)),
                    "finally:",
                    *indented(self.printed(scope)),
                ]
            ),
            lambda: ["with Counting(other):", *self.block(scope)],
            lambda: [
                "try:",
                *self.block(calm, 1),
                f"    if {host} > 2:",
                "        raise KeyError(n)",
                *self.block(scope, 1),
                "except KeyError:",
                *self.block(scope, 1),
                *(["else:", *self.block(scope, 1)] if self.chance(30) else []),
            ],
        )

    # New names

    def continued(self, scope):
        return [line for _ in range(self.pick(1, 2)) for line in self.statement(scope)]

    def temporary(self, scope):
        kind, name = self.kind(scope, SCALAR, INT), self.name("t")
        start = self.one(
            lambda: [f"{name} = {self.value(kind, scope)}"],
            lambda: [
                f"if {self.test(scope)}:",
                f"    {name} = {self.value(kind, scope)}",
                "else:",
                f"    {name} = {self.value(kind, scope)}",
            ],
            lambda: [f"if ({name} := {self.small(kind, scope)}) > 0:", *self.block(scope, 1)],
            lambda: (
                self.left_by_loop(kind, name, scope)
                if self.may_loop(scope)
                else [f"{name} = {self.leaf(kind, scope)}"]
            ),
        )
        rest = self.continued(scope.plus(places=[(kind, name)]))
        return [*start, *rest, *self.using(kind, name, scope)]

    def left_by_loop(self, kind, name, scope):
        target, items, inner = self.iteration(scope)
        first = f"    {name} = {self.value(kind, inner)}"
        return [f"for {target} in {items}:", first, *self.block(inner.plus(in_loop=True), 1)]

    def using(self, kind, text, scope):
        """Make a value count, by assigning it to something that outlives it."""
        spare = {SCALAR: "self.total", INT: "self.count", VECTOR: "self.vec"}[kind]
        return [f"{self.pick(*of(kind, scope.places) or [spare])} = {text}"]

    def aliased(self, scope):
        name = self.name("o")
        if self.chance(25):
            chosen = f"{name} = self.part if {self.test(scope)} else other"
            return [chosen, *self.using(SCALAR, f"{name}.total", scope)]
        if self.chance(25):
            made = f"{name} = Part({self.value(SCALAR, scope)})"
        else:
            made = f"{name} = {self.pick('self.part', 'other', 'self', 'self.parts[1]')}"
        inner = scope.plus(places=[(INT, f"{name}.count"), (SCALAR, f"{name}.total")])
        return [made, *self.continued(inner), *self.using(SCALAR, f"{name}.total", scope)]

    def either(self, pair, scope):
        form = self.pick("({} if {test} else {})", "[{}, {}][int({test})]")
        return form.format(*pair, test=self.test(scope, 1))

    def picked(self, scope):
        name, (pair, kind, key) = self.name("p"), self.pick(*PAIRS)
        lines = [f"{name} = {self.either(pair, scope)}"]
        if kind != FLOAT and self.chance(30):  # The items of `rates` must stay small.
            lines += [f"{name}[{key}] += {self.small(kind, scope)}"]
        return lines + self.one(
            lambda: [f"self.chosen = {name}"],
            lambda: [f"self.chosen = [{name}, {name}[{key}]]"],
            lambda: self.using(INT, f"int({name} is self.stats or {name} is self.steps)", scope),
        )

    def repeated(self, scope, step):
        """The lines of `step(scope)`, perhaps in a loop and perhaps under a test."""
        header = []
        if self.may_loop(scope) and self.chance(70):
            target, items, scope = self.iteration(scope)
            header, scope = [f"for {target} in {items}:"], scope.plus(in_loop=True)
        lines = step(scope)
        if self.chance(50):
            lines = [f"if {self.test(scope)}:", *indented(lines)]
        if self.chance(40):
            lines = self.pick(lambda a, b: a + b, lambda a, b: b + a)(lines, self.statement(scope))
        return header + indented(lines) if header else lines

    def record(self, scope):
        """A variable that is bound to one new tuple, dict or object after another."""
        name, fields = self.name("r"), ("{}.total", "{}.count")
        make, total, count = self.pick(
            ("({}, {})", "{}[0]", "{}[1]"),
            ("[{}, {}]", "{}[0]", "{}[1]"),
            ("dict(a={}, b={})", "{}['a']", "{}['b']"),
            ("types.SimpleNamespace(total={}, count={})", *fields),
            *[(cls + "({}, {})", *fields) for cls in ("Pair", "Part", "Frozen", "Node")],
        )
        remake = make
        if make.startswith(("Pair", "Frozen", "Node")) and self.chance(50):
            call = f"{name}._replace(" if "Pair" in make else f"dataclasses.replace({name}, "
            remake = call + "total={}, count={})"
        total, count = total.format(name), count.format(name)

        def step(at):
            new = f"{total} + {self.small(SCALAR, at)}", f"{count} + {self.small(INT, at)}"
            return [f"{name} = {remake.format(*new)}"]

        inner = scope.plus(leaves=[(SCALAR, self.cut(total, 5)), (INT, f"({count} % 3)")])
        lines = [f"{name} = {make.format('s', 'n')}", *self.repeated(inner, step)]
        lines += [f"self.kept = {name}"] if self.chance(25) else []
        return lines + self.using(SCALAR, total, scope) + self.using(INT, count, scope)

    def stepped(self, scope):
        """An Equinox module or `State`, which is replaced where others are changed."""

        def step(at):
            total = f"self.cell.total + {self.small(SCALAR, at)}"
            count = f"self.cell.count + {self.small(INT, at)}"
            return self.pick(
                [f"self.cell = eqx.tree_at(lambda cell: cell.total, self.cell, {total})"],
                [f"self.cell = dataclasses.replace(self.cell, total={total}, count={count})"],
                ["self.cell = eqx.apply_updates(self.cell, Cell(s, None, None, self.cell.sign))"],
                [f"self.state = self.tally({self.leaf(SCALAR, at)}, self.state)"],
            )

        inner = scope.plus(leaves=[(SCALAR, self.cut("self.cell.total", 5))])
        result = self.pick("self.cell.total", "self.state.get(self.tally.index)")
        return self.repeated(inner, step) + self.using(SCALAR, result, scope)

    def table(self, scope):
        """A Python list or dict that is read and written by a computed index."""
        name, kind = self.name("d"), self.pick(SCALAR, INT)
        start = self.pick("[{}] * 3", "{{z: {} for z in range(3)}}").format(self.leaf(kind, scope))

        def step(at):
            first, second = (f"{name}[int({self.index(at)}) % 3]" for _ in range(2))
            return self.pick(
                [f"{first} += {self.small(kind, at)}"],
                [f"{first}, {second} = {second} + {self.leaf(kind, at)}, {first}"],
            )

        result = f"{name}[0] % 7 + 2 * ({name}[1] % 7) - {name}[2]"
        return [f"{name} = {start}", *self.repeated(scope, step), *self.using(kind, result, scope)]

    def by_name(self, scope):
        """Host state that a loop's index picks: a set, keys made of text, attributes by name."""
        name, i = self.name("d"), self.name("i")
        inner = self.looping(scope, leaves=[(INDEX, i), (HOST, i)], banned=EXITS)
        item, key = self.small(SCALAR, inner), f'f"k{{{i} % 3}}"'
        start, step, result = self.pick(
            ("{}", f"{name}[{key}] = {name}.get({key}, s) + {item}", f"{name}['k1']"),
            (
                "types.SimpleNamespace()" if self.chance(50) else "Counting(s)",
                f"setattr({name}, {key}, getattr({name}, {key}, s) + {item})",
                f"{name}.k2",
            ),
            ("set()", f"{name}.add({i} // 2)", f"s * len({name})"),
            ("collections.deque([s], 3)", f"{name}.append({name}[0] + {item})", f"{name}[1]"),
            ("''", f"{name} += str({i})", f"s * {name}.index('3')"),
        )
        loop = [f"for {i} in range(6):", f"    {step}", *self.block(inner, 1)]
        return [f"{name} = {start}", *loop, *self.using(SCALAR, result, scope)]

    def keyed(self, scope):
        """A stream of random keys, which must be split exactly as often as Python splits it."""
        name = self.name("key")
        split = self.pick("jax.random.split({})[0]", "jax.random.fold_in({}, 1)").format(name)
        lines = [
            f"{name} = jax.random.key(7)",
            *self.repeated(scope, lambda _: [f"{name} = {split}"]),
        ]
        return lines + self.using(INT, f"int(jax.random.key_data({name})[0] % 97)", scope)

    def late_binding(self, scope):
        name, i = self.name("fs"), self.name("i")
        head = self.pick("lambda z", f"lambda z, {i}={i}")
        body = self.small(SCALAR, scope.plus(leaves=[(INDEX, i), (SCALAR, "z")]), 1)
        lines = [
            f"{name} = []",
            f"for {i} in range(5):",
            f"    {name}.append({head}: {body} + {i})",
        ]
        return lines + self.using(SCALAR, f"{name}[1](s) + {name}[-1](s)", scope)

    def recursion(self, scope):
        name, i = self.name("walk"), self.name("i")
        inner = self.looping(scope, leaves=[(INDEX, i)])
        stop = f"{i} <= 0" + self.pick("", f" or {self.test(inner, 0)}")
        return [
            f"def {name}({i}):",
            f"    if {stop}:",
            f"        return {self.leaf(SCALAR, inner)}",
            f"    return {name}({i} - 2) + {self.small(SCALAR, inner, 1)}",
            *self.using(SCALAR, f"{name}({self.pick('4', 'n % 6')})", scope),
        ]

    # Loops

    def last_index(self, scope):
        i = self.name("i")
        inner = self.looping(scope, leaves=[(INDEX, i)])
        stop = [f"    if {self.test(inner)}:", "        break"]
        return [
            f"for {i} in range(6):",
            *self.block(inner.plus(in_loop=True), 1),
            *stop,
            *self.using(INT, i, scope),
        ]

    def loop(self, header, scope, inner, first=()):
        lines = [header, *indented(first), *self.block(inner.plus(in_loop=True), 3)]
        if self.may("break", scope) and self.chance(25):
            lines += ["else:", *self.block(scope, 1)]
        return lines

    def for_loop(self, scope):
        target, items, inner = self.iteration(scope)
        if self.may("marker", scope) and self.chance(50):
            items = f"autojit.unroll({items})"
        return self.loop(f"for {target} in {items}:", scope, inner)

    def ragged_for(self, scope):
        """A loop whose length is a Python number, an outer index or an array, and may be zero."""
        i = self.name("i")
        bound = self.pick("n", "n", "self.size", *of(INDEX, scope.leaves) * 3, None, None)
        banned = [] if bound else ["append", "history"]
        bound = bound or f"{self.variable(self.pick(INTEGER, INT), scope)} % 6"
        items = self.pick("range({})", "range({})", "range({}, 6)", "range({} - 1, -1, -1)")
        inner = self.looping(scope, leaves=[(INDEX, i)], banned=banned)
        return self.loop(f"for {i} in {items.format(bound)}:", scope, inner)

    def elementwise(self, scope):
        """Writes and sums by the index, which are often independent and sometimes nearly so."""
        name, i, j = self.name("t"), self.name("i"), self.name("i")
        lines = [f"for {i} in {self.pick('range(6)', 'range(1, 6)', 'range(5)')}:"]
        kind = self.pick(VECTOR, VECTOR, SCALAR, MATRIX)
        inner = self.looping(scope, places=[(kind, name)], leaves=[(INDEX, i), (HOST, i)])
        nested = self.may_loop(inner) and self.chance(70 if kind == MATRIX else 25)
        if nested:
            lines.append(f"    for {j} in {self.pick('range(6)', 'range(5)', f'range({i})')}:")
            inner = self.looping(inner, leaves=[(INDEX, j)])
        if kind == SCALAR:
            form = self.pick("{0} += {1}", "{0} = {1} - {0}", "{0} = jnp.minimum({0}, {1})")
            body = [form.format(name, self.small(SCALAR, inner))]
        else:
            body = [self.written(kind, name, inner) for _ in range(self.pick(1, 1, 2))]
        if self.chance(25):
            body = [f"if {self.test(inner, 0)}:", *indented(body)]
        lines += indented(indented(body) if nested else body)
        result = (VECTOR, f"(x @ {self.cut(name, 7)})") if kind == MATRIX else (kind, name)
        return [f"{name} = {self.variable(kind, scope)}", *lines, *self.using(*result, scope)]

    def while_loop(self, scope):
        """Its `fuel` rises first in every iteration, so it ends whatever the body does."""
        fuel = self.name("fuel")
        start, step = self.pick(("0", "1"), ("n", "1"), ("s", "2"), ("ids[0]", "1"))
        test = f"{fuel} < 4"
        inner = self.looping(scope, banned=["append", "history"])
        inner = inner.plus(leaves=[({"s": SCALAR, "ids[0]": INTEGER}.get(start, INT), fuel)])
        first = [f"{fuel} += {step}"]
        if self.chance(25):
            test, first = "True", [*first, f"if {fuel} > 4:", "    break"]
        elif self.chance(40):
            test += f" and {self.test(inner, 1)}"
        return [f"{fuel} = {start}", *self.loop(f"while {test}:", scope, inner, first)]

    def over_parts(self, scope):
        name = self.name("o")
        places = [(INT, f"{name}.count"), (SCALAR, f"{name}.total")]
        return self.loop(f"for {name} in self.parts:", scope, self.looping(scope, places=places))

    def over_layers(self, scope):
        name, y = self.name("o"), self.name("t")
        inner = self.looping(scope, places=[(SCALAR, f"{name}.seen[...]")], leaves=[(SCALAR, y)])
        first = [f"{y} = {self.cut(f'{name}({y} + {self.leaf(SCALAR, scope)})', 5)}"]
        loop = self.loop(f"for {name} in self.net.layers:", scope, inner, first)
        return [f"{y} = s", *loop, *self.using(SCALAR, y, scope)]

    def host_driven(self, scope):
        """Like iterations that each need real Python, which is what folding is for."""
        source, i, k, total = (self.name(stem) for stem in ("g", "i", "k", "t"))
        seed, trips = self.random.randrange(100), self.pick(8, 8, 7, 10)
        counted = f"for {i} in range({trips}):"
        digits = f"[z * {seed} % 7 - 2 for z in range({trips})]"
        start, header, draw = self.pick(
            (f"random.Random({seed})", counted, "{}.randint(-2, 5)"),
            (f"np.random.default_rng({seed})", counted, "int({}.integers(-2, 6))"),
            (f"itertools.cycle({digits})", counted, "next({})"),
            (f"collections.deque({digits})", counted, "{}.popleft()"),
            (digits, f"while {source}:", "{}.pop()"),
            (f"[lambda z=z: z for z in {digits}]", f"for {i} in {source}:", f"{i}()"),
            (f"dict(zip('abcdefghij', {digits}))", f"for {i} in {source}:", f"{{}}[{i}]"),
        )
        kind, leaves = self.pick(SCALAR, SCALAR, VECTOR), [(INDEX, f"({k} % 6)"), (INT, k)]
        # A draw cannot be undone, so one after an exit that an array decides is refused.
        banned = ["break", "return"] if "random" in start or self.chance(60) else []
        inner = self.looping(scope, trips, places=[(kind, total)], leaves=leaves, banned=banned)
        term = f"{self.leaf(kind, inner)} * {k} + {self.small(kind, inner)}"
        first = [f"{k} = {draw.format(source)}", f"{total} = {term} - {total}"]
        loop = self.loop(header, scope, inner, first) if self.chance(60) else None
        return [
            f"{source}, {total} = {start}, {self.variable(kind, scope)}",
            *(loop or [header, *indented(first)]),
            *self.using(kind, total, scope),
        ]

    def growing(self, scope):
        """An array whose shape changes from one iteration to the next."""
        name, i = self.name("a"), self.name("i")
        inner = self.looping(scope, leaves=[(INDEX, i), (HOST, i)], banned=EXITS)
        item = self.small(SCALAR, inner)
        step = self.pick(f"jnp.append({name}, {item})", f"{name}[1:] + {item}")
        loop = [f"for {i} in range({self.pick('5', 'n % 6')}):", f"    {name} = {step}"]
        result = f"{name}[-1] + len({name})"
        return [f"{name} = x", *loop, *self.block(inner, 1), *self.using(SCALAR, result, scope)]

    def over_list(self, scope):
        name, items = self.name("e"), self.pick(*of(LIST, scope.places))
        inner = self.looping(scope, 12, leaves=[(SCALAR, self.cut(name, 5))], banned=["append"])
        return self.loop(f"for {name} in {items}:", scope, inner)

    def history(self, scope):
        """A list or dict that a loop fills, and perhaps reads back."""
        self.used.add("history")
        name, i = self.name("h"), self.name("i")
        inner = self.looping(scope, leaves=[(INDEX, i)], banned=EXITS)
        small = self.small(SCALAR, inner)
        if self.chance(25):
            start, step = "{-1: s}", f"{name}[{i}] = {name}[{i} - 1] + {small}"
            result = SCALAR, f"{name}[4]"
        else:
            back = self.pick("s", f"{name}[-1]", f"{name}[-2]", f"{name}[{i}]", f"{name}[0]")
            start, step = "[s, x[0]]", f"{name}.append({back} + {small})"
            result = self.pick((SCALAR, f"{name}[-2]"), (VECTOR, f"jnp.stack({name}[1:])"))
            if self.chance(30):
                edit = self.pick(
                    "{0}[-1] += 1",
                    "{0}[0] = {0}[-1]",
                    "{0}.append({0}.pop(0))",
                    "{0}[-2] -= s",
                    "{0}.reverse()",
                )
                step = "; ".join([step, edit.format(name)][:: self.pick(1, -1)])
        more = self.block(inner, 1) if self.chance(40) else []
        loop = [f"for {i} in range({self.length()} - 1):", f"    {step}", *more]
        return [f"{name} = {start}", *loop, *self.using(*result, scope)]

    def search(self, scope):
        """A variable that is None until something is found."""
        name, kind = self.name("best"), self.pick(SCALAR, INT)
        target, items, inner = self.iteration(scope)
        item = self.leaf(kind, inner)
        test = self.pick(f"{name} is None or {item} > {name}", self.test(inner, 1))
        stop = ["        break"] if self.chance(40) else []
        loop = [f"for {target} in {items}:", f"    if {test}:", f"        {name} = {item}", *stop]
        use = [f"if {name} is not None:", *indented(self.using(kind, name, scope))]
        return [f"{name} = None", *loop, *use]
