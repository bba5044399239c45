"""The same four programs under `jax.jit` and under autojit, checked against plain Python."""

import time

import jax
import jax.numpy as jnp
import numpy as np

from autojit import autojit


def flood(rain):
    """A river's mean level on the days that it floods: a loop, a write in place and a mask."""
    level = np.array(rain, float)
    for day in range(1, len(level)):
        level[day] += 0.5 * level[day - 1]
    return level[level > 2].mean()


def gravity(positions, masses):
    """The potential energy of a star cluster, pair by pair."""
    energy = 0.0
    for i in range(len(masses)):
        for j in range(len(masses)):
            if i != j:
                distance = jnp.sqrt(jnp.sum((positions[i] - positions[j]) ** 2))
                energy -= 0.5 * masses[i] * masses[j] / distance
    return energy


def conjugate_gradient(apply, b):
    """Solve `apply(x) = b`: a function as an argument, and a loop that stops on its data."""
    x, residual, direction = jnp.zeros_like(b), b, b
    while (error := residual @ residual) > 1e-8:
        image = apply(direction)
        step = error / (direction @ image)
        x, residual = x + step * direction, residual - step * image
        direction = residual + (residual @ residual) / error * direction
    return x


def screened_poisson(u):
    return 2.1 * u - jnp.roll(u, 1) - jnp.roll(u, -1)


class Regression:
    """A model that keeps its weights on `self`."""

    def __init__(self, features):
        self.weights = jnp.zeros(features)

    def fit(self, inputs, targets):
        for x, y in zip(inputs, targets, strict=True):
            self.weights -= 0.01 * (x @ self.weights - y) * x


def measure(run):
    """The result, the time of the first call, and the best time of a later one."""
    times = []
    for _ in range(4):
        start = time.perf_counter()
        result = jax.block_until_ready(run())
        times.append(time.perf_counter() - start)
    return result, times[0], min(times[1:])


def compare(title, program):
    """Run `program(jit)` with each decorator, and print one row for each."""
    print(f"\n{title}")
    expected = program(lambda fn: fn)()
    for name, jit in [("jax.jit", jax.jit), ("autojit", autojit)]:
        try:
            result, first, later = measure(program(jit))
        except TypeError as error:
            if jit is autojit:
                raise
            print(f"  {name}   raises {type(error).__name__}")
            continue
        np.testing.assert_allclose(result, expected, rtol=1e-3, atol=1e-4)
        print(f"  {name}   first call {first:6.2f} s   later calls {later * 1e6:7.0f} us")


def main(stars=16):
    rng = np.random.default_rng(0)
    positions, masses = jnp.asarray(rng.normal(size=(stars, 3))), jnp.asarray(rng.random(stars))
    source = jnp.asarray(rng.normal(size=1000))
    inputs = jnp.asarray(rng.normal(size=(500, 8)))
    targets = inputs @ jnp.arange(8.0)

    rain = jnp.asarray(rng.exponential(size=10_000))

    def river(jit):
        level = jit(flood)
        return lambda: level(rain)

    def cluster(jit):
        energy = jit(gravity)
        return lambda: energy(positions, masses)

    def solver(jit):
        solve = jit(conjugate_gradient)
        return lambda: solve(screened_poisson, source)

    def training(jit):
        fit = jit(Regression.fit)

        def run():
            model = Regression(8)
            fit(model, inputs, targets)
            return model.weights

        return run

    print(f"JAX {jax.__version__} on {jax.default_backend()}")
    compare("NumPy in place, and a mask: a river over 10,000 days", river)
    slopes = jax.grad(autojit(flood))(rain)
    print(f"  Its gradient says that the rain of day {slopes.argmax()} matters most.")
    compare(f"Nested loops: the energy of {stars} stars", cluster)
    compare("A function argument and a `while` on data: a solver with 1,000 unknowns", solver)
    compare("State on `self`: 500 steps of gradient descent", training)
    print("\nEvery result above agrees with plain Python's.")


if __name__ == "__main__":
    main()
