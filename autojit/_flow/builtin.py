"""Builtins and library functions that need more than converted arguments, with Python's rules."""

from __future__ import annotations

import abc
import functools
import itertools
import json
import logging
import math
import operator
import statistics
import sys
import warnings
from typing import Any, Protocol

import jax
import jax.experimental
import jax.numpy as jnp
import numpy as np

from autojit._context import markers, ownership
from autojit._context.ownership import here
from autojit._flow import (
    access,
    arithmetic,
    branches,
    calls,
    containers,
    hosted,
    iterables,
    library,
    numeric,
    output,
    prelude,
    subscripts,
    text,
    unions,
    values,
)
from autojit._flow.known import KNOWN, known
from autojit._report.errors import refusal
from autojit._state import (
    constants,
    export,
    failures,
    heap,
    host,
    leaves,
    namespaces,
    runs,
    shadows,
)
from autojit._state.host import Host
from autojit._state.numbers import Number
from autojit._state.standins import Column, Later, Union
from autojit._state.tables import TEMPLATES
from autojit._state.trace import UNBOUND, Marker, current, is_array, is_tracer

# Loops


_COMPENSATES = sys.version_info >= (3, 12)  # Its `sum` of floats is more exact than `+`.


@known(sum, math.prod, any, all)
def _reduce(fn: Any, items: Any, /, *args: Any, **kwargs: Any) -> Any:
    trace, site = current(), (fn, ownership.site())
    if site in trace.notes.float_sums:
        items = iterables.as_list(items)
        runs.expand_on_host(items)
    known = type(items) in (list, tuple, range) and containers.is_table(items)
    if known and all(map(host.is_host, args)):
        return numeric.on_host_values(fn, items, *args, **kwargs)
    name = {sum: "total", math.prod: "product", any: "some", all: "every"}[fn]
    result = calls.prelude(name)(items, *args, **kwargs)
    if fn is sum and _COMPENSATES and type(result) is float:
        trace.learn(trace.notes.float_sums, site)
    return result


@known(min, max)
def _extreme(fn: Any, *args: Any, key: Any = None, default: Any = UNBOUND) -> Any:
    items = args[0] if len(args) == 1 else args
    if key is None and len(args) == 2 and all(map(host.is_host, args)):
        return host.compute(TEMPLATES[fn.__name__.title()], *args)
    if not args or (len(args) > 1 and default is not UNBOUND):
        fn(*[0] * len(args), default=0)  # Python's own TypeError.
    best = calls.prelude("extreme")(items, fn is max, key)

    def found(value: Any) -> Any:
        return value if value is not prelude.NOTHING else fn(()) if default is UNBOUND else default

    return unions.each_option(found, best) if type(best) is Union else found(best)


@known(map, filter, functools.reduce)
def _looping(fn: Any, *args: Any, **kwargs: Any) -> Any:
    if len(args) < 2 or kwargs:
        return library.call(fn, args, kwargs)
    return calls.prelude({map: "mapped", filter: "filtered"}.get(fn, "reduced"))(*args)


@known(iter)
def _iter(fn: Any, *args: Any) -> Any:
    rows = len(args) == 1 and is_array(args[0])  # Cut one at a time, they can be folded.
    return iterables.iterate(*args) if rows else library.call(fn, args, {})


@known(next)
def _next(fn: Any, items: Any, /, *default: Any) -> Any:
    if type(items) is iterables.Stream and items.iterator is None:
        return calls.prelude("first")(items, *default)
    return library.call(fn, (items, *default), {})


@known(jax.tree.all, jax.tree_util.tree_all)
def _tree_all(_: Any, tree: Any, **options: Any) -> Any:
    return calls.prelude("every")(library.call(jax.tree.leaves, (tree,), options))


@known(jax.tree.map, jax.tree_util.tree_map, jax.tree.reduce, jax.tree_util.tree_reduce)
@known(itertools.starmap, itertools.accumulate)
def _calling(fn: Any, *args: Any, **kwargs: Any) -> Any:
    """A builtin that is handed to one of these gets traced values, as in `tree.map(float, x)`."""
    given = [access.Method(KNOWN[id(arg)]) if id(arg) in KNOWN else arg for arg in args]
    return library.call(fn, given, kwargs)


@known(sorted)
def _sorted(fn: Any, items: Any, /, *, key: Any = None, reverse: Any = False) -> Any:
    items, reverse = iterables.as_list(items), branches.decide(reverse)
    keys = items if key is None else calls.prelude("collect")(_looping(map, key, items))
    run = containers.as_run(keys) if len(keys) > 1 or runs.has_runs(keys) else None
    parts = (run.item if type(run.item) is tuple else [run.item]) if run and not run.mask else ()
    columns = [part for part in parts if type(part) is Column]
    flat = all(map(leaves.is_leaf, parts)) and all(map(_is_of_scalars, columns))
    if not flat or all(map(leaves.is_on_host, columns)):
        keys = values.whole(list(containers.opened(keys)))
        order = fn(range(len(keys)), key=keys.__getitem__, reverse=reverse)
        return [*map(containers.opened(items).__getitem__, order)]
    arrays = [runs.on_device(column)[:: -1 if reverse else 1] for column in reversed(columns)]
    for array in (array for array in arrays if jnp.issubdtype(array.dtype, jnp.floating)):
        what = "A NaN is sorted here, and where Python puts it depends on its algorithm."
        failures.fail_if(jnp.isnan(array).any(), refusal("needs-a-value", what, here()))
    order = jnp.lexsort(arrays)
    return calls.prelude("picked")(items, len(order) - 1 - order[::-1] if reverse else order)


def _is_of_scalars(column: Column) -> bool:
    aval = leaves.type_of(column).aval
    return aval is not None and aval.ndim == 1


def _sort(items: list[Any], /, **options: Any) -> None:
    containers.replace(items, _sorted(sorted, items, **options))


containers.METHODS[list, "sort"] = _sort


@known(range)
def _range(_: Any, *args: Any) -> Any:
    return iterables.make_range(
        *(numeric.integer(operator.index, arg) if is_tracer(arg) else arg for arg in args)
    )


@known(list, tuple)
def _list(fn: Any, items: Any = (), /) -> Any:
    collected = iterables.as_list(items)
    return collected if fn is list else tuple(containers.opened(collected))


KNOWN[id(enumerate)] = iterables.make_enumerate
KNOWN[id(zip)] = iterables.make_zip
KNOWN[id(reversed)] = iterables.make_reversed
KNOWN[id(itertools.count)] = iterables.make_count
KNOWN[id(itertools.cycle)] = iterables.make_cycle
KNOWN[id(itertools.product)] = iterables.make_product
KNOWN[id(warnings.warn)] = output.warn
KNOWN[id(len)] = subscripts.length
KNOWN[id(super)] = super
KNOWN[id(slice)] = slice
KNOWN[id(print)] = KNOWN[id(output.printer)] = output.printer
KNOWN[id(setattr)] = lambda obj, name, value, /: access.set_attribute(obj, host.pin(name), value)
KNOWN[id(delattr)] = lambda obj, name, /: access.set_attribute(obj, host.pin(name), UNBOUND)
KNOWN[id(globals)] = globals
for _marker in (markers.roll, markers.unroll, markers.progress, markers.on_host, markers.skip):
    KNOWN[id(_marker)] = _marker
for _name in (*output.LOG_LEVELS, "log"):
    KNOWN[id(getattr(logging, _name))] = functools.partial(output.log, logging, _name)


# Objects


_UNSET = Marker("unset")


@known(getattr, hasattr)
def _getattr(fn: Any, obj: Any, name: Any, default: Any = UNBOUND, /) -> Any:
    try:
        value = access.attribute(obj, host.pin(name), default if fn is getattr else _UNSET)
    except AttributeError:
        if fn is getattr and default is UNBOUND:
            raise
        return default if fn is getattr else False
    return value if fn is getattr else arithmetic.compare("IsNot", value, _UNSET)


def _type_of(value: Any) -> type:
    if type(value) is Later:
        return str if value.is_text else value.needs_value()
    if type(value) is iterables.Range or issubclass(type(value), iterables.Lazy):
        return value.stands_for  # type: ignore[no-any-return]
    arithmetic.require_one_type(value)
    return value.__class__ if type(value) in (Host, Number) else type(value)


@known(type)
def _type(fn: Any, *args: Any, **kwargs: Any) -> Any:
    if len(args) != 1:
        return library.call(fn, args, kwargs)
    current().leave_to_numpy(args[0])
    return _type_of(args[0])


def _is_open(cls: Any) -> bool:
    """A class of the user's that an object can join later, by an attribute or by `register`."""
    return type(cls) in (abc.ABCMeta, type(Protocol)) and current().is_users(cls)


@known(isinstance)
def _isinstance(_: Any, value: Any, kinds: Any, /) -> bool:
    current().leave_to_numpy(value)
    if is_tracer(value) and not any(isinstance(sample, kinds) for sample in (value, 0, 0.0, False)):
        return False
    cls, record = _type_of(value), shadows.record_of(value)
    if record and any(map(_is_open, kinds if type(kinds) is tuple else [kinds])):
        host.pin(host.compute("isinstance({0}, {1})", Host(record.path), kinds))
    return isinstance(value, kinds) if cls is type(value) else issubclass(cls, kinds)


@known(vars)
def _vars(fn: Any, obj: Any, /) -> Any:
    if namespaces.is_users_namespace(obj):
        return namespaces.namespace(obj)
    return library.call(fn, (obj,), {})


@known(dir)
def _dir(fn: Any, obj: Any, /) -> Any:
    owners = obj.__mro__ if issubclass(type(obj), type) else (obj, *type(obj).__mro__)
    for owner in filter(namespaces.is_users_namespace, owners):
        current().records[id(namespaces.namespace(owner))].count()
    return library.call(fn, (obj,), {})


@known(id)
def _identity(fn: Any, value: Any, /) -> Any:
    record = shadows.record_of(value)
    path = record.path if record else current().sources.get(id(value))
    heap.will_change(value, "asks which object is")
    if type(value) is Host or path:
        return host.compute("id({0})", Host(path) if path else value)
    return fn(value)


@known(np.isscalar)
def _isscalar(fn: Any, value: Any, /) -> Any:
    arithmetic.require_one_type(value)
    return type(value) is Number or fn(host.sample(value))


@known(callable)
def _callable(fn: Any, value: Any, /) -> Any:
    return fn(value)


@known(
    np.mean, np.median, np.std, np.var, np.sum, np.min, np.max, statistics.mean, statistics.fmean
)
def _summary(fn: Any, *args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and not kwargs and type(args[0]) is list and not containers.is_table(args[0]):
        return text.render(fn, *args, is_text=False)
    return library.call(fn, args, kwargs)


@known(str, repr, format, ascii)
def _text(fn: Any, *args: Any, **kwargs: Any) -> Any:
    return library.call(fn, args, kwargs) if kwargs else text.render(fn, *args)


@known(json.dumps)
def _json(fn: Any, *args: Any, **options: Any) -> Any:
    if not (args and constants.is_constant(tuple(options.values()))):
        return library.call(fn, args, options)
    return text.render(functools.partial(fn, **options), *args)


@known(jnp.load)
def _load(_: Any, *args: Any, **kwargs: Any) -> Any:
    loaded = library.call(np.load, args, kwargs)
    return library.call(jnp.asarray, (loaded,), {}) if type(loaded) is Host else loaded


@known(jax.pure_callback, jax.experimental.io_callback, jax.debug.callback)
def _callback(fn: Any, callback: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The host calls back after the trace has ended, so it is given the real function."""
    changes = hosted.reach([callback]).changes
    if changes and fn is jax.debug.callback:
        options = {k: v for k, v in kwargs.items() if k not in ("ordered", "partitioned")}
        return hosted.call(callback, *args, **options)
    hosted.refuse_stale(changes)
    return library.call(access.Method(fn, export.real(callback)), args, kwargs, package="jax")
