"""The price of an Asian option with a barrier, simulated one path and one day at a time."""

import jax
import jax.numpy as jnp
from jax import lax, random

DRIFT, STRIKE, BARRIER = 0.0002, 100.0, 120.0


def problem(small):
    return random.key(0), jnp.float32(100), jnp.float32(0.015), *((6, 6) if small else (4000, 64))


def plain(jit, small):
    @jit
    def price(key, spot, volatility, paths, days):
        total = 0.0
        for _ in range(paths):
            key, draw = random.split(key)
            level, average, highest = spot, 0.0, spot
            for shock in random.normal(draw, (days,)):
                level *= jnp.exp(DRIFT + volatility * shock)
                average += level / days
                highest = max(highest, level)
            if highest < BARRIER:
                total += max(average - STRIKE, 0.0)
        return total / paths

    args = problem(small)
    return lambda: price(*args)


def expert(small):
    @jax.jit(static_argnums=(3, 4))
    def price(key, spot, volatility, paths, days):
        def day(state, shocks):
            level, average, highest = state
            level *= jnp.exp(DRIFT + volatility * shocks)
            return (level, average + level / days, jnp.maximum(highest, level)), None

        _, draws = lax.scan(lambda key, _: tuple(random.split(key)), key, length=paths)
        shocks = jax.vmap(lambda draw: random.normal(draw, (days,)), out_axes=1)(draws)
        start = jnp.full(paths, spot)
        (_, average, highest), _ = lax.scan(day, (start, jnp.zeros(paths), start), shocks)
        return jnp.where(highest < BARRIER, jnp.maximum(average - STRIKE, 0), 0).mean()

    args = problem(small)
    return lambda: price(*args)
