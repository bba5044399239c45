"""Write NumPy programs: writes in place, views, aliases, overlapping arguments and mixed dtypes.

Every vector has six elements, and every number is a small integer, so all dtypes are exact.
"""

DTYPES = "float64 float64 float64 float32 int64 int64 int32 uint8".split()
VECTORS, MATRICES, SCALARS = ["u", "v", "w", "box.v"], ["m", "n"], ["s", "t"]
# How the caller makes `u` and `v`, where `a` is a vector and `b` a matrix of its own.
ARGUMENTS = [
    *["fresh(), fresh()"] * 4,
    "a, a",
    "a, a[::-1]",
    "b[1], b[:, 2]",
    "b[0], b[3]",
    "b.ravel()[:6], b.ravel()[3:9]",
    "box.m[2], fresh()",
    "box.v, fresh()",
    "fresh().repeat(2)[::2], fresh()",
]
PRELUDE = """\
def seen(found, *given):
    arrays = [x for x in (*found, *given, box.v, box.m) if isinstance(x, np.ndarray)]
    sharing = [[2 if x is y else int(np.shares_memory(x, y)) for x in arrays] for y in arrays]
    return found, given, np.array(sharing)
def bump(x, by):
    x += by
    x %= 17
    return x
"""


class Writer:
    first, results = "pass", []

    def __init__(self, rng):
        self.rng, self.indices, self.count = rng, [], 0

    def pick(self, *options):
        option = self.rng.choice(options)
        return option() if callable(option) else option

    def dtype(self):
        return f"np.{self.rng.choice(DTYPES)}"

    def index(self):
        loop = self.rng.choice(self.indices or ["1"])
        return self.pick(
            lambda: str(self.rng.randrange(-6, 6)),
            *[loop] * 3,
            f"{loop} - 1",
            f"({loop} + 2) % 6",
            f"5 - {loop}",
            "k",
            lambda: f"int({self.scalar(0)}) % 6",
            lambda: f"{self.vector(0)}.argmax()",
            lambda: f"order[{self.index()}]",
        )

    def scalar(self, depth=2):
        if depth <= 0:
            return self.pick(*SCALARS, lambda: f"{self.pick(*VECTORS)}[{self.rng.randrange(6)}]")
        s, v, m = (
            lambda make=make: make(depth - 1) for make in (self.scalar, self.vector, self.matrix)
        )
        return self.pick(
            *SCALARS,
            lambda: str(self.pick(0, 1, 3, 2.0)),
            *[lambda: f"{v()}[{self.index()}]"] * 3,
            lambda: f"{m()}[{self.index()}, {self.index()}]",
            lambda: f"{m()}[{self.index()}][{self.index()}]",
            lambda: f"(({s()} {self.pick('+', '*')} {s()}) % 17)",
            lambda: f"({v()}.{self.pick('sum', 'max', 'min', 'argmin')}() % 17)",
            lambda: f"({v()} @ {v()} % 17)",
            lambda: f"{self.pick('min', 'max')}({s()}, {s()})",
            lambda: f"{self.pick('int', 'float', self.dtype)}({s()})",
            lambda: f"({v()}[{self.mask()}].sum() % 17)",
            lambda: f"({s()} if {self.test()} else {s()})",
        )

    def mask(self):
        return f"{self.pick(*VECTORS)} {self.pick('>', '<', '!=')} {self.pick('4', '8', *SCALARS)}"

    def view(self):
        """A vector that shares the memory of a variable."""
        m = self.pick(*MATRICES, "box.m")
        return self.pick(
            *VECTORS * 2,
            lambda: f"{self.pick(*VECTORS)}[{self.pick('::-1', ':', '...')}]",
            lambda: f"{m}[{self.index()}]",
            lambda: f"{m}[:, {self.index()}]",
            lambda: f"{m}.T[{self.index()}, ::-1]",
            f"{m}.ravel()[{self.pick('3:9', '::7', '2::6', '30:')}]",
            f"{m}.reshape(3, 2, 6)[1, 0]",
            lambda: f"np.asarray({self.pick(*VECTORS)}, {self.dtype()})",
        )

    def vector(self, depth=2):
        if depth <= 0:
            return self.pick(*VECTORS)
        s, v, m = (
            lambda make=make: make(depth - 1) for make in (self.scalar, self.vector, self.matrix)
        )
        return self.pick(
            *[self.view] * 4,
            *[lambda: f"(({v()} {self.pick('+', '*', '-')} {self.pick(v, s)}) % 17)"] * 2,
            lambda: f"({v()} // 2)",
            lambda: f"({m()} @ {v()} % 17)",
            lambda: f"({m()}.sum({self.pick(0, 1)}) % 17)",
            lambda: f"{v()}.{self.pick('copy()', lambda: f'astype({self.dtype()})')}",
            lambda: f"{v()}[{self.pick('order', '[0, 0, 5, -1, 2, 1]')}]",
            lambda: f"np.{self.pick('sort', 'abs', 'array', 'flip')}({v()})",
            lambda: f"np.roll({v()}, {self.index()})",
            lambda: f"np.where({self.mask()}, {v()}, {s()})",
            lambda: f"np.maximum({v()}, {s()})",
            lambda: f"np.concatenate([{v()}[2:], {v()}[:2]])",
            lambda: f"np.full(6, {s()})",
            lambda: f"np.{self.pick('zeros', 'ones', 'arange')}(6, dtype={self.dtype()})",
            lambda: f"np.array([{s()} for _ in range(6)])",
            lambda: f"np.array(x * {self.pick(1, 2)})",
        )

    def copy(self):
        """NumPy may clobber a vector as it assigns it to one that overlaps it by other strides."""
        return f"(+{self.vector()})"

    def matrix(self, depth=2):
        names = *MATRICES, "box.m"
        if depth <= 0:
            return self.pick(*names)
        return self.pick(
            *names,
            lambda: f"{self.pick(*names)}{self.pick('.T', '[::-1]', '.copy()', '[:, order]')}",
            lambda: f"(({self.matrix(depth - 1)} + {self.vector(depth - 1)}) % 17)",
            lambda: f"(np.outer({self.vector(0)}, {self.vector(0)}) % 17)",
        )

    def test(self):
        return self.pick(
            lambda: (
                f"{self.scalar(1)} {self.pick('>', '<=', '==')} {self.pick('3', '8', *SCALARS)}"
            ),
            lambda: f"({self.mask()}).{self.pick('any', 'all')}()",
            lambda: f"{self.rng.choice(self.indices or ['k'])} % 2",
            "x[0] > 0",
        )

    def simple(self):
        target, other, m = self.view(), self.pick(*VECTORS), self.pick(*MATRICES, "box.m")
        at, mask, low = self.index(), self.mask(), self.rng.randrange(1, 4)
        return self.pick(
            *[lambda: f"{target}[{at}] = {self.scalar()}"] * 4,
            lambda: f"{m}[{at}, {self.index()}] = {self.scalar()}",
            lambda: f"{other}[{at}] += {self.pick('1', 'True')}",
            lambda: f"{target}[None][:] = {self.pick(self.vector, self.scalar)}",
            lambda: f"{target}[{low}:] = {self.pick(target, self.copy)}[:-{low}]",
            lambda: f"{target}[None, ::2] = {self.vector(1)}[1::2]",
            lambda: f"{m}[{at}] = {self.copy()}",
            lambda: f"{m}[1:-1, ::2] = {self.matrix(1)}[:4, :3]",
            lambda: f"{target}[{mask}] = {self.scalar(1)}",
            f"{other}[{mask}] //= 2",
            lambda: f"{target}[order] = {self.vector(1)}",
            f"{target}[[{at}, 0]] = {other}[[0, {at}]]",
            lambda: f"bump({target}, {self.pick('2', lambda: f'{self.vector(1)} > 3')})",
            lambda: f"np.minimum({target}, 7, out={target})",
            f"np.add.at({target}, order, 1)",
            lambda: f"{target}.{self.pick('sort()', 'fill(2)')}",
            *[lambda: f"{self.pick(*SCALARS)} = {self.scalar()}"] * 2,
            *[lambda: f"{other} = {self.vector()}"] * 3,
            lambda: f"{self.pick(*MATRICES)} = {self.matrix()}",
            "u, w = w, u",
            lambda: f"log.append({self.pick(self.scalar, lambda: self.vector(1) + '.copy()')})",
            lambda: f"x = (x + {self.pick(self.vector, self.scalar)}) % 17",
            lambda: f"print({self.pick(self.vector, self.scalar)})",
        )

    def last(self):
        return []

    def block(self, depth, size):
        return [line for _ in range(size) for line in self.statement(depth)]

    def inside(self, head, depth, index=None, first=()):
        self.indices += [index] if index else []
        lines = [*first, *self.block(depth - 1, self.rng.randint(1, 2))]
        self.indices = self.indices[: -1 if index else None]
        return [head, *(f"    {line}" for line in lines)]

    def statement(self, depth):
        kind = self.rng.random() if depth else 1
        self.count += 1
        i = f"i{self.count}"
        if kind < 0.2:
            items = self.pick(
                "range(6)", "range(6)", "range(1, 6)", "reversed(range(6))", "range(k)"
            )
            stop = [f"if {self.test()}: break"] * (self.rng.random() < 0.15)
            return self.inside(f"for {i} in {items}:", depth, i, stop)
        if kind < 0.24:
            head = f"for {i}, w in enumerate({self.pick(*MATRICES, 'box.m.T')}):"
            return self.inside(head, depth, i)
        if kind < 0.27:
            i = f"fuel{self.count}"
            head = f"while {i} < 5 and {self.test()}:"
            return [f"{i} = 0", *self.inside(head, depth, i, [f"{i} += 1"])]
        if kind < 0.4:
            lines = self.inside(f"if {self.test()}:", depth)
            return lines + (self.inside("else:", depth) if self.rng.random() < 0.4 else [])
        if kind < 0.41:
            return [f"if {self.test()}: raise ValueError('stop')"]
        return [self.simple()]


def program(rng, kind=Writer):
    """The source of a program, which calls one decorated function three times."""
    writer = kind(rng)
    first = [f"w, n = np.arange(6, dtype={writer.dtype()}), np.eye(6, dtype={writer.dtype()})"]
    first += ["s, t, log = 0, u[1], []"]
    last = writer.last()
    body = [*first, writer.first, *writer.block(2, rng.randint(3, 5) - len(last)), *last]
    kept = [name for name in ("u", "v", "w", "m", "n", "s", "t", "x") if rng.random() < 0.6]
    kept += writer.results
    own, dtype, layout = rng.choice(ARGUMENTS), writer.dtype(), rng.choice(["", "", ".T"])
    lines = [
        "@jit",
        "def run(box, u, v, m, order, k, x):",
        *(f"    {line}" for line in body),
        f"    return log, {', '.join(kept)}",
        f"draw = np.random.RandomState({rng.randrange(1000)}).randint",
        f"fresh = lambda *shape: draw(0, 12, shape or 6).astype({dtype})",
        f"box = types.SimpleNamespace(v=fresh(), m=fresh(6, 6).astype({writer.dtype()}))",
    ]
    for call in range(3):
        own = rng.choice(ARGUMENTS) if rng.random() < 0.1 else own
        lines += [
            "a, b = fresh(), fresh(6, 6)",
            f"given = {own}, fresh(6, 6){layout}, draw(-6, 6, 6)",
            f"k, x = {5 - (call == 2 and rng.random() < 0.2)}, array(draw(0, 3, 6))",
            "result = seen(run(box, *given, k, x), *given)",
        ]
    return PRELUDE + "\n".join(lines) + "\n"
