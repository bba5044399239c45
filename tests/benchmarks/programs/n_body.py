"""Leapfrog steps of a softened gravitational cluster, with a force for each pair of stars."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

STEP, SOFTENING, EVERY = 0.01, 0.05, 5


def problem(small):
    rng = np.random.default_rng(0)
    stars, steps = (6, 6) if small else (128, 100)
    position, velocity = jnp.asarray(rng.normal(size=(2, stars, 3)), jnp.float32)
    return position, 0.3 * velocity, jnp.asarray(rng.random(stars) / stars, jnp.float32), steps


def plain(jit, small):
    @jit
    def simulate(position, velocity, mass, steps):
        frames = []
        for step in range(steps):
            for i in range(len(mass)):
                pull = jnp.zeros(3)
                for j in range(len(mass)):
                    if i != j:
                        gap = position[j] - position[i]
                        pull += mass[j] * gap * lax.rsqrt(jnp.sum(gap**2) + SOFTENING) ** 3
                velocity = velocity.at[i].add(STEP * pull)
            position += STEP * velocity
            if step % EVERY == EVERY - 1:
                frames.append(position)
        return jnp.stack(frames)

    args = problem(small)
    return lambda: simulate(*args)


def expert(small):
    @jax.jit(static_argnums=3)
    def simulate(position, velocity, mass, steps):
        def leap(_, state):
            position, velocity = state
            gap = position[None] - position[:, None]
            weight = mass * lax.rsqrt(jnp.sum(gap**2, -1) + SOFTENING) ** 3
            velocity += STEP * jnp.sum(weight[..., None] * gap, 1)
            return position + STEP * velocity, velocity

        def frame(state, _):
            state = lax.fori_loop(0, EVERY, leap, state)
            return state, state[0]

        return lax.scan(frame, (position, velocity), length=steps // EVERY)[1]

    args = problem(small)
    return lambda: simulate(*args)
