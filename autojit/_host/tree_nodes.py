"""Guards on how JAX's tree functions take apart one of the user's classes.

JAX calls the functions given to `register_pytree_node` from its own registry, so they run as they
were written, on the real globals.
"""

from __future__ import annotations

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


def _users_functions(cls: type) -> list[types.FunctionType]:
    """The user's own functions among those of a class, which JAX may have wrapped."""
    every = [fn for fn in _private.tree_functions(cls) if type(fn) is types.FunctionType]
    cells = [cell for fn in every if not current().is_users(fn) for cell in fn.__closure__ or ()]
    every += [x for x in map(snapshots.held, cells) if type(x) is types.FunctionType]
    return [x for x in every if current().is_users(x) and not _rewrite.is_rewritten(x.__code__)]


def guard(cls: type) -> None:
    """Guard that a class is still a leaf, or else all that its registered functions read."""
    trace = current()
    is_first = trace.reads.is_first(guard, cls)
    if is_first and not is_tree_node(cls):
        trace.guard("not {1}({0})", Expr("{0}", (cls,), cls, cls.__name__), is_tree_node)
    for fn in _users_functions(cls):
        reach = _UntracedReach([fn], guarded=False)
        if reach.changes:
            what = f"The pytree functions of `{cls.__name__}` read what the call has changed."
            trace.refuse("hidden-state", f"{what} Use `register_pytree_node_class`.")
        if is_first:
            watching.watch_reached(Expr("{0}", (fn,), fn, cls.__name__), reach)
