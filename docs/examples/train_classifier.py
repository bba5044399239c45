"""A Flax NNX training script. The port to autojit is its two `@autojit.method` lines.

It has dropout, batch normalization, a schedule, metrics, logging, and a guard against bad
steps. A whole epoch is one program. Needs flax and optax.
"""

import dataclasses
import logging

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from autojit import autojit

log = logging.getLogger(__name__)


@dataclasses.dataclass
class Config:
    points: int = 4096
    classes: int = 3
    width: int = 64
    batch_size: int = 64
    epochs: int = 10
    learning_rate: float = 0.02
    log_every: int = 200


def spirals(points, classes, seed):
    rng = np.random.default_rng(seed)
    labels, radius = rng.integers(classes, size=points), rng.uniform(0.1, 1, points)
    angle = 2 * np.pi * labels / classes + 5 * radius + rng.normal(0, 0.2, points)
    inputs = radius[:, None] * np.stack([np.cos(angle), np.sin(angle)], axis=1)
    return jnp.asarray(inputs), jnp.asarray(labels)


class Classifier(nnx.Module):
    def __init__(self, config, rngs):
        self.first = nnx.Linear(2, config.width, use_bias=False, rngs=rngs)
        self.norm = nnx.BatchNorm(config.width, momentum=0.9, rngs=rngs)
        self.second = nnx.Linear(config.width, config.width, rngs=rngs)
        self.dropout = nnx.Dropout(0.1, rngs=rngs)
        self.head = nnx.Linear(config.width, config.classes, rngs=rngs)

    def __call__(self, x):
        x = nnx.relu(self.norm(self.first(x)))
        return self.head(self.dropout(nnx.relu(self.second(x))))


def cross_entropy(model, x, y):
    logits = model(x)
    return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean(), logits


class Trainer:
    def __init__(self, config):
        self.config = config
        self.model = Classifier(config, nnx.Rngs(0))
        steps = config.epochs * config.points // config.batch_size
        schedule = optax.cosine_decay_schedule(config.learning_rate, steps)
        self.optimizer = nnx.Optimizer(self.model, optax.adamw(schedule), wrt=nnx.Param)
        self.metrics = nnx.MultiMetric(
            loss=nnx.metrics.Average("loss"), accuracy=nnx.metrics.Accuracy()
        )
        self.key = jax.random.key(0)
        self.step = 0
        self.skipped = 0
        self.history = []

    def train_step(self, x, y):
        (loss, logits), grads = nnx.value_and_grad(cross_entropy, has_aux=True)(self.model, x, y)
        if jnp.isfinite(loss):
            self.optimizer.update(self.model, grads)
            self.metrics.update(loss=loss, logits=logits, labels=y)
        else:
            self.skipped += 1
        self.step += 1
        if self.step % self.config.log_every == 0:
            log.info(f"step {self.step}: loss {loss:.3f}")

    @autojit.method
    def train_epoch(self, inputs, labels):
        self.model.train()
        self.metrics.reset()
        self.key, key = jax.random.split(self.key)
        order = jax.random.permutation(key, len(inputs))
        for start in range(0, len(inputs), self.config.batch_size):
            batch = order[start : start + self.config.batch_size]
            self.train_step(inputs[batch], labels[batch])
        self.history.append(self.metrics.compute())

    @autojit.method
    def evaluate(self, inputs, labels):
        self.model.eval()
        return float(jnp.mean(self.model(inputs).argmax(axis=1) == labels))


def main(**settings):
    config = Config(**settings)
    train, test = (spirals(config.points, config.classes, seed) for seed in (0, 1))
    trainer = Trainer(config)
    for epoch in range(config.epochs):
        trainer.train_epoch(*train)
        accuracy = trainer.evaluate(*test)
        print(
            f"epoch {epoch}: loss {trainer.history[-1]['loss']:.3f}, test accuracy {accuracy:.1%}"
        )
    print(f"{trainer.step} steps, {trainer.skipped} skipped")
    return trainer.step, trainer.skipped, trainer.history, trainer.model.head.kernel[...]


if __name__ == "__main__":
    logging.basicConfig(format="%(name)s: %(message)s")
    log.setLevel(logging.INFO)
    logging.getLogger("autojit").setLevel(logging.INFO)
    main()
