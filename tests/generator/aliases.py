"""Write programs that pass mutable cells among variables and lists, and write through any of them.

A cell is a NumPy array or a dict. Either is read and written as `cell[0]`.
"""

VARIABLES, LISTS = ("a", "b", "c"), ("p", "q")
CELLS = "np.array([value, 1.0])", "{0: value}"


class Writer:
    def __init__(self, rng):
        self.rng, self.pick = rng, lambda *options: rng.choice(options)

    def cell(self):
        name, items = self.pick(*VARIABLES), self.pick(*LISTS)
        new = f"cell(({name}[0] * 3 + {self.pick('x[0]', 'x[1]', 1)}) % 7)"
        picked = f"{items}[{self.pick(0, -1, -1, f'int({name}[0]) % len({items})')}]"
        return self.pick(name, name, name, new, new, new, picked)

    def statement(self, depth):
        name, items, other = self.pick(*VARIABLES), self.pick(*LISTS), self.pick(*LISTS)
        test = f"{self.pick(*VARIABLES)}[0] > {self.pick(1, 3)}"
        if depth < 2 and self.rng.random() < 0.5 - 0.2 * depth:
            counted = f"for _ in range({self.pick(5, 6)}):"
            each = f"for {name} in {other}[:5]:"
            head = self.pick(counted, counted, each, f"if {test}:", f"if {test}:")
            body = self.block(depth + 1, self.rng.randint(1, 3))
            leaves = head[0] == "f" and self.rng.random() < 0.2
            return [head, *(f"    {line}" for line in body + [f"if {test}: break"] * leaves)]
        return [
            self.pick(
                *[f"{name} = {self.cell()}"] * 5,
                *[f"{items}.append({self.cell()})"] * 5,
                f"{self.pick(name, f'{items}[-1]', f'{items}[0]')}[0] = x[2] + {self.pick(0, 1)}",
                *[f"{name}[0] = ({name}[0] + 1) % 7"] * 3,
                *[f"if {test}: {name} = {self.cell()}"] * 2,
                f"t = t + sum(e[0] for e in {items}) % 7",
                f"{items} = [e for e in {other}]",
                f"{items}[{self.pick(0, -1)}] = {name}",
                f"a, {name} = {name}, a",
            )
        ]

    def block(self, depth, count):
        return [line for _ in range(count) for line in self.statement(depth)]


def program(rng):
    """The source of a program, which calls one decorated function three times."""
    results = ", ".join(rng.sample([*VARIABLES, *LISTS], rng.randint(2, 4)))
    body = ["a, b, c, t = cell(x[0]), cell(x[1]), box[0], x[0]", "p, q = [a], [cell(x[2])]"]
    body += [*Writer(rng).block(0, rng.randint(2, 4)), f"return t, {results}"]
    lines = ["def cell(value):", f"    return {rng.choice(CELLS)}", "box = [cell(np.float64(2))]"]
    lines += ["@jit", "def run(box, x):", *(f"    {line}" for line in body)]
    calls = (f"result = run(box, np.array({rng.choices(range(7), k=3)}, float))" for _ in range(3))
    return "\n".join([*lines, *calls, ""])
