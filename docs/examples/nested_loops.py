"""Three nested loops, whose compile time does not depend on their length."""

import time

import jax
import jax.numpy as jnp

from autojit import autojit


@autojit
def count_triangles(linked):
    """How many triples of nodes are all linked to each other."""
    n, count = len(linked), 0
    for i in range(n):
        for j in range(n):
            for k in range(n):
                count += linked[i, j] * linked[j, k] * linked[k, i]
    return count // 6


def main(sizes=(10, 100, 300)):
    counts = []
    for n in sizes:
        upper = jnp.triu(jax.random.bernoulli(jax.random.key(0), 0.5, (n, n)), 1).astype(int)
        linked = upper + upper.T
        start = time.perf_counter()
        counts.append(count_triangles(linked).block_until_ready())
        seconds = time.perf_counter() - start
        print(f"{n**3:>10,} iterations: {counts[-1]:>7,} triangles, first call {seconds:.2f} s")
    return counts


if __name__ == "__main__":
    main()
