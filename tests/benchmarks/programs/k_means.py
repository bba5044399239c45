"""Lloyd's algorithm, giving one point at a time to the nearest of the centres."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def problem(small):
    rng = np.random.default_rng(0)
    count, clusters, rounds = (10, 5, 2) if small else (5000, 16, 10)
    points = 4 * rng.normal(size=(clusters, 8))[np.arange(count) % clusters]
    points = jnp.asarray(points + rng.normal(size=points.shape), jnp.float32)
    return points, points[:clusters], rounds


def plain(jit, small):
    @jit
    def cluster(points, centres, rounds):
        for _ in range(rounds):
            sums, counts, inertia = jnp.zeros_like(centres), jnp.zeros(len(centres)), 0.0
            for point in points:
                nearest, least = 0, jnp.inf
                for k, centre in enumerate(centres):
                    distance = jnp.sum((point - centre) ** 2)
                    if distance < least:
                        nearest, least = k, distance
                sums, counts = sums.at[nearest].add(point), counts.at[nearest].add(1)
                inertia += least
            centres = sums / jnp.maximum(counts, 1)[:, None]
        return centres, inertia

    args = problem(small)
    return lambda: cluster(*args)


def expert(small):
    @jax.jit(static_argnums=2)
    def cluster(points, centres, rounds):
        def improve(_, state):
            distances = jnp.sum((points[:, None] - state[0]) ** 2, -1)
            nearest = distances.argmin(1)
            sums = jax.ops.segment_sum(points, nearest, len(centres))
            counts = jnp.bincount(nearest, length=len(centres))
            return sums / jnp.maximum(counts, 1)[:, None], distances.min(1).sum()

        return lax.fori_loop(0, rounds, improve, (centres, jnp.float32(0)))

    args = problem(small)
    return lambda: cluster(*args)
