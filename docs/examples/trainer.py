"""A compiled method of a trainer that owns a model, an optimizer and a dataset.

Needs flax and optax.
"""

import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from autojit import autojit


class Trainer:
    def __init__(self, dataset):
        self.model = nnx.Linear(3, 1, rngs=nnx.Rngs(0))
        self.optimizer = nnx.Optimizer(self.model, optax.sgd(0.1), wrt=nnx.Param)
        self.dataset = dataset  # `step` never reads it, so its size costs nothing.
        self.steps = 0
        self.losses = []

    @autojit.method
    def step(self, x, y):
        loss, grads = nnx.value_and_grad(lambda model: jnp.mean((model(x) - y) ** 2))(self.model)
        self.optimizer.update(self.model, grads)
        self.steps += 1
        self.losses.append(loss)

    def fit(self):
        for x, y in self.dataset:
            self.step(x, y)


def main(batches=200):
    inputs = np.random.default_rng(0).normal(size=(batches, 16, 3)).astype(np.float32)
    trainer = Trainer([(x, x.sum(axis=1, keepdims=True)) for x in inputs])
    trainer.fit()
    print(f"loss {trainer.losses[0]:.3f} -> {trainer.losses[-1]:.3f}")
    print(f"{trainer.steps} steps, {trainer.step.cache_info().misses} compilations")
    return trainer.steps, trainer.losses, trainer.model.kernel[...]


if __name__ == "__main__":
    main()
