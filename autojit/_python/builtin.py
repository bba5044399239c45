"""Overloads of builtins and library functions that need more than converted arguments."""

from __future__ import annotations

import functools
import itertools
import json
import logging
import math
import operator
import statistics
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.experimental
import jax.numpy as jnp
import numpy as np

from autojit._context import markers, ownership, tapes
from autojit._control.looping import iterables
from autojit._host import callables, library, splitting
from autojit._host.calls import print_and_log, uses
from autojit._numpy import operands
from autojit._objects import adapter_lookup, constants, graph, lists, piles, snapshots
from autojit._python import formatting, prelude, preludes
from autojit._python.host import foreign
from autojit._python.numeric import conversions, sums
from autojit._python.structures import histories, ragged
from autojit._trace.arrays import is_array
from autojit._trace.context import current
from autojit._trace.operator_names import TEMPLATES
from autojit._trace.sentinels import UNBOUND
from autojit._values import failures, host, overloads, protocol, sizes, varying
from autojit._values.foreign import is_foreign
from autojit._values.ndarrays import NDArray
from autojit._values.overloads import overload
from autojit._values.unions import Union


@overload(math.prod, any, all)
def _reduce(fn: Callable[..., object], items: object, /, *args: object, **kwargs: object) -> object:
    if sums.is_for_the_host(items, *args, *kwargs.values()):
        return conversions.on_host_values(fn, items, *args, **kwargs)
    name = {math.prod: "product", any: "some", all: "every"}[fn]
    return preludes.load(name)(items, *args, **kwargs)


@overload(min, max)
def _extreme(
    fn: Callable[..., object], *args: object, key: object = None, default: object = UNBOUND
) -> object:
    items = args[0] if len(args) == 1 else args
    # The type of `min(1, i / 100)` changes with the index, which takes a branch.
    may_change = any(map(host.is_indexed, args)) and len({arg.__class__ for arg in args}) > 1
    if key is None and len(args) == 2 and all(map(host.is_host, args)) and not may_change:
        return host.compute(TEMPLATES[fn.__name__.title()], *args)
    if not args or (len(args) > 1 and default is not UNBOUND):
        fn(*[0] * len(args), default=0)  # Python's own TypeError.
    items = histories.shortened(fn, items) if key is None else items
    best = preludes.load("extreme")(items, fn is max, key)

    def found(value: object) -> Any:
        return value if value is not prelude.NOTHING else fn(()) if default is UNBOUND else default

    return protocol.each_option(found, best) if type(best) is Union else found(best)


@overload(map, filter, functools.reduce)
def _looping(fn: Any, *args: object, **kwargs: object) -> Any:
    if len(args) < 2 or kwargs:
        return library.call(fn, args, kwargs)
    if fn is functools.reduce:
        return preludes.load("reduced")(*args)
    each, *sources = args[0], *map(iterables.begun, args[1:])
    stream = preludes.load("mapped" if fn is map else "filtered")(each, *sources)
    stream.stands_for = fn
    if fn is map:  # Unlike a generator, it goes on after an exception.
        call = functools.partial(_called, each)
        stream.make = lambda: map(call, *map(iterables.for_loop_iterator, sources))
    return stream


@overload(itertools.accumulate, itertools.pairwise)
def _running(fn: Callable[..., object], *args: object, **kwargs: object) -> Any:
    """These over the rows of an array, as generator expressions, whose loops can be compiled."""
    is_rows = bool(args) and (varying.is_jax(args[0]) or args[0].__class__ is np.ndarray)
    if fn is itertools.accumulate and args:
        is_rows = is_rows or type(args[0]) is iterables.Stream or ragged.is_ragged_list(args[0])
    if not is_rows or kwargs or len(args) > (2 if fn is itertools.accumulate else 1):
        if fn is itertools.accumulate and args[1:] and type(args[0]) in (list, tuple):
            args = args[0], _stepping(args[1]), *args[2:]
        return _calling(fn, *args, **kwargs)
    stream = preludes.load(fn.__name__)(*args)
    stream.stands_for = fn
    if fn is itertools.accumulate:  # Unlike a generator, it goes on after an exception.
        step = _stepping(*args[1:])
        stream.make = lambda: itertools.accumulate(iterables.for_loop_iterator(args[0]), step)
    return stream


def _stepping(fn: object = None) -> Callable[..., object]:
    return callables.Method(_step, operator.add if fn is None else fn)


def _step(fn: object, /, *args: object) -> object:
    """A step of `accumulate`, which would keep its result even on a path where it has raised."""
    with failures.Opaque(failures.catchable()):
        return _called(fn, *args)


@overload(iter)
def _iter(fn: Callable[..., object], *args: object) -> object:
    if len(args) == 1 and (varying.is_varying(args[0]) or ragged.is_ragged_list(args[0])):
        whole = functools.partial(protocol.by_index, args[0])
        start = functools.partial(iterables.for_loop_iterator, args[0])
        like = iter([] if type(args[0]) is list else np.empty(0))
        return iterables.Lazy(type(like), whole, start)
    # Rows that are cut one at a time can be folded, and a set keeps the caller's order.
    is_ours = len(args) == 1 and (is_array(args[0]) or type(args[0]) in (NDArray, set))
    make = protocol.iterate if is_ours else lambda *args: library.call(fn, args, {})
    return uses.iterator(fn, make, *args)


@overload(next)
def _next(fn: Callable[..., object], items: object, /, *default: object) -> object:
    if type(items) is iterables.Stream and items.iterator is None:
        return preludes.load("first")(items, *default)
    if is_foreign(items) and default:
        return foreign.next_or(items, *default)
    return iterables.screened(library.call(fn, (items, *default), {}))


@overload(jax.tree.all, jax.tree_util.tree_all)
def _tree_all(_: object, tree: object, **options: object) -> object:
    return preludes.load("every")(library.call(jax.tree.leaves, (tree,), options))


@overload(jax.tree.map, jax.tree_util.tree_map)
def _tree_map(fn: Callable[..., object], /, *args: Any, **kwargs: object) -> object:
    """JAX takes a value that is None or a container on some path for a leaf. It is mapped here."""

    def of_leaf(leaf: Any, *rest: object) -> object:
        if not (type(leaf) is Union and splitting.has_structure(leaf)):
            return (
                args[0](leaf, *rest)
                if callables.is_rewritten(args[0])
                else _called(args[0], leaf, *rest)
            )
        with current().inside(caller=None):
            return protocol.callee(fn)(args[0], leaf, *rest)

    if kwargs or len(args) < 2 or not (current().objects.tags and _holds_choice(args[1])):
        return _calling(fn, *args, **kwargs)
    return library.call(fn, (callables.Method(of_leaf), *args[1:]), {})


def _holds_choice(tree: object) -> bool:
    """Whether some part of a tree is None or a container on some path alone."""

    def parts(node: object) -> Iterable[object]:
        adapter = adapter_lookup.adapter_of(node)
        is_node = adapter and type(node) is not Union and jax.tree_util.is_tree_node(type(node))
        return map(snapshots.settled, adapter.items(node).values()) if adapter and is_node else ()

    return any(type(x) is Union and splitting.has_structure(x) for x in graph.walk([tree], parts))


@overload(jax.tree.reduce, jax.tree_util.tree_reduce)
@overload(itertools.starmap)
@overload(itertools.takewhile, itertools.dropwhile, itertools.filterfalse)
def _calling(fn: Callable[..., object], *args: object, **kwargs: object) -> object:
    """Call `fn`, whose own calls of a library's function are as ours: `tree.map(float, x)`."""

    def ours(arg: object) -> object:
        inner = arg.func if type(arg) is functools.partial else arg
        is_code = callable(arg) and not protocol.is_stand_in(inner) and constants.is_constant(inner)
        return callables.Method(_called, arg) if is_code else arg

    return library.call(fn, [*map(ours, args)], {k: ours(v) for k, v in kwargs.items()})


@overload(itertools.groupby)
def _groupby(fn: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    """If only the data decides where the groups end, the host has to make them."""
    current().flow.hostable.add(ownership.site())
    return uses.iterator(fn, functools.partial(_calling, fn), *args, **kwargs)


def _called(fn: object, /, *args: object) -> object:
    with current().inside(caller=None):
        return protocol.callee(fn)(*args)


overloads.replace(jax.block_until_ready, lambda x: x)


@overload(list, tuple)
def _list(fn: Callable[..., object], items: object = (), /) -> object:
    if fn is list and (history := histories.of(items)):
        return history.window(None, None)
    if fn is tuple and type(items) is tuple:
        return items
    collected = protocol.as_list(items)
    return collected if fn is list else tuple(lists.opened(collected))


overloads.replace(warnings.warn, print_and_log.warn)
overloads.replace(len, protocol.length)
overloads.replace(super, super)
overloads.replace(slice, slice)
overloads.replace(print, print_and_log.printer)
overloads.replace(print_and_log.printer, print_and_log.printer)
overloads.replace(globals, globals)
for _marker in (markers.roll, markers.unroll, markers.progress, markers.on_host, markers.skip):
    overloads.replace(_marker, _marker)
for _name in (*print_and_log.LOG_LEVELS, "log"):
    overloads.replace(getattr(logging, _name), functools.partial(print_and_log.log, logging, _name))


@overload(np.mean, np.median, np.std, np.var, np.sum, np.min, np.max, np.argmin, np.argmax)
@overload(np.percentile, np.quantile)
@overload(statistics.mean, statistics.fmean, statistics.median)
@overload(statistics.stdev, statistics.pstdev, statistics.variance, statistics.pvariance)
def _summary(fn: Callable[..., object], *args: object, **kwargs: object) -> object:
    count = 2 if fn in (np.percentile, np.quantile) else 1
    if len(args) != count or kwargs or not all(type(share) in (int, float) for share in args[1:]):
        return library.call(fn, args, kwargs)
    if (found := histories.summary(fn, *args)) is not None:
        return found
    found = histories.deferred(fn, *args)
    if found is None and not args[1:] and _is_for_later(fn, args[0]):
        found = formatting.render(fn, *args, is_text=False)
    if found is None:
        return library.call(fn, args, kwargs)
    fn([1.0, 1.0], *args[1:])  # NumPy's own error for a share that is out of range.
    for count in 0, 1:  # Too few items raise at this line, even if nothing uses the summary.
        with warnings.catch_warnings(action="ignore"):
            error = tapes.outcome(fn, ([1.0] * count, *args[1:]), {}).error
        if isinstance(error, Exception):
            sizes.forbid(protocol.operate("Eq", protocol.length(args[0]), count), error)
    return formatting.evaluated(found) if failures.catchable() else found


def _is_for_later(fn: Callable[..., object], items: object) -> bool:
    """Whether only the host can summarize a list or an array, once it has the traced values."""
    if type(items) is not list:
        return fn.__module__ != "numpy" and type(items) in (NDArray, varying.VaryingNDArray)
    if fn.__module__ == "numpy":
        return piles.is_ragged(items) and operands.of_ragged(items) is None
    return not lists.is_table(items)


@overload(str, repr, format, ascii)
def _text(fn: Callable[..., object], *args: object, **kwargs: object) -> object:
    return library.call(fn, args, kwargs) if kwargs else formatting.render(fn, *args)


@overload(bytes, bytearray)
def _bytes(fn: Callable[..., object], *args: object, **kwargs: object) -> object:
    """As an overload, it is left to the host for a foreign object, which looks like an index."""
    return library.call(fn, args, kwargs)


@overload(json.dumps)
def _json(fn: Callable[..., object], *args: object, **options: object) -> object:
    if not (args and constants.is_constant(tuple(options.values()))):
        return library.call(fn, args, options)
    return formatting.render(functools.partial(fn, **options), *args)


@overload(jnp.load)
def _load(_: object, *args: object, **kwargs: object) -> object:
    loaded = library.call(np.load, args, kwargs)
    return (
        library.call(jnp.asarray, (loaded,), {})
        if protocol.python_type(loaded) is np.ndarray
        else loaded
    )
