"""A NumPy array that a library copies, moves or maps over stays NumPy's, with its views."""

import bisect
import collections
import copy
import heapq
import statistics
import types

import einops
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from oracle import scenario


def deep_copies(rows):
    space = types.SimpleNamespace(rows=rows * 0.1, seed=(rows * 2**40).astype(int))
    table = collections.UserDict(rows=space.rows)
    return vars(copy.deepcopy(space)), copy.deepcopy(table).data


def averages_trees(rows):
    tree = {"numpy": rows + 1e8, "jax": jnp.asarray(rows)}
    return optax.incremental_update(tree, tree, 0.1), eqx.apply_updates([rows], [rows])


def summarizes(rows):
    column = rows[:, 0]
    return statistics.mean(column), rows / statistics.stdev(column[column > 0])


def pushes(rows):
    heap = []
    for row in rows:
        heapq.heappush(heap, (row[0], row))
    rows *= 10
    return heap


def inserts(rows):
    ordered = []
    for row in rows:
        bisect.insort(ordered, (row[0], row))
    ordered[0][1][1] = 7
    return rows


def rotates(rows):
    queue = collections.deque(rows)
    queue.rotate(int(rows[:, 0].argmin()))
    rows *= 10
    return queue[0]


def steps(rows):
    optimizer = optax.sgd(0.1)
    return optimizer.update(rows, optimizer.init(rows))[0], jax.named_call(lambda x: x / 3)(rows)


def writes_to_a_variable(rows):
    variable = nnx.Variable(rows)
    tail = variable[1:]
    tail += 1e-9
    variable[0] = variable[1] / 3
    return rows, nnx.Variable(0).replace(rows)[...]


def unpacks(rows):
    first, _ = einops.unpack(rows, [(1,), (2,)], "* n")
    rows += 10
    return first


def repeats_and_packs(rows):
    tiled = einops.repeat(rows + 1e-9, "a b -> a b 2")
    tiled[0, 0, 0] = 5
    return tiled, einops.einsum(rows, rows, "a b, a b -> a"), einops.pack([rows, rows], "* b")[0]


class Converted(eqx.Module):
    rows: np.ndarray = eqx.field(converter=np.asarray)


def converts(rows):
    Converted(rows).rows[1] = 99
    return rows


@pytest.mark.parametrize(
    "fn",
    [
        deep_copies,
        averages_trees,
        summarizes,
        pushes,
        inserts,
        rotates,
        steps,
        writes_to_a_variable,
        unpacks,
        repeats_and_packs,
        converts,
    ],
)
def test_it_is_as_in_python(fn):
    scenario(lambda jit: [jit(fn)(np.array([[3.0, 1], [1, 2], [2, 3]]) * k) for k in (1, 2)])
