"""Python's semantics on traced values: operators, attributes, containers, builtins and `math`.

Start at the table below, which has all that rewritten code calls. The rest enters by registering
rules of the stand-in protocol, or overloads. No room below this one imports it.
"""

import builtins

from autojit import _numpy, _rewrite
from autojit._context.signals import Signal
from autojit._control import call_frames, exceptions, flags, loading, truth, try_with, union_split
from autojit._control.looping import iterables, loops
from autojit._host import shadowing
from autojit._host.calls import print_and_log
from autojit._objects import shadows
from autojit._python import (
    attributes,
    builtin,
    calls,
    evaluation,
    formatting,
    introspection,
    operators,
    shapes,
    subscripts,
    variables,
    varying_arrays,
)
from autojit._python.host import breakpoints, jax_callbacks, special_methods, untraceable
from autojit._python.numeric import builtin_numbers, number_attributes
from autojit._python.structures import (
    containers,
    heaps,
    hosted,
    iterators,
    lazy,
    sorting,
    stacking,
    unpacking,
)
from autojit._trace.sentinels import VOID
from autojit._values import protocol

# Importing these registers their rules and overloads.
__all__ = [
    "_numpy",
    "breakpoints",
    "builtin",
    "builtin_numbers",
    "heaps",
    "introspection",
    "iterators",
    "jax_callbacks",
    "lazy",
    "special_methods",
    "number_attributes",
    "varying_arrays",
    "shadowing",
    "shapes",
    "sorting",
    "stacking",
    "subscripts",
    "union_split",
]

shadows.BUILTINS.update(vars(builtins) | _rewrite.BUILTINS)
shadows.BUILTINS.update(
    {
        "print": print_and_log.printer,
        "eval": evaluation.of(eval),
        "exec": evaluation.of(exec),
        "__build_class__": calls.build_class,
        "@load": loading.load,
        "@whole": loading.whole,
        "@opened": variables.opened,
        "@hashable": variables.hashable,
        "@set": hosted.set_display,
        "@dict": hosted.dict_display,
        "@mapping": variables.mapping,
        "@yielded": variables.yielded,
        "@variables": variables.bound,
        "@void": VOID,
        "@forget": variables.forget,
        "@imported": attributes.imported,
        "@at": variables.At,
        "@key": variables.Key(),
        "@call": untraceable.callee,
        "@starred": untraceable.starred,
        "@spread": calls.spread,
        "@binary": protocol.operate,
        "@in_place": operators.in_place,
        "@unary": protocol.operate,
        "@compare": operators.comparison,
        "@format": formatting.format_field,
        "@concatenate": formatting.concatenate,
        "@truth": truth.unpinned,
        "@not": truth.unpinned_negation,
        "@decide": truth.decide,
        "@if": flags.statement,
        "@for": loops.for_loop,
        "@while": loops.while_loop,
        "@iterate": protocol.iterate,
        "@entries": containers.spliced,
        "@list": hosted.list_display,
        "@unpack": unpacking.unpack,
        "@stream": iterables.Stream,
        "@enter": call_frames.Frame,
        "@generator": call_frames.Generator,
        "@leave": call_frames.Frame.leave,
        "@raising": exceptions.raising,
        "@catching": try_with.Catching,
        "@finish": try_with.Catching.finish,
        "@cleaning": try_with.Cleaning,
        "@managed": try_with.Managed,
        "@Signal": Signal,
    }
)
