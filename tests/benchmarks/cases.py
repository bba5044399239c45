"""What is measured. A contender takes `small`, sets its problem up, and returns a call to time."""

import functools
import importlib
import itertools
import math
import pathlib
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autojit import autojit


class Case(NamedTuple):
    section: str
    python: Callable
    contenders: dict[str, Callable]


CASES: dict[str, Case] = {}


class Plain:
    """A decorator that changes nothing."""

    def __call__(self, fn=None, **_):
        return self if fn is None else fn

    method = __call__


def filter_jit(fn):
    import equinox

    return equinox.filter_jit(fn)


def uniform(*shape):
    return jnp.asarray(np.random.default_rng(shape).random(shape), jnp.float32)


def add(section, name, source, others, peers=()):
    """`source(jit, small)` is run under autojit and each of `peers`; `others` have their own."""
    jits = {"autojit": autojit, **dict(peers)}
    contenders = {label: functools.partial(source, jit) for label, jit in jits.items()}
    CASES[name] = Case(section, functools.partial(source, Plain()), contenders | others)


PEERS = {"jax.jit": jax.jit, "filter_jit": filter_jit}

# Calls


def with_a_callable(jit, small):
    apply, x = jit(lambda fn, x: fn(x) + 1), uniform(8)
    return lambda: apply(jnp.sin, x)


def with_a_changing_float(jit, small):
    scale, x, rates = jit(lambda x, rate: x * rate), uniform(8), itertools.count(0.5)
    return lambda: scale(x, next(rates))


static_first = functools.partial(jax.jit, static_argnums=0)
add("calls", "a callable and an array", with_a_callable, {}, PEERS | {"jax.jit": static_first})
add("calls", "an array and a changing float", with_a_changing_float, {}, {"jax.jit": jax.jit})

# Methods


def training():
    """A model of 8 layers with its optimizer, a batch, and one step of descent."""
    import optax
    from flax import nnx

    def descend(model, optimizer, x):
        loss, grads = nnx.value_and_grad(lambda m: jnp.mean((m(x) - x) ** 2))(model)
        optimizer.update(model, grads)
        return loss

    rngs = nnx.Rngs(0)
    layers = [f for _ in range(8) for f in (nnx.Linear(16, 16, rngs=rngs), nnx.tanh)]
    model = nnx.Sequential(*layers)
    return (
        nnx,
        descend,
        model,
        nnx.Optimizer(model, optax.adam(1e-3), wrt=nnx.Param),
        uniform(8, 16),
    )


def train_step(jit, small):
    _, descend, model, optimizer, x = training()

    class Trainer:
        def __init__(self):
            self.model, self.optimizer = model, optimizer

        @jit.method
        def step(self, x):
            return descend(self.model, self.optimizer, x)

    return functools.partial(Trainer().step, x)


def train_step_by_nnx_jit(small):
    nnx, descend, *args = training()
    return functools.partial(nnx.jit(descend), *args)


def train_step_by_jit_partial(small):
    nnx, descend, model, optimizer, x = training()
    return functools.partial(nnx.jit_partial(descend, model, optimizer, graph=False), x)


def train_step_on_flat_state(small):
    nnx, descend, model, optimizer, x = training()
    graph, state = nnx.split((model, optimizer))
    leaves, layout = jax.tree.flatten(state)

    @jax.jit
    def step(leaves, x):
        objects = nnx.merge(graph, layout.unflatten(leaves))
        loss = descend(*objects, x)
        return jax.tree.leaves(nnx.state(objects)), loss

    def run():
        leaves[:], loss = step(leaves, x)
        return loss

    return run


def remember(jit, small, **options):
    class Memory:
        def __init__(self):
            self.rows, self.count = jnp.zeros((4 if small else 2**16, 256)), jnp.int32(0)

        @jit.method(**options)
        def add(self, row):
            self.rows = self.rows.at[self.count % len(self.rows)].set(row)
            self.count += 1
            return self.rows[0, 0]

    return functools.partial(Memory().add, uniform(256))


def remember_by_hand(small):
    @jax.jit(donate_argnums=(0, 1))
    def add(rows, count, row):
        rows = rows.at[count % len(rows)].set(row)
        return rows, count + 1, rows[0, 0]

    state, row = [jnp.zeros((4 if small else 2**16, 256)), jnp.int32(0)], uniform(256)

    def run():
        *state[:], total = add(*state, row)
        return total

    return run


add(
    "methods",
    "NNX train step",
    train_step,
    {
        "by hand": train_step_on_flat_state,
        "nnx.jit_partial": train_step_by_jit_partial,
        "nnx.jit": train_step_by_nnx_jit,
    },
)
add(
    "methods",
    "one row of 64 MB, donate=True",
    functools.partial(remember, donate=True),
    {"by hand": remember_by_hand},
)

# Loops


def term(a, i, j, k):
    return jnp.tanh(a[i, j] * a[j, k]) / (1 + i + k)


def nest(size, jit, small):
    a = uniform(*[5 if small else size] * 2)

    @jit
    def total(a):
        result = 0.0
        for i in range(len(a)):
            for j in range(len(a)):
                for k in range(len(a)):
                    result += term(a, i, j, k)
        return result

    return functools.partial(total, a)


def nest_by_hand(size, small):
    a = uniform(*[5 if small else size] * 2)

    @jax.jit
    def total(a):
        over = functools.partial(lax.fori_loop, 0, len(a))
        inner = lambda i, j, t: over(lambda k, t: t + term(a, i, j, k), t)
        return over(lambda i, t: over(functools.partial(inner, i), t), jnp.float32(0))

    return functools.partial(total, a)


def on_rows(fn, small):
    return functools.partial(fn, uniform(128, 128) / 128, uniform(6 if small else 2048, 128))


def row_by_row(jit, small):
    return on_rows(jit(lambda w, xs: jnp.stack([jnp.tanh(w @ x) for x in xs])), small)


def rows_by_vmap(small):
    return on_rows(jax.jit(lambda w, xs: jax.vmap(lambda x: jnp.tanh(w @ x))(xs)), small)


def stencil(jit, small):
    @jit
    def smooth(u):
        out = u
        for i in range(1, len(u) - 1):
            for j in range(1, len(u) - 1):
                out = out.at[i, j].set((u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]) / 4)
        return out

    return functools.partial(smooth, uniform(*[7 if small else 256] * 2))


def stencil_by_slices(small):
    @jax.jit
    def smooth(u):
        return u.at[1:-1, 1:-1].set((u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4)

    return functools.partial(smooth, uniform(*[7 if small else 256] * 2))


for size, peers in ((6, PEERS), (100, {})):
    by_hand = {"fori_loop": functools.partial(nest_by_hand, size)}
    add("loops", f"sum over {size}³", functools.partial(nest, size), by_hand, peers)
add("loops", "2,048 rows, one by one", row_by_row, {"vmap": rows_by_vmap})
add("loops", "stencil on 256²", stencil, {"slices": stencil_by_slices})

# Scaling


def recurrence(length, jit, small):
    @jit
    def drive(x):
        for i in range(6 if small else length):
            x = jnp.tanh(x + i % 7) - 0.1 * x
        return x

    return functools.partial(drive, uniform(8))


def recurrence_by_hand(length, small):
    step = lambda i, x: jnp.tanh(x + i % 7) - 0.1 * x
    drive = jax.jit(lambda x: lax.fori_loop(0, 6 if small else length, step, x))
    return functools.partial(drive, uniform(8))


def host_noise(length, jit, small):
    @jit
    def drive(x):
        noise = np.random.default_rng(0)
        for i in range(20 if small else length):
            x = jnp.tanh(x * math.cos(i / 100) + noise.random()) - 0.1 * x
        return x

    return functools.partial(drive, uniform(8))


def long_sum(length, jit, small):
    @jit
    def total(x):
        result = 0.0
        for i in range(6 if small else length):
            result += jnp.tanh(x * i)
        return result

    return functools.partial(total, jnp.float32(1e-6))


def deep(depth, jit, small):
    def descend(x, depth):
        if not depth:
            return jnp.tanh(x) + 0.1
        for _ in range(5):
            x = descend(x, depth - 1)
        return x

    return functools.partial(jit(descend), uniform(8), min(depth, 2) if small else depth)


for length in (10**power for power in range(1, 8)):
    by_hand = {"fori_loop": functools.partial(recurrence_by_hand, length)}
    peers = {"jax.jit": jax.jit} if length <= 1000 else {}
    add("scaling", f"rolled {length}", functools.partial(recurrence, length), by_hand, peers)
for length in (10, 100, 1000, 10_000):
    peers = {"jax.jit": jax.jit} if length <= 1000 else {}
    add("scaling", f"folded {length}", functools.partial(host_noise, length), {}, peers)
for length in (10**3, 10**6, 10**9):
    add("scaling", f"vectorized {length}", functools.partial(long_sum, length), {})
for depth in (1, 2, 4, 6):
    add("scaling", f"nested {depth}", functools.partial(deep, depth), {})

# Programs


def program(module, entry, *args):
    return getattr(importlib.import_module(f"programs.{module}"), entry)(*args)


for path in sorted(pathlib.Path(__file__).with_name("programs").glob("*.py")):
    by_hand = {"by hand": functools.partial(program, path.stem, "expert")}
    add("programs", path.stem, functools.partial(program, path.stem, "plain"), by_hand)
