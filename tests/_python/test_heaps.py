"""`heapq` and `bisect.insort` on items that depend on arrays leave the list as Python's do."""

import bisect
import collections
import heapq

import jax.numpy as jnp
import numpy as np
import pytest
from oracle import check, scenario

from autojit import autojit

SCORES = jnp.array([3.0, 1, 4, 1, 5, 9, 2, 6, 5, 3])


@pytest.mark.parametrize("swap", [heapq.heappushpop, heapq.heapreplace])
def test_the_callers_heap_keeps_the_best_three(swap):
    def offer(heap, loss, step):
        if len(heap) < 3:
            return heapq.heappush(heap, (float(loss), step))
        return swap(heap, (float(loss), step))

    def body(jit):
        heap = []
        return [jit(offer)(heap, loss, step) for step, loss in enumerate(SCORES[:6])], heap

    scenario(body)


def test_a_queue_of_traced_length_finds_shortest_paths():
    def distances(weights):
        found, queue = np.full(len(weights), np.inf), [(0.0, 0)]
        while queue:
            distance, node = heapq.heappop(queue)
            if distance < found[node]:
                found[node] = distance
                for other in range(len(weights)):
                    if weights[node, other] < 0.4:
                        heapq.heappush(queue, (distance + float(weights[node, other]), other))
        return found

    check(distances, (np.random.default_rng(0).random((8, 8)),))


def test_heapify_gives_the_librarys_own_order():
    def heap_of(scores):
        heapq.heapify(heap := scores.tolist())
        return heap

    check(heap_of, (SCORES[:7],))


@pytest.mark.parametrize("insert", [bisect.insort_left, bisect.insort_right])
def test_an_equal_item_goes_to_the_side_that_is_asked_for(insert):
    def in_order(scores):
        items = []
        for score in scores:
            insert(items, float(score))
        return items

    scenario(lambda jit: repr(jit(in_order)(jnp.array([0.0, 1, -0.0, -1]))))


def test_an_empty_heap_raises():
    def least_positive(scores):
        return heapq.heappop([float(score) for score in scores if score > 10])

    with pytest.raises(IndexError, match="index out of range"):
        autojit(least_positive)(SCORES)


def positives(x):
    return [float(v) for v in x if v > 2]


def queued(x):
    queue = []
    for at, v in enumerate(x):
        queue.append((int(v) // 2, at))
        if v > 4:
            queue.pop(0)
    return queue


def sorted_in_place(x):
    kept = positives(x)
    kept.sort(reverse=True)
    return kept, kept[len(kept) // 2] if kept else None


@pytest.mark.parametrize(
    "fn",
    [
        sorted_in_place,
        lambda x: sorted(positives(x)),
        lambda x: sorted(v for v in x if v > 2),
        lambda x: sorted(queued(x)),
        lambda x: sorted(queued(x), key=lambda pair: pair[0]),
        lambda x: sorted(queued(x), key=lambda pair: pair[0], reverse=True),
        lambda x: sorted([0.5] + positives(x), key=lambda v: -v),
        lambda x: [f(sorted(positives(x)), 5.0) for f in (bisect.bisect_left, bisect.bisect_right)],
    ],
)
def test_a_list_of_traced_length_is_sorted_and_searched(fn):
    check(fn, (SCORES,), (SCORES[::-1],), (-SCORES,), (SCORES + 5,))


def test_a_nan_that_is_filtered_out_is_not_sorted():
    check(lambda x: sorted(positives(x)), (SCORES.at[2].set(np.nan),))


def least_recently_used(x):
    cache, misses = [], 0
    for key in x.tolist():
        try:
            cache.remove(key)
        except ValueError:
            misses += 1
        cache.append(key)
        if len(cache) > 3:
            cache.pop(0)
    return cache, misses


def best_first(x):
    left, order = list(range(4)), []
    while left:
        order.append(min(left, key=lambda at: x[at]))
        left.remove(order[-1])
    return order


@pytest.mark.parametrize("fn", [least_recently_used, best_first])
def test_an_item_that_an_array_names_is_removed(fn):
    check(fn, (SCORES,), (SCORES[::-1] // 2,))


def test_an_item_is_removed_from_the_callers_list():
    def body(jit):
        names, marks = ["a", "b", "a"], [object, SCORES, len]
        jit(lambda: (names.remove("a"), marks.remove(object)))()
        return names, marks

    scenario(body)


def test_the_first_few_in_order_are_pythons():
    def leaders(x):
        tally = collections.Counter(low=0, middle=0, high=0)
        for v in x:
            tally["low" if v < 2 else "high" if v > 4 else "middle"] += 1
        nearest = heapq.nsmallest(2, range(len(x)), key=lambda i: abs(x[i] - 3))
        large = heapq.nlargest(3, [float(v) for v in x if v > 4])
        known = heapq.nlargest(2, [1.0, float("nan"), 3.0, 2.0, 5.0]), heapq.nlargest(0, x)
        return tally.most_common(2), tally.most_common(), nearest, large, known

    check(leaders, (jnp.arange(1.0, 8),), (jnp.arange(7.0) % 3,))


@pytest.mark.parametrize("losses", [[3.0, 1, 2, 0], [3.0, 1, 1, 0]], ids=["distinct", "tied"])
def test_an_entry_may_end_in_an_object_that_is_never_compared(losses):
    def body(jit):
        best = []

        @jit
        def keep(loss, step):
            heapq.heappush(best, (float(loss), step, {"weights": loss * 2}))

        for step, loss in enumerate(jnp.array(losses)):
            keep(loss, step)
        return best

    scenario(body)


def test_a_tie_goes_on_to_compare_lists():
    def first(x):
        return (float(x[0]), [2, 1]) < (float(x[1]), [2, 3])

    check(first, (jnp.array([2.0, 1]),), (jnp.array([1.0, 1]),), (jnp.array([0.0, 1]),))
