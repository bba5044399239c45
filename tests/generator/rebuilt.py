"""Write programs whose loops replace lists by slices, joins and filters of them."""

LISTS = "a", "b", "box.items"
CUTS = "int(x[i % 5])", "int(x[(i + 2) % 5]) % 3", "-int(x[i % 5])", "i % 3", "2", "-1"
ITEMS = {"{}": "v", "{} * 0.5": "v", "({}, 1.0)": "v[0]"}  # how to make one, and to read it
LOOPS = (
    ["for i in range(40):"],
    ["for i in range(9):"],
    ["for i in range(int(x[2]) * 2):"],
    ["i = -1", "while i < x[0] * 3:", "    i += 1"],
)


class Writer:
    def __init__(self, rng):
        self.rng, self.pick = rng, lambda *options: rng.choice(options)
        self.make, self.read = rng.choice([*ITEMS.items()])

    def item(self):
        return self.make.format(self.pick("i", "int(x[i % 5])"))

    def display(self):
        numbers = self.rng.choices(range(7), k=self.pick(0, 1, 3, 6))
        return f"[{', '.join(map(self.make.format, numbers))}]"

    def part(self):
        name, start, stop = self.pick(*LISTS), self.pick(*CUTS), self.pick(*CUTS)
        slices = f":{stop}", f"{start}:", f"{start}:{stop}", "::-1", "-3:"
        return self.pick(
            *(f"{name}[{each}]" for each in slices),
            f"[{self.item()}]",
            f"list({name})",
            f"[v for v in {name} if {self.read} % 3 != x[i % 5] % 3]",
        )

    def value(self):
        one, other = self.part(), self.part()
        joins = f"({one} + {other})[:9]", f"[*{one}, {self.item()}][-9:]", f"sorted({one})"
        return self.pick(one, one, one, *joins)

    def statement(self, depth):
        name, other = self.rng.sample(LISTS, 2)
        if depth < 2 and self.rng.random() < 0.2:
            test = self.pick("x[i % 5] > 2", f"len({name}) > 3", "i % 3 == 0")
            head = self.pick(f"if {test}:", f"if {test}:", "for j in range(int(x[1])):")
            return [head, *(f"    {line}" for line in self.statement(depth + 1))]
        return self.pick(
            *[[f"{name} = {self.value()}"]] * 6,
            [f"{name} = {other}"],
            [f"{name}, {other} = {other}, {self.value()}"],
            [f"{name} = {self.value()}", f"{name}.append({self.item()})"],
            [f"t += sum({self.read} for v in {name}) + len({other})"],
            [self.pick(f"if {name}: {name}.pop()", f"log.append({name})", f"print({name})")],
            [self.pick("if t > 150: break", "if x[i % 5] == 4 and i > 5: raise ValueError(i)")],
        )


def program(rng):
    """The source of a program, which calls one decorated function twice."""
    writer = Writer(rng)
    body = [f"first, b, t, log = a, {rng.choice([writer.display(), 'a'])}, 0, []"]
    body += rng.choice(LOOPS)
    body += [f"    {line}" for _ in range(rng.randint(1, 4)) for line in writer.statement(0)]
    body += [f"return a, b, t, log{rng.choice(['', ', first'])}"]
    lines = ["class Box: pass", "box = Box()", "@jit", "def run(box, a, x):"]
    lines += [f"    {line}" for line in body]
    for _ in range(2):
        lines += [f"box.items, given = {writer.display()}, {writer.display()}"]
        lines += [f"result = run(box, given, jnp.array({rng.choices(range(-1, 6), k=5)}))"]
    return "\n".join([*lines, ""])
