"""A small NNX language model, trained as a PyTorch user would write it.

The step has accumulation, a schedule, an average of the weights, periodic evaluation and early
stopping, all in plain Python, and is compiled twice at most. The model then generates text, with
a context that grows until a stop token. Needs flax and optax.
"""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from autojit import autojit


@dataclasses.dataclass
class Config:
    steps: int = 1000
    symbols: int = 11
    length: int = 12
    width: int = 32
    layers: int = 2
    batch_size: int = 16
    accumulate: int = 4
    warmup: int = 100
    learning_rate: float = 0.01
    average_every: int = 10
    evaluate_every: int = 100
    patience: int = 3


def sequences(config, count, rng):
    """Rows that count up from a random start, by a random stride."""
    start, stride = rng.integers(config.symbols, size=(2, count, 1))
    return jnp.asarray((start + stride * np.arange(config.length + 1)) % config.symbols)


class Block(nnx.Module):
    def __init__(self, width, rngs):
        self.norms = nnx.List([nnx.LayerNorm(width, rngs=rngs) for _ in range(2)])
        self.attend = nnx.MultiHeadAttention(2, width, decode=False, rngs=rngs)
        self.up = nnx.Linear(width, 4 * width, rngs=rngs)
        self.down = nnx.Linear(4 * width, width, rngs=rngs)

    def __call__(self, h, mask):
        h = h + self.attend(self.norms[0](h), mask=mask)
        return h + self.down(nnx.gelu(self.up(self.norms[1](h))))


class Transformer(nnx.Module):
    def __init__(self, config, rngs):
        self.embed = nnx.Embed(config.symbols, config.width, rngs=rngs)
        self.place = nnx.Embed(config.length, config.width, rngs=rngs)
        self.blocks = nnx.List([Block(config.width, rngs) for _ in range(config.layers)])
        self.head = nnx.Linear(config.width, config.symbols, rngs=rngs)

    def __call__(self, tokens):
        h = self.embed(tokens) + self.place(jnp.arange(tokens.shape[1]))
        for block in self.blocks:
            h = block(h, nnx.make_causal_mask(tokens))
        return self.head(h)


def loss_of(model, rows):
    logits = model(rows[:, :-1])
    return optax.softmax_cross_entropy_with_integer_labels(logits, rows[:, 1:]).mean()


class Trainer:
    def __init__(self, config, held_out):
        self.config, self.held_out = config, held_out
        self.model = Transformer(config, nnx.Rngs(0))
        self.average = nnx.clone(self.model)
        self.adam = optax.scale_by_adam()
        self.moments = self.adam.init(nnx.state(self.model))
        self.pending = jax.tree.map(jnp.zeros_like, nnx.state(self.model))
        self.step, self.losses, self.scores = 0, [], []
        self.best, self.stale = math.inf, 0

    def rate(self):
        config = self.config
        if self.step < config.warmup:
            return config.learning_rate * (self.step + 1) / config.warmup
        return config.learning_rate * (1 + math.cos(math.pi * self.step / config.steps)) / 2

    def update(self):
        steps, self.moments = self.adam.update(self.pending, self.moments)
        rate = self.rate()
        nnx.update(
            self.model, jax.tree.map(lambda p, s: p - rate * s, nnx.state(self.model), steps)
        )
        self.pending = jax.tree.map(jnp.zeros_like, self.pending)

    def evaluate(self):
        score = loss_of(self.average, self.held_out).item()
        self.scores.append(score)
        recent = self.losses[-50:]
        print(f"step {self.step}: loss {sum(recent) / len(recent):.2f}, held out {score:.2f}")
        if score < self.best - 0.01:
            self.best, self.stale = score, 0
        else:
            self.stale += 1

    @autojit.method
    def train_step(self, rows):
        """Take one batch, and return whether to go on."""
        config = self.config
        loss, grads = nnx.value_and_grad(loss_of)(self.model, rows)
        self.losses.append(loss.item())
        self.pending = jax.tree.map(lambda a, g: a + g / config.accumulate, self.pending, grads)
        self.step += 1
        if self.step % config.accumulate == 0:
            self.update()
        if self.step % config.average_every == 0:
            old, new = nnx.state(self.average), nnx.state(self.model)
            nnx.update(self.average, optax.incremental_update(new, old, 0.3))
        if self.step % config.evaluate_every == 0:
            self.evaluate()
        return self.stale < config.patience


def nucleus(logits, key, top_p):
    """One of the likeliest tokens, which together have the probability `top_p`."""
    order = jnp.argsort(-logits)
    chances = jax.nn.softmax(logits[order])
    kept = order[jnp.cumsum(chances) - chances < top_p]
    return kept[jax.random.categorical(key, logits[kept])]


@autojit
def generate(model, tokens, key, context, stop=0, top_p=0.9):
    """Continue a prompt until the stop token, or for 20 tokens."""
    for step in range(20):
        logits = model(tokens[None, -context:])[0, -1]
        token = nucleus(logits, jax.random.fold_in(key, step), top_p)
        tokens = jnp.append(tokens, token)
        if token == stop:
            break
    return tokens


def main(prompts=10, **settings):
    config, rng = Config(**settings), np.random.default_rng(0)
    trainer = Trainer(config, sequences(config, 128, rng))
    for _ in range(config.steps):
        if not trainer.train_step(sequences(config, config.batch_size, rng)):
            break
    print(f"{trainer.step} steps, best {trainer.best:.2f}")
    texts = []
    for length in range(2, 2 + prompts):
        prompt = jnp.asarray((1 + 3 * np.arange(length)) % config.symbols)
        texts.append(generate(trainer.model, prompt, jax.random.key(length), config.length))
        print(texts[-1])
    return trainer.step, trainer.losses, trainer.scores, texts


if __name__ == "__main__":
    main()
    print(Trainer.train_step.cache_info())
