"""An epsilon-greedy agent learns to balance a pole, one compiled call for each episode.

The environment, the draws, the clock, the log and the checkpoint all run on the host, at their
lines. Needs gymnasium and optax.
"""

import csv
import pathlib
import pickle
import random
import tempfile
import time

import gymnasium
import jax
import jax.numpy as jnp
import optax

from autojit import autojit


def values(params, state):
    return jnp.tanh(state @ params["hidden"] + params["bias"]) @ params["out"]


def error(params, state, action, target):
    return (values(params, state)[action] - target) ** 2


class Agent:
    def __init__(self, folder):
        first, second = jax.random.split(jax.random.key(0))
        self.params = {
            "hidden": 3 * jax.random.normal(first, (4, 64)),
            "bias": jax.random.normal(second, (64,)),
            "out": jnp.zeros((64, 2)),
        }
        self.optimizer = optax.sgd(0.005)
        self.moments = self.optimizer.init(self.params)
        self.env, self.rng, self.folder = gymnasium.make("CartPole-v1"), random.Random(0), folder
        self.episodes, self.epsilon, self.best = 0, 1.0, 0.0

    def act(self, state):
        if self.rng.random() < self.epsilon:
            return self.rng.randrange(2)
        return int(values(self.params, state).argmax())

    def learn(self, state, action, target):
        grads = jax.grad(error)(self.params, state, action, target)
        updates, self.moments = self.optimizer.update(grads, self.moments)
        self.params = optax.apply_updates(self.params, updates)

    @autojit.method
    def episode(self):
        began = time.perf_counter()
        state, score, done = jnp.asarray(self.env.reset(seed=self.episodes)[0]), 0.0, False
        while not done:
            action = self.act(state)
            seen, reward, fell, out_of_time, _ = self.env.step(action)
            after = jnp.asarray(seen)
            future = jnp.zeros(()) if fell else 0.95 * values(self.params, after).max()
            self.learn(state, action, reward + future)
            state, score, done = after, score + reward, fell or out_of_time
        self.episodes += 1
        self.epsilon = max(0.05, 0.98 * self.epsilon)
        with open(self.folder / "log.csv", "a", newline="") as log:
            csv.writer(log).writerow([self.episodes, score, time.perf_counter() - began])
        if score > self.best:
            self.best = score
            (self.folder / "best.pickle").write_bytes(pickle.dumps(self.params))


def main(episodes=200):
    with tempfile.TemporaryDirectory() as name:
        agent = Agent(folder := pathlib.Path(name))
        for _ in range(episodes):
            agent.episode()
        rows = list(csv.reader((folder / "log.csv").read_text().splitlines()))
        best = pickle.loads((folder / "best.pickle").read_bytes())
    scores, tenth = [float(row[1]) for row in rows], max(1, episodes // 10)
    print(f"mean score {sum(scores[:tenth]) / tenth:.0f} -> {sum(scores[-tenth:]) / tenth:.0f}")
    print(f"{sum(scores):.0f} steps in {sum(float(row[2]) for row in rows):.1f} s")
    print(f"{agent.episode.cache_info().misses} compilations")
    return scores, best, agent.rng.random()


if __name__ == "__main__":
    main()
