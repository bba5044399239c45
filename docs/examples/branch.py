"""An `if` on an array's value, with no `lax.cond`."""

import jax
import jax.numpy as jnp

from autojit import autojit


@autojit
def log_mass(x):
    if x.sum() > 0:
        return jnp.log(x.sum())
    return -jnp.sum(x**2)


def main():
    results = []
    for x in jnp.array([[1.0, 3.0], [1.0, -1.0]]):
        # At the second `x` the logarithm has an infinite slope, which stays out of the gradient.
        value, gradient = log_mass(x), jax.grad(log_mass)(x)
        print(f"x = {x}: value {value:.3f}, gradient {gradient}")
        results.append((value, gradient))
    return results


if __name__ == "__main__":
    main()
