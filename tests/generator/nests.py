"""Write programs that grow lists of numbers, while lists, dicts and objects hold them."""

ROWS, TABLES = ("u", "v", "box.row", "slots['row']"), ("p", "box.table")
HOLDERS = {"{}": "{}", "{{'row': {}}}": "{}['row']", "({}, t)": "{}[0]", "Box({})": "{}.row"}
PRELUDE = """class Box:
    def __init__(self, row):
        self.row = row
"""


class Writer:
    def __init__(self, rng):
        self.rng, self.pick = rng, lambda *options: rng.choice(options)
        self.hold, self.open = (form.format for form in rng.choice([*HOLDERS.items()]))

    def row(self):
        name, last = self.pick(*ROWS), self.open(f"{self.pick(*TABLES)}[{self.pick(0, -1)}]")
        return self.pick(name, name, name, name, f"list({name})", f"{name}[-2:]", "[t]", last)

    def statement(self, depth):
        row, table = self.pick(*ROWS), self.pick(*TABLES)
        test = f"t > {self.pick(1, 3, 5)}"
        if depth < 2 and self.rng.random() < 0.8 - 0.5 * depth:
            loop = self.pick("for w in x:", "for w in x:", "for w in range(6):")
            head = self.pick(*[loop] * (2 - depth), f"if {test}:")
            body = self.block(depth + 1, self.rng.randint(1, 3))
            if head == loop:
                leaves = [f"if {test}: break"] * (self.rng.random() < 0.2)
                fresh = [f"{row} = [t]"] * (not depth and self.rng.random() < 0.3)
                body = ["t = (t * 3 + float(w)) % 7", *fresh, *body, *leaves]
            return [head, *(f"    {line}" for line in body)]
        return [
            self.pick(
                *[f"{row}.append(t)"] * 5,
                *[f"{table}.append({self.hold(self.row())})"] * 5,
                f"{row} = {self.row()}",
                f"{row}[{self.pick(0, -1)}] = t",
                f"{row}[:] = [t]",
                f"{row} += [t, 1.0]",
                f"t = (t + {self.pick('sum', 'len')}({self.row()})) % 7",
                f"t = (t + sum(len({self.open('e')}) for e in {table})) % 7",
                f"{self.open(f'{table}[-1]')}.append(t)",
                f"print({self.row()})",
            )
        ]

    def block(self, depth, count):
        return [line for _ in range(count) for line in self.statement(depth)]


def program(rng):
    """The source of a program, which calls one decorated function twice."""
    writer = Writer(rng)
    results = ", ".join(rng.sample([*ROWS, *TABLES], rng.randint(2, 4)))
    body = ["t, u, v = float(x[0]), [1.0], [2.0, 3.0]", "slots = {'row': [4.0]}"]
    body += [f"p = [{writer.hold(rng.choice(['u', '[0.0]']))}]"]
    body += writer.block(0, rng.randint(1, 3))
    if rng.random() < 0.3:  # These rows are all as long as one list is.
        row = rng.choice(ROWS)
        body += ["q = []", "for w in x:", f"    q.append({rng.choice([row, f'list({row})'])})"]
        results += f", {rng.choice(['np', 'jnp'])}.array(q)"
    body += [f"return t, p, {results}"]
    lines = [PRELUDE, "t = 0.0", "box = Box([5.0])", f"box.table = [{writer.hold('[6.0]')}]"]
    lines += ["@jit", "def run(box, x):", *(f"    {line}" for line in body)]
    calls = (f"result = run(box, jnp.array({rng.choices(range(7), k=6)}, float))" for _ in range(2))
    return "\n".join([*lines, *calls, ""])
