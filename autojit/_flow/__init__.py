"""What rewritten code calls. Each operator decides from run-time values, and knows no syntax."""

import builtins

from autojit import _rewrite
from autojit._context.signals import Signal
from autojit._flow import (
    access,
    arithmetic,
    branches,
    builtin,
    calls,
    faults,
    frames,
    handlers,
    iterables,
    loops,
    numeric,
    output,
    stacking,
    text,
    values,
)
from autojit._state import shadows
from autojit._state.trace import VOID

__all__ = ["builtin", "numeric", "stacking"]  # Importing them fills the table of known functions.

shadows.BUILTINS.update(vars(builtins) | _rewrite.BUILTINS)
shadows.BUILTINS.update(
    {
        "print": output.printer,
        "__build_class__": calls.build_class,
        "@load": values.load,
        "@whole": values.whole,
        "@opened": values.opened,
        "@hashable": values.hashable,
        "@set": values.make_set,
        "@mapping": values.mapping,
        "@yielded": values.yielded,
        "@void": VOID,
        "@forget": values.forget,
        "@imported": access.imported,
        "@at": access.At,
        "@key": access.Key(),
        "@call": calls.callee,
        "@binary": arithmetic.binary,
        "@in_place": arithmetic.in_place,
        "@unary": arithmetic.unary,
        "@compare": arithmetic.compare,
        "@format": text.format_field,
        "@concatenate": text.concatenate,
        "@truth": branches.truth,
        "@not": branches.negation,
        "@decide": branches.decide,
        "@if": branches.statement,
        "@for": loops.for_loop,
        "@while": loops.while_loop,
        "@iterate": iterables.iterate,
        "@unpack": iterables.unpack,
        "@stream": iterables.Stream,
        "@enter": frames.Frame,
        "@leave": frames.Frame.leave,
        "@raising": faults.raising,
        "@catching": handlers.Catching,
        "@cleaning": handlers.Cleaning,
        "@managed": handlers.Managed,
        "@Signal": Signal,
    }
)
