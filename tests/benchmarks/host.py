"""What a host call costs, and the first call on JAX libraries that autojit follows.

python tests/benchmarks/host.py   (needs blackjax, jraph and gymnax)

A first call is the least CPU time of two fresh processes. The other figures are least times too.
"""

import importlib
import random
import subprocess
import sys
import time
import timeit

import jax
import jax.numpy as jnp
import numpy as np

from autojit import autojit


def blackjax():
    import blackjax

    nuts = blackjax.nuts(lambda x: -0.5 * jnp.sum(x**2), 0.1, jnp.ones(10))

    def sample(key, state):
        for each in jax.random.split(key, 50):
            state, _ = nuts.step(each, state)
        return state.position

    return sample, (jax.random.key(0), nuts.init(jnp.ones(10)))


def jraph():
    import jraph

    network = jraph.GraphNetwork(
        update_edge_fn=lambda edges, sent, received, _: jnp.tanh(edges + sent - received),
        update_node_fn=lambda nodes, sent, received, _: nodes + 0.1 * (sent + received),
    )
    ring, features = jnp.arange(30), jnp.linspace(0, 1, 120).reshape(30, 4)
    sizes = jnp.array([30])
    graph = jraph.GraphsTuple(features, features, ring, jnp.roll(ring, 1), None, sizes, sizes)

    def propagate(graph):
        for _ in range(10):
            graph = network(graph)
        return graph.nodes

    return propagate, (graph,)


def gymnax():
    import gymnax

    env, params = gymnax.make("CartPole-v1")

    def rollout(key):
        seen, state = env.reset(key, params)
        total = jnp.zeros(())
        for each in jax.random.split(key, 100):
            seen, state, reward, *_ = env.step(each, state, (seen[2] > 0).astype(int), params)
            total += reward + seen[0]
        return total

    return rollout, (jax.random.key(0),)


def first_call(name, mode):
    fn, args = globals()[name]()
    if mode == "trusted":
        autojit.skip(importlib.import_module(name))
    began = time.process_time()
    result = jax.block_until_ready(autojit(fn)(*args))
    spent = time.process_time() - began
    return spent, float(jnp.abs(result).sum())


def measured(name, mode):
    command = [sys.executable, __file__, name, mode]
    return min([*map(float, subprocess.check_output(command).split())] for _ in range(2))


def microseconds(fn, calls):
    compiled, x = autojit(fn), jnp.ones(4)
    return min(timeit.repeat(lambda: compiled(x).block_until_ready(), number=calls)) / calls * 1e6


def walk(x):
    for _ in range(1000):
        x = 0.5 * x + random.random()
    return x


if __name__ == "__main__":
    if sys.argv[1:]:
        print(*first_call(*sys.argv[1:]))
    else:
        plain, drawn = (
            microseconds(fn, 2000) for fn in (lambda x: x + 1, lambda x: x + random.random())
        )
        print(f"a call with a draw: {drawn:.0f} µs, against {plain:.0f} with none")
        print(f"a draw in a compiled loop: {microseconds(walk, 2) / 1000:.0f} µs")
        for name in "blackjax", "jraph", "gymnax":
            (followed, got), (trusted, want) = measured(name, "followed"), measured(name, "trusted")
            np.testing.assert_allclose(got, want, rtol=1e-3)
            print(f"{name}: {followed:.2f} s, {followed / trusted:.2f} times trusted")
