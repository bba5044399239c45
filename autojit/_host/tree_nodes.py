"""Guards on how JAX's tree functions take apart one of the user's classes.

JAX calls the functions given to `register_pytree_node` from its own registry, so they run as they
were written, on the real globals.
"""

from __future__ import annotations

import functools
import types

from jax.tree_util import is_tree_node

from autojit import _private, _rewrite
from autojit._host import watching
from autojit._host.calls.reachability import Reach, Use
from autojit._objects import snapshots
from autojit._rewrite.mentions import Chain
from autojit._trace.context import current
from autojit._trace.exprs import Expr


class _UntracedReach(Reach):
    """What a function reaches, less the classes that it calls, whose methods are traced."""

    def _of_namespace(self, owner: object, chain: Chain) -> list[Use]:
        return [] if isinstance(owner, type) and not chain else super()._of_namespace(owner, chain)


def _function_of(fn: object) -> types.FunctionType | None:
    """The function that a callable runs first, if that is written in Python."""
    if isinstance(fn, functools.partial):
        return _function_of(fn.func)
    every = (fn, getattr(fn, "__func__", None), type(fn).__call__) if callable(fn) else ()
    return next((x for x in every if type(x) is types.FunctionType), None)


def _users_functions(cls: type) -> list[object]:
    """The user's own callables among those of a class, which JAX may have wrapped."""
    is_users, every = current().is_users, [*_private.tree_functions(cls)]
    wrappers = [fn for fn in every if type(fn) is types.FunctionType and not is_users(fn)]
    every += [snapshots.held(cell) for fn in wrappers for cell in fn.__closure__ or ()]
    pairs = [(fn, _function_of(fn)) for fn in every]
    return [fn for fn, x in pairs if x and is_users(x) and not _rewrite.is_rewritten(x.__code__)]


def guard(cls: type) -> None:
    """Guard that a class is still a leaf, or else all that its registered functions read."""
    trace = current()
    is_first = trace.reads.is_first(guard, cls)
    if is_first and not is_tree_node(cls):
        trace.guard("not {1}({0})", Expr("{0}", (cls,), cls, cls.__name__), is_tree_node)
    for fn in _users_functions(cls) if is_tree_node(cls) else ():
        reach = _UntracedReach([fn], guarded=False)
        if reach.changes:
            what = f"The pytree functions of `{cls.__name__}` read what the call has changed."
            trace.refuse("hidden-state", f"{what} Use `register_pytree_node_class`.")
        if is_first:
            watching.watch_reached(Expr("{0}", (fn,), fn, cls.__name__), reach)
