"""The cache is bounded and keeps nothing alive, and objects and classes stay as they were."""

import copy
import dataclasses
import gc
import pickle
import sys
import weakref

import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from oracle import assert_same, check, printing

from autojit import autojit
from autojit._dispatch import cache

X = jnp.ones(3)


class Tank:
    def __init__(self):
        self.level, self.fills = jnp.zeros(3), 0

    def __len__(self):
        return 3

    def pour(self, flow):
        self.level = self.level + flow / len(self)
        self.fills += 1
        return self

    __call__ = pour
    fill = autojit.method(pour)

    @autojit.method
    def report(self, flow):
        print(self.fills, self.level + flow)
        autojit.on_host(self.note)(flow)

    def note(self, flow):
        pass

    @autojit.method
    def check(self, flow):
        if flow.sum() > 0:
            raise ValueError(self)


def catching(fn, *args):
    try:
        fn(*args)
    except ValueError:
        pass


USES = {
    "method": lambda tank: tank.fill(X),
    "effects": lambda tank: printing(tank.report, X),
    "exception": lambda tank: catching(tank.check, X),
    "bound method": lambda tank: autojit(tank.pour)(X),
    "callable object": lambda tank: autojit(tank)(X),
    "closure": lambda tank: autojit(lambda: tank.pour(X))(),
    "default": lambda tank: autojit(lambda own=tank: own.pour(X))(),
    "explain": lambda tank: autojit.explain(tank.fill, X),
    "verify": lambda tank: autojit.verify(tank.fill, X),
}


@pytest.mark.parametrize("use", USES)
def test_no_instance_and_none_of_its_arrays_is_kept_alive(use):
    Tank.fill.clear_cache()
    tank = Tank()
    references = [weakref.ref(tank), weakref.ref(tank.level)]
    for _ in range(2):
        USES[use](tank)
    references.append(weakref.ref(tank.level))
    del tank
    if use in ("effects", "exception", "verify"):
        gc.collect()
    assert [reference() for reference in references] == [None] * 3


def test_many_models_share_one_program():
    apply = autojit(lambda model, x: model(x))
    models = [nnx.Linear(3, 3, rngs=nnx.Rngs(seed)) for seed in range(3)]
    for model in models * 2:
        assert_same(apply(model, X), model(X))
    wider = nnx.Linear(3, 3, rngs=nnx.Rngs(0))
    wider.extra = nnx.Param(X)
    apply(wider, X)
    assert apply.cache_info().misses == 1


def blocks_gained(action, times):
    for _ in range(50):
        action()
    gc.collect()
    before = sys.getallocatedblocks()
    for _ in range(times):
        action()
    gc.collect()
    return sys.getallocatedblocks() - before


def test_memory_is_flat_over_calls_and_over_instances():
    tank, flows = Tank(), [X, jnp.ones(())]
    assert blocks_gained(lambda: [tank.fill(flow) for flow in flows], 2000) < 500
    assert blocks_gained(lambda: Tank().fill(X), 1000) < 500
    assert blocks_gained(lambda: autojit(Tank().pour)(X), 1000) < 500
    assert blocks_gained(lambda: printing(Tank().report, X), 300) < 600


@pytest.mark.filterwarnings("ignore::autojit.AutojitWarning")
def test_the_least_recently_used_program_goes_first(monkeypatch):
    monkeypatch.setattr(cache, "PROGRAMS", 3)
    double = autojit(lambda x: 2 * x)

    def compiles(name):
        before, x = double.cache_info().misses, jnp.ones("abcd".index(name))
        assert_same(double(x), 2 * x)
        return double.cache_info().misses > before

    assert [text for text in "abcadacbcad" if compiles(text)] == list("abcdbd")
    assert double.cache_info().currsize == 3


def test_the_cache_holds_512_programs():
    store = cache.Cache()
    for _ in range(600):
        store.add(type("Program", (), {})())
    assert len(store.programs) == Tank.fill.cache_info().maxsize == 512


def test_objects_pickle_and_classes_are_untouched_after_a_call():
    before = dict(vars(Tank))
    Tank.fill.clear_cache()
    tank = Tank().fill(X)
    assert dict(vars(Tank)) == before
    for twin in pickle.loads(pickle.dumps(tank)), copy.deepcopy(tank):
        assert_same(vars(twin.fill(X)), vars(Tank().pour(X).pour(X)))


def test_results_are_new_objects_with_their_sharing_and_cycles():
    @dataclasses.dataclass
    class Pair:
        left: object
        right: object

    @autojit
    def build(x):
        shared, loop = [x + 1], []
        loop.append(loop)
        return Pair(shared, {"again": shared}), (loop, shared, None if x[0] > 0 else shared)

    (pair, (loop, shared, chosen)), (other, _) = build(X), build(X)
    assert pair.left is pair.right["again"] is shared and chosen is None
    assert loop[0] is loop and other.left is not shared


def test_a_thousand_arrays_on_an_object_are_each_read_and_written():
    class Bank:
        def __init__(self):
            self.cells = {f"c{i}": jnp.asarray(np.int32(i)) for i in range(1000)}

        @autojit.method
        def turn(self):
            names, values = list(self.cells), list(self.cells.values())
            self.cells = dict(zip(names, [*values[1:], values[0] + 1000]))

    bank = Bank()
    bank.turn(), bank.turn()
    assert [int(x) for x in bank.cells.values()] == list(range(2, 1002))
    assert Bank.turn.cache_info().misses == 1


HOSTILE = [
    "class",
    "a b",
    "'\"",
    "x\nraise SystemExit",
    "{0}",
    "v0",
    "k0",
    "MISS",
    "fn",
    "@fn",
    "+=",
    "é",
    "",
]


def test_names_and_keys_are_only_data():
    class Bag:
        pass

    def bump(bag, table, **named):
        for name in HOSTILE:
            setattr(bag, name, getattr(bag, name) + table[name] + named[name])
            table[name] = named[name] * 2
        return dict(named), copy.copy(bag).__dict__

    def run(fn):
        bag, table = Bag(), dict.fromkeys(HOSTILE, X)
        vars(bag).update(table)
        return [fn(bag, table, **dict.fromkeys(HOSTILE, X * n)) for n in range(2)], vars(bag), table

    assert_same(run(autojit(bump)), run(bump))


def test_parameters_and_slots_may_have_the_names_that_generated_code_uses():
    class Slotted:
        __slots__ = ("MISS", "k0", "class", "v1")

    def mix(run, fn, v0, o=1, *ready, r1=2, MISS=3, **k0):
        return run.MISS + run.k0 * fn + getattr(run, "class") * v0 + run.v1 * o + r1 * MISS

    holder = Slotted()
    for i, name in enumerate(Slotted.__slots__):
        setattr(holder, name, X * i)
    compiled = check(mix, [holder, X, 2], [holder, X, 3, 4, 5])
    del holder.k0
    with pytest.raises(AttributeError, match="k0"):
        compiled(holder, X, 2)


def test_objects_that_become_one_are_noticed_however_few_hold_them():
    def fill_all(tanks):
        for tank in tanks:
            tank.pour(X)
        return [tank.level for tank in tanks]

    compiled = autojit(fill_all)
    for twins in False, True, False:
        ours, plain = ([Tank() for _ in range(3)] for _ in range(2))
        if twins:
            ours[2], plain[2] = ours[0], plain[0]
        assert_same(compiled(ours), fill_all(plain))


def test_clearing_the_cache_reaches_each_decoration_that_shares_it():
    def double(x):
        return 2 * x

    one, other = autojit(double), autojit(double)
    one(1.0), other(1.0), other(1.0)
    one.clear_cache()
    other(1.0)
    assert other.cache_info().misses == other.cache_info().currsize == 1
