"""Containers that the device cannot hold stay on the host, and act as in Python."""

import collections
import concurrent.futures
import csv
import dataclasses
import functools
import heapq
import io
import itertools
import math
import queue
import random
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from behaviour import outcome, same_as_python
from oracle import assert_same, check, refused, scenario

from autojit import autojit

TOKENS = [(jnp.array(np.random.default_rng(k).integers(0, 3 + k, 12)),) for k in range(3)]
GRAPHS = [(jnp.array(np.random.default_rng(k).random((6, 6))),) for k in range(3)]


def entropy(tokens):
    counts = {}
    for token in tokens:
        counts[int(token)] = counts.get(int(token), 0) + 1
    print(counts, f"{len(counts)}")
    return -sum(n / 12 * math.log(n / 12) for n in counts.values()), sorted(counts.items()), counts


def bigrams(tokens):
    counts = collections.Counter()
    for pair in zip(tokens[:-1].tolist(), tokens[1:].tolist(), strict=True):
        counts[pair] += 1
    copy = collections.Counter(counts)
    copy[int(tokens[0]), 9] += 1
    return max(counts, key=counts.get), counts, copy


def groups(tokens):
    places, sizes = collections.defaultdict(list), []
    for at, token in enumerate(tokens):
        places[int(token)].append(at)
        sizes.append(len(places[int(token)]))
    return {key: sum(own) / len(own) for key, own in places.items()}, sizes


def set_algebra(tokens):
    members = {int(token) for token in tokens}
    members |= {int(tokens[0]) + 10}
    members.discard(int(tokens[1]))
    return sorted(members & {1, 2}), len(members), isinstance(members, set), members == {0}


@dataclasses.dataclass
class Visits:
    seen: set = dataclasses.field(default_factory=set)


def made_in_other_ways(tokens):
    left, zeros, visits = {0, 1} | {2}, dict.fromkeys([1, 2], 0).copy(), Visits()
    for token in tokens.tolist():
        left.discard(token)
        zeros[token] = 1
    visits.seen.update(int(token) for token in tokens if int(token) - 1 not in visits.seen)
    sizes = collections.Counter("big" if token > 1 else "small" for token in tokens)
    return left, zeros, visits, sizes.most_common()


def distinct_in_each_row(tokens):
    counts = []
    for row in tokens.reshape(4, 3):
        seen = set()
        for token in row:
            seen.add(int(token))
        counts.append(len(seen))
    return counts


def last_few(tokens):
    recent = collections.OrderedDict()
    for token in tokens.tolist():
        recent[token] = True
        recent.move_to_end(token)
        if len(recent) > 2:
            recent.popitem(last=False)
    return recent


@pytest.mark.parametrize(
    "fn",
    [entropy, bigrams, groups, set_algebra, made_in_other_ways, distinct_in_each_row, last_few],
)
def test_keys_from_tokens(fn):
    check(fn, *TOKENS)


def segments(tokens):
    done, current = [], []
    for token in tokens.tolist():
        if token == 0:
            done.append(current)
            current = []
        else:
            current.append(token)
    return done, current


def buckets(tokens):
    table = {}
    for at, token in enumerate(tokens.tolist()):
        if (bucket := table.get(token)) is None:
            bucket = table[token] = []
        bucket.append(at)
    return table


def tracks(tokens):
    found = []
    for token in tokens:
        for track in found:
            if track["token"] == token:
                track["count"] += 1
                break
        else:
            found.append({"token": token, "count": 1})
    return found


@pytest.mark.parametrize("fn", [segments, buckets, tracks])
def test_containers_that_an_array_chose_are_changed(fn):
    check(fn, *TOKENS)


def depths(weights):
    source = int(weights[0].argmin())
    depth, queue = {source: 0}, collections.deque([source])
    while queue:
        node = queue.popleft()
        for other in range(len(weights)):
            if weights[node, other] < 0.3 and other not in depth:
                depth[other] = depth[node] + 1
                queue.append(other)
    return depth


def frontiers(weights):
    frontier, seen, rounds = {0}, {0}, 0
    while frontier:
        reached = set()
        for node in frontier:
            for other in range(len(weights)):
                if weights[node, other] < 0.3 and other not in seen:
                    seen.add(other)
                    reached.add(other)
        frontier, rounds = reached, rounds + 1
    return rounds, sorted(seen)


def shortest_paths(weights):
    best, done, heap = {0: 0.0}, set(), [(0.0, 0)]
    while heap:
        length, node = heapq.heappop(heap)
        if node in done:
            continue
        done.add(node)
        for other in range(len(weights)):
            longer = length + float(weights[node, other])
            if longer < best.get(other, math.inf):
                best[other] = longer
                heapq.heappush(heap, (longer, other))
    return best


@pytest.mark.parametrize(
    "fn", [depths, frontiers, pytest.param(shortest_paths, marks=pytest.mark.long)]
)
def test_graph_searches(fn):
    check(fn, *GRAPHS)


@same_as_python(compiles=3, traces=4)
def test_the_callers_dict_grows_and_no_effect_is_repeated(jit):
    ids, rng = {0: 0, 1: 1}, random.Random(0)

    @jit
    def encode(tokens):
        print(rng.random(), len(ids))
        for token in tokens.tolist():
            ids[token] = ids.get(token, len(ids))
            print(token, rng.random())

    for tokens in [0, 1], [1, 5], [7, 5], [8, 9], [2, 3]:
        encode(jnp.array(tokens))
    return ids


def test_a_print_is_not_repeated_once_the_host_has_its_dict():
    def shows(x):
        table = {0: 0}
        print(table)
        table[int(x)] = 1

    check(shows, (jnp.int32(5),))


def test_a_raise_keeps_the_members_added_before_it():
    def body(jit):
        seen = set()

        @jit
        def admit(tokens):
            for token in tokens.tolist():
                if token in seen:
                    raise ValueError(f"{token} again")
                seen.add(token)

        return [outcome(admit, jnp.array(x)) for x in ([1, 2, 3], [4, 1, 5])], sorted(seen)

    scenario(body)


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2)])
def test_two_arguments_may_be_one_dict(order):
    def body(jit):
        a, b = {}, {}

        @jit
        def store(read, written, key):
            before = len(read)
            written[int(key)] = 1
            return before, len(read), read is written

        pairs = (a, b), (a, a), (b, b)
        return [store(*pairs[at], jnp.int32(at)) for at in order], a, b

    scenario(body)


def adds_in_place(x, seen, log):
    seen |= set(x.tolist())
    log += sorted(seen)
    log += dict_of(x, x).keys()


def test_an_operator_in_place_changes_the_callers_container():
    def body(jit):
        seen, log = {7}, [0]
        jit(adds_in_place)(jnp.array([3, 1]), seen, log)
        return sorted(seen), log

    scenario(body)


def test_an_object_in_the_hosts_container_has_the_calls_changes():
    def body(jit):
        agent, waiting = types.SimpleNamespace(age=0), queue.Queue()

        @jit
        def step(x):
            cells = {}
            cells.setdefault(int(x), []).append(agent)
            waiting.put(agent)
            agent.age += 1
            return cells[int(x)][0].age, waiting.get().age

        return [step(jnp.int32(k)) for k in range(3)]

    scenario(body)


def test_rows_of_a_table_are_updated_in_place():
    def body(jit):
        table = collections.defaultdict(lambda: np.zeros(2))

        @jit
        def learn(x):
            state = int(x.argmax())
            action = int(np.argmin(table[state]))
            table[state][action] += 0.5 * (float(x[0]) - table[state][action])

        for (weights,) in GRAPHS * 2:
            learn(weights[0])
        return dict(table)

    scenario(body)


@pytest.mark.parametrize("make", [lambda: np.zeros(2), types.SimpleNamespace])
def test_the_host_is_refused_a_copy_of_what_a_variable_holds(make):
    def stores(x):
        table, own = {}, make()
        table[int(x)] = table[int(x) + 1] = own
        return table

    with refused("kept-argument"):
        autojit(stores)(jnp.int32(1))


def test_the_host_is_refused_a_copy_of_a_history():
    def stores(x, steps, table):
        steps.append(int(x))
        table[int(x)] = list(steps)
        return len(table[int(x)])

    with refused("kept-argument"):
        autojit(stores)(jnp.int32(1), [], {})


@functools.singledispatch
def kind_of(value):
    return "other"


kind_of.register(dict, lambda _: "dict")


def looks_at_types(x):
    table, missing = {int(x): (1, 2)}, object()
    match table[int(x)]:
        case (_, second):
            return second, kind_of(table), table.get(9, missing) is missing


def test_patterns_dispatch_and_defaults():
    check(looks_at_types, (jnp.int32(1),), (jnp.int32(9),), (jnp.int32(2),))


def test_a_derivative_passes_by_a_set_and_is_refused_through_a_dict():
    def of_firsts(x, labels):
        seen, total = set(), 0.0
        for value, label in zip(x, labels.tolist(), strict=True):
            total += 0.0 if label in seen else value**2
            seen.add(label)
        return total

    def of_lasts(x, labels):
        return sum(dict_of(x, labels).values())

    x, labels = jnp.arange(4.0), jnp.array([0, 1, 0, 2])
    scenario(lambda jit: jax.grad(jit(of_firsts))(x, labels))
    with refused("needs-a-value"):
        jax.grad(autojit(of_lasts))(x, labels)


def dict_of(x, labels):
    return {int(label): value for value, label in zip(x, labels, strict=True)}


def test_a_derivative_still_crosses_a_dict_that_one_call_has_outgrown():
    def total(x, label):
        sums = {0: 0.0, 1: 0.0}
        sums[int(label)] = x * x
        return sums[0] + 2 * sums[1]

    def body(jit):
        return jit(total)(2.0, jnp.int32(5)), jax.grad(jit(total))(2.0, jnp.int32(1))

    scenario(body)


def test_a_list_that_the_call_drops_keeps_nothing_alive():
    def closing(log):
        try:
            yield
        finally:
            log.append("closed")

    def run(x):
        log = []
        sources = [closing(log)]
        next(sources[0])
        del sources
        return x * len(log)

    check(run, TOKENS[0])


def test_a_call_that_needs_no_host_gets_none_after_one_that_did():
    def squares(x, labels):
        return sum({int(label): x * x for label in labels}.values())

    def body(jit):
        return jit(squares)(2.0, jnp.arange(2)), jax.grad(jit(squares))(2.0, (0, 1))

    scenario(body)


def test_the_attributes_of_an_object_that_is_read_are_not_left_to_the_host():
    def bumps(x, attributes, owner):
        attributes["count"] += 1
        attributes[int(x)] = 1
        return owner.count

    owner = types.SimpleNamespace(count=1)
    with refused("hidden-state"):
        autojit(bumps)(jnp.int32(1), vars(owner), owner)


def test_a_tree_function_does_not_take_the_hosts_container_for_a_leaf():
    lists = iter([[1.0] * 70] * 2)
    with refused("needs-a-value"):
        autojit(lambda x: len(jax.tree.leaves({"own": dict_of(x, x)})))(jnp.arange(3))
    with refused("needs-a-value"):
        autojit(lambda x: len(jax.tree.leaves(next(lists))) if x > 0 else 0)(jnp.ones(()))


def test_an_array_in_a_dict_of_the_hosts_is_added_to_in_place():
    def sums(labels):
        totals = {}
        for at, label in enumerate(labels.tolist()):
            if label not in totals:
                totals[label] = np.zeros(2)
            totals[label] += np.array([at, label])
        return totals

    check(sums, *TOKENS)


def test_looking_up_a_nan_is_refused():
    def distinct(xs):
        seen = set()
        for x in xs.tolist():
            seen.add(x)
            seen.add(x)
        return len(seen)

    compiled = check(distinct, (jnp.array([1.0, 1, 2]),))
    with refused("needs-a-value"):
        compiled(jnp.array([1.0, jnp.nan, 2]))


def test_the_identity_of_an_array_that_comes_back_is_refused():
    @autojit
    def is_stored(xs):
        table = {}
        table[int(xs[0])] = xs
        return table[int(xs[0])] is xs

    with refused("ambiguous-object"):
        is_stored(jnp.ones(2))


def test_an_array_that_the_caller_takes_from_a_queue_has_no_derivative():
    waiting = queue.Queue()
    put = autojit(lambda x: waiting.put({"twice": 2 * x}))
    with refused("needs-a-value"):
        jax.grad(lambda x: put(x) or waiting.get()["twice"])(1.0)


@pytest.mark.parametrize(
    "use",
    [
        lambda counts: heapq.nlargest(2, counts, key=counts.get),
        lambda counts: (
            math.prod(k for k in counts),
            " ".join(f"{k}{n}" for k, n in counts.items()),
        ),
        lambda counts: list(itertools.accumulate(n for n in counts.values())),
    ],
)
def test_a_tally_is_summed_up(use):
    check(lambda tokens: use(collections.Counter(int(token) for token in tokens)), *TOKENS[:2])


def test_a_container_moves_to_the_host_after_another_refusal():
    def body(jit):
        frames = {}

        @jit
        def record(places):
            places = np.percentile(places, 30) + places
            frames[round(float(jnp.sum(places)), 2)] = len(places)

        for count in range(10, 17):
            record(np.arange(float(count)))
        return frames

    scenario(body)


def test_a_loss_is_written_to_a_table_under_its_own_gradient():
    table = csv.writer(text := io.StringIO())

    @autojit
    def loss(x):
        table.writerow(["loss", total := (x * x).sum()])
        return total

    assert_same(jax.grad(loss)(jnp.ones(2)), jnp.full(2, 2, jnp.float32))
    assert text.getvalue().split() == ["loss,2.0"]


def test_an_array_that_the_caller_takes_from_a_future_has_no_derivative():
    future = concurrent.futures.Future()
    finish = autojit(lambda x: future.set_result(2 * x))
    with refused("needs-a-value"):
        jax.grad(lambda x: finish(x) or future.result())(1.0)


def test_a_nan_is_refused_as_a_key():
    def shared(x):
        first, second = set(), set()
        for value in x.tolist():
            first.add(value)
            second.add(value)
        return len(first & second)

    with refused("needs-a-value"):
        check(shared, (jnp.array([1.0, 1, 2]),))(jnp.array([1.0, jnp.nan, 2]))
