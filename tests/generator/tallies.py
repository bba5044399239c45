"""Write programs that set the keys of dicts and counters under tests on arrays."""

TABLES = "d", "box.table"
MAKERS = "{}", "{'b': 1}", "Counter()", "Counter(c=2)", "defaultdict(int)"
PRELUDE = """from collections import Counter, defaultdict
class Box:
    pass
"""


class Writer:
    def __init__(self, rng):
        self.rng, self.pick = rng, lambda *options: rng.choice(options)

    def key(self):
        one, other = map(repr, self.rng.sample(["a", "b", "c", 7], 2))
        return self.pick(one, one, one, f"({one} if t > 3 else {other})")

    def statement(self, depth):
        table, key, test = self.pick(*TABLES), self.key(), f"t > {self.pick(1, 3, 5)}"
        if depth < 2 and self.rng.random() < 0.85 - 0.3 * depth:
            head = self.pick(*["for w in x:"] * (2 - 2 * depth), f"if {test}:")
            body = [f"    {line}" for line in self.block(depth + 1)]
            if head.startswith("for"):
                leaves = [f"    if {test}: break"] * (self.rng.random() < 0.2)
                return [head, "    t = (t * 3 + int(w)) % 7", *body, *leaves]
            other = ["else:", *(f"    {line}" for line in self.block(depth + 1))]
            return [head, *body, *self.pick([], other)]
        return [
            self.pick(
                *[f"{table}[{key}] = t"] * 4,
                *[f"{table}[{key}] = {table}.get({key}, 0) + 1"] * 4,
                *[f"{table}[{key}] += 1"] * 3,
                *[f"t = (t + {table}.get({key}, 1) + ({key} in {table})) % 7"] * 2,
                f"{table}.setdefault({key}, t)",
                f"t = (t + len({table}) + bool({table})) % 7",
                f"print({table})",
                f"if {test}: raise ValueError(t)",
                self.pick(
                    f"{table}.update({{'c': t, 'a': 1}})",
                    f"{table}.pop({key}, 0)",
                    f"{table}.clear()",
                    f"d = {table}.copy()",
                    f"d = dict({table})",
                    f"print([*{table}])",
                ),
            )
        ]

    def block(self, depth):
        return [line for _ in range(self.rng.randint(1, 3)) for line in self.statement(depth)]


def program(rng):
    """The source of a program, which calls one decorated function twice."""
    body = [f"t, d = int(x[0]), {rng.choice(MAKERS)}", *Writer(rng).block(0), "return t, d"]
    lines = [PRELUDE, "box = Box()", f"box.table = {rng.choice(MAKERS)}"]
    lines += ["@jit", "def run(box, x):", *(f"    {line}" for line in body)]
    calls = (f"result = run(box, jnp.array({rng.choices(range(7), k=6)}))" for _ in range(2))
    return "\n".join([*lines, *calls, ""])
