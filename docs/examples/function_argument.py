"""A function as an argument, with no `static_argnums`."""

import jax.numpy as jnp

from autojit import autojit


@autojit
def integrate(f, low, high, points=1001):
    x = jnp.linspace(low, high, points)
    return jnp.trapezoid(f(x), x)


def main():
    areas = [integrate(jnp.sin, 0.0, jnp.pi)]
    print(f"sin from 0 to pi: {areas[-1]:.4f}")

    # Each lambda is a new object, but has the same code. The array that it captures is an input.
    for rate in jnp.array([0.5, 1.0, 2.0]):
        areas.append(integrate(lambda x, rate=rate: jnp.exp(-rate * x), 0.0, jnp.pi))
        print(f"exp(-{rate} x) from 0 to pi: {areas[-1]:.4f}")
    print(f"{len(areas)} calls, {integrate.cache_info().misses} compilations")
    return areas


if __name__ == "__main__":
    main()
