"""The most likely path through a hidden Markov model, one state and one predecessor at a time."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def problem(small):
    rng = np.random.default_rng(0)
    states, length = (5, 7) if small else (48, 1000)
    move, emit = (np.log(rng.dirichlet(np.ones(n), states)) for n in (states, 20))
    symbols = jnp.asarray(rng.integers(20, size=length), jnp.int32)
    return jnp.asarray(move, jnp.float32), jnp.asarray(emit, jnp.float32), symbols


def plain(jit, small):
    @jit
    def decode(move, emit, symbols):
        states = range(len(move))
        score, pointers = emit[:, symbols[0]], []
        for symbol in symbols[1:]:
            scores, sources = [], []
            for state in states:
                best, source = -jnp.inf, 0
                for before in states:
                    candidate = score[before] + move[before, state]
                    if candidate > best:
                        best, source = candidate, before
                scores.append(best + emit[state, symbol])
                sources.append(source)
            score = jnp.stack(scores)
            pointers.append(jnp.array(sources))
        path = [jnp.argmax(score)]
        for sources in reversed(pointers):
            path.append(sources[path[-1]])
        return score.max(), jnp.stack(path[::-1])

    args = problem(small)
    return lambda: decode(*args)


def expert(small):
    @jax.jit
    def decode(move, emit, symbols):
        def forward(score, symbol):
            candidates = score[:, None] + move
            return candidates.max(0) + emit[:, symbol], candidates.argmax(0)

        score, pointers = lax.scan(forward, emit[:, symbols[0]], symbols[1:])
        last = jnp.argmax(score)
        _, path = lax.scan(lambda at, sources: (sources[at],) * 2, last, pointers, reverse=True)
        return score.max(), jnp.append(path, last)

    args = problem(small)
    return lambda: decode(*args)
