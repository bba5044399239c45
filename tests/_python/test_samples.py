"""Picking from a list that grows between calls, as from a replay buffer, needs one program."""

import collections
import random

import jax.numpy as jnp
import numpy as np
import pytest
from behaviour import same_as_python
from oracle import scenario

STATES = np.random.default_rng(0).normal(size=(20, 2))
PICKS = {
    "sample": lambda memory: random.sample(memory, 8),
    "indices": lambda memory: [memory[i] for i in np.random.randint(0, len(memory), 8)],
}


@pytest.mark.parametrize("pick", PICKS)
@pytest.mark.parametrize("make", [list, lambda: collections.deque(maxlen=40)])
@pytest.mark.parametrize("prints", [False, True])
def test_a_replay_buffer(pick, make, prints):
    @same_as_python(compiles=6, traces=7)
    def program(jit):
        random.seed(0)
        np.random.seed(0)
        memory, states, choose = make(), [*STATES], PICKS[pick]

        @jit
        def learn(weights, state, following):
            memory.append((state, int(jnp.argmax(weights * state)), following))
            if prints and weights[0] > 0:  # The draw is then made in the program.
                print("ahead")
            if len(memory) < 8:
                return weights
            before, actions, after = map(jnp.array, zip(*choose(memory), strict=True))
            return weights + 0.1 * ((after - before) * actions[:, None]).mean(0)

        weights = jnp.ones(2)
        for step in range(19):
            weights = learn(weights, states[step], states[step + 1])
        return weights, [*memory]

    program()


@pytest.mark.parametrize("convert", [int, jnp.int32])
def test_a_write_to_a_picked_item_reaches_the_list(convert):
    def body(jit):
        rows = []

        @jit
        def bump(at):
            rows.append(np.ones(2))
            row = rows[int(at)]
            row[0] += 1
            return row.sum(), rows[-1].sum(), rows[0].sum()

        return [bump(convert(at)) for at in (0, 0, -1, 1, -4)], rows

    scenario(body)
