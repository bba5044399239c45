"""Write programs whose sizes vary: masks, slices of any length, growing arrays, stacks and queues.

They are NumPy programs, with a NumPy vector `r` and a JAX vector `z` whose lengths change.
"""

from generator import ndarrays


class Writer(ndarrays.Writer):
    first = "r, z, stack, queue = np.array(u[:2], float), x[:3], [1, 2], collections.deque([0])"
    results = "r z stack list(queue)".split()

    def end(self):
        loop = self.rng.choice(self.indices or ["int(s) % 6"])
        return self.pick(
            loop, loop, f"{loop} + 1", f"-{loop}", "int(t) % 8 - 1", "order[0]", "len(r)"
        )

    def cut(self):
        a, b = self.end(), self.end()
        return self.pick(
            f":{a}", f":{a}", f"{a}:", f"{a}:{b}", f"{a}::-1", f":{a}:2", f"{a}:{a} + 2"
        )

    def part(self, depth=1):
        """A NumPy vector whose length varies."""
        name, m, inner = (
            self.pick(*ndarrays.VECTORS),
            self.pick("m", "n"),
            lambda: self.part(depth - 1),
        )
        simple = [
            "r",
            lambda: f"{name}[{self.mask()}]",
            lambda: f"{self.view()}[{self.cut()}]",
            lambda: f"{m}[{self.index()}, {self.cut()}]",
        ]
        if not depth:
            return self.pick(*simple)
        return self.pick(
            *simple,
            f"{m}[{m} > 6][:6]",
            "r[r > 3]",
            lambda: f"r[{self.pick('1:', ':-1', '::-1', self.cut)}]",
            lambda: f"(({inner()} {self.pick('+', '*')} {self.scalar(0)}) % 17)",
            lambda: f"np.{self.pick('sort', 'unique', 'flip', 'diff', 'zeros_like')}({inner()})",
            lambda: f"(np.cumsum({inner()}) % 17)",
            lambda: f"np.{self.pick('flatnonzero({})', 'nonzero({})[0]').format(self.mask())}",
            lambda: f"{name}[np.where({self.mask()})]",
            lambda: f"np.concatenate([{inner()}, {inner()}])[:8]",
            lambda: f"({m}[{self.cut()}, {self.cut()}].sum({self.pick(0, 1)}) % 17)",
            lambda: f"({m}[{self.mask()}] @ {name} % 17)",
            "np.arange(len(r))",
            "np.array(z)",
            f"np.array([float(e) for e in {name} if e > 4])",
        )

    def jax_part(self, depth=1):
        """A JAX vector whose length varies."""
        inner = lambda: self.jax_part(depth - 1)
        simple = ["z", f"x[x {self.pick('>', '!=')} 1]", lambda: f"x[{self.cut()}]", "z[z > 1]"]
        if not depth:
            return self.pick(*simple)
        return self.pick(
            *simple,
            lambda: f"(({inner()} * x[1] + 1) % 17)",
            lambda: f"jnp.{self.pick('sort', 'flip', 'unique')}({inner()})",
            lambda: f"jnp.concatenate([{inner()}, {inner()}])[:6]",
            lambda: f"jnp.array({self.part(0)}, jnp.float32)",
            "jnp.array([e for e in x if e > 0])",
            "x[jnp.nonzero(x - 1)]",
            "z[1:]",
        )

    def summary(self):
        part, end = self.part(), self.end()
        return self.pick(
            f"len({part})",
            f"({part}.sum() % 17)",
            f"({part} > 3).sum()",
            f"(u[:{end}] @ v[:{end}] % 17)",
            f"(u[{self.pick('u', 'w')} > 4].sum() + (v[u > 4] * w[u > 4]).sum()) % 17",
            f"(r[{self.pick(0, -1)}] if len(r) else 1)",
            f"(r.{self.pick('max', 'argmin')}() if r.size else 0)",
            f"int({self.jax_part()}.sum()) % 17",
            "(len(stack) + len(queue))",
            "(stack[-1] if stack else 0)",
            "(sum(stack) % 17)",
        )

    def varying(self):
        name, m, cut, mask = (
            self.pick(*ndarrays.VECTORS),
            self.pick("m", "n"),
            self.cut(),
            self.mask(),
        )
        whole = f"int({self.scalar(1)})"
        return self.pick(
            *[lambda: f"r = np.array({self.part()}, float)"] * 2,
            *[lambda: f"z = {self.jax_part()}"] * 2,
            *[lambda: f"{self.pick(*ndarrays.SCALARS)} = {self.summary()}"] * 3,
            lambda: f"{self.view()}[{self.index()}] = {self.summary()}",
            lambda: f"r = np.append(r, {self.scalar(1)})",
            "z = jnp.append(z, x[2])",
            lambda: f"{self.view()}[{cut}] = {self.scalar(1)}",
            f"{name}[{cut}] = {self.pick(*ndarrays.VECTORS)}[{cut}] // 2",
            f"bump({self.pick(name, m)}[{cut}], 2)",
            f"{m}[{cut}, {self.cut()}] //= 2",
            f"{m}[:, {mask}] = 3",
            f"{name}[{mask}] = w[{mask}] // 2",
            f"np.add.at({name}, np.flatnonzero({mask}) // 2, 1)",
            f"{name}[{cut}].sort()",
            "r[r > 4] = 1",
            f"x = x.at[{cut}].{self.pick('set', 'add', 'min')}(2.0) % 17",
            "x = x.at[x > 1].set(x[x > 1][::-1])",
            lambda: f"log.append({self.pick(lambda: f'+{self.part(0)}', self.jax_part)})",
            lambda: f"print({self.pick(self.part, self.jax_part)})",
            f"for e in {self.pick('+r', 'stack[1:]', self.part(0) + '.copy()')}: s = (s + e) % 17",
            f"{self.pick('stack', 'queue')}.append({whole})",
            f"if {self.test()}: {self.pick('stack', 'queue')}.append({whole})",
            f"if stack: s = stack.pop({self.pick('', '', '0')})",
            f"if queue: s = queue.{self.pick('popleft', 'pop')}()",
            f"stack.insert({self.end()}, {whole})",
            f"while stack and stack[-1] < {self.scalar(0)}: queue.append(stack.pop())",
            f"stack = stack[{self.pick(':3', '-2:', self.cut)}]",
        )

    def simple(self):
        return self.varying() if self.rng.random() < 0.6 else super().simple()

    def last(self):
        return [self.varying()]


def program(rng):
    """The source of a program, which calls one decorated function several times."""
    return ndarrays.program(rng, Writer)
