"""A whole epoch over a jittable data loader as a plain loop, with no `lax.scan`.

Needs cyreal.
"""

import jax
import jax.numpy as jnp
import numpy as np
from cyreal.loader import DataLoader
from cyreal.sources import ArraySource
from cyreal.transforms import BatchTransform

from autojit import autojit


def squared_error(weights, batch, mask):
    return jnp.sum(mask * (batch["x"] @ weights - batch["y"]) ** 2) / mask.sum()


@autojit
def epoch(loader, state, weights):
    losses = []
    for _ in range(loader.steps_per_epoch):
        batch, state, mask = loader.next(state)
        loss, gradient = jax.value_and_grad(squared_error)(weights, batch, mask)
        weights -= 0.002 * gradient
        losses.append(loss)
    return state, weights, jnp.stack(losses).mean()


def main(rows=10_000, epochs=3):
    x = np.random.default_rng(0).normal(size=(rows, 3)).astype(np.float32)
    source = ArraySource({"x": x, "y": x.sum(axis=1)}, ordering="shuffle")
    loader = DataLoader([source, BatchTransform(batch_size=16)])
    state, weights = loader.init_state(jax.random.key(0)), jnp.zeros(3)
    for number in range(epochs):
        state, weights, loss = epoch(loader, state, weights)
        print(f"epoch {number}: {loader.steps_per_epoch} steps, mean loss {loss:.5f}")
    print(f"{epochs} epochs, {epoch.cache_info().misses} compilations")
    return weights, loss


if __name__ == "__main__":
    main()
