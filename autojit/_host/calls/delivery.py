"""Take a host call apart, so that the host can put it together again at every call."""

from __future__ import annotations

import contextvars
import functools
import operator
import threading
import types
from collections.abc import Callable, Container, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from autojit._context import buffers, tapes
from autojit._context.ownership import here, is_foreign, package, site
from autojit._context.tapes import Outcome
from autojit._host.calls import copies, edits, finalizers, lending, loans, reachability, settings
from autojit._host.calls.request import Request
from autojit._host.policy import Kind
from autojit._ir import casts, wide
from autojit._objects import adapters, constants, export, graphdefs, memory, snapshots
from autojit._objects.graphdefs import Graphdef, Leaf, Node
from autojit._report.errors import Place, refusal
from autojit._trace.arrays import is_array, is_ref, is_tracer
from autojit._trace.context import current
from autojit._trace.exprs import Expr, value_of
from autojit._values import host
from autojit._values.foreign import Held, Kept, Known
from autojit._values.ndarrays import Buffer, Staged

_LISTINGS = list, tuple, str, dict, np.ndarray  # Iterating over one has no effect.
_STORES = "append", "insert", "__setitem__", "setitem", "setdefault"  # They keep an argument.
_OPERATIONS = "builtins", "_operator", "autojit"  # the packages of methods, operators and builtins
Taper = Callable[[str, Place | None, Callable[[], Outcome], object], Outcome]  # as `Tape.effect`


class Recipe(NamedTuple):
    """How to make one host call from its leaves. It refers to nothing that was traced."""

    builders: Sequence[Callable[..., Any]]  # of the function, its arguments and `_held`
    # For each leaf: whether the "device" or the "host" has it and where, or else its value.
    plan: Sequence[tuple[str, Any, Callable[[Any], object] | None]]
    lent: Sequence[tuple[Graphdef, loans.Terms]]  # its mutable arguments, which it must not change
    holders: Sequence[Sequence[Node]]  # for each of those, the containers that it is given in
    inherited: Sequence[loans.Terms]  # what its foreign arguments may have kept
    kind: Kind
    name: str
    place: Place | None
    lifetime: finalizers.Lifetime  # of its result
    private_site: Hashable  # its instruction if it makes a private iterator, or else None
    may_be_pure: bool
    is_callback: bool
    is_operation: bool  # whether it is one of Python's own, which a trace may make for itself
    around: Callable[[Any], Callable[..., object]]  # gives the function its line's settings

    def make(
        self,
        known: Sequence[object],
        arrays: Sequence[object] = (),
        record: Taper | None = None,
    ) -> Outcome:
        """Make the call, unless the tape has its outcome. `record` is how an effect is taped."""
        every = *(terms for _, terms in self.lent), *self.inherited
        found = loans.vetted(self._made(known, arrays, record), every)
        loans.note_copies(found, [terms for _, terms in self.lent])
        return self.lifetime.vetted(copies.vetted(found))

    def _made(
        self, known: Sequence[object], arrays: Sequence[object], record: Taper | None
    ) -> Outcome:
        tape, sources = tapes.current(), {"device": arrays, "host": known}
        leaves = [sources[where][at] if where in sources else at for where, at, _ in self.plan]
        leaves = [fix(v) if fix else v for v, (*_, fix) in zip(leaves, self.plan, strict=True)]
        memo: dict[Any, Any] = {}
        subject, (args, kwargs), held = (builder(leaves, memo) for builder in self.builders)
        fn, new = self.around(subject), {*map(id, memo.values())}
        # A later trace that knows these types would make no effect, so none may be on the tape.
        is_plain = self.may_be_pure and _only_reads(subject, (*args, *kwargs.values()), new)
        lent = [
            (terms, [*_real_objects(form, leaves, memo), *(memo[x] for x in around if x in memo)])
            for (form, terms), around in zip(self.lent, self.holders, strict=True)
        ]
        earlier = [(terms, tape.kept.get(terms.key, [])) for terms in self.inherited]
        lent += earlier
        # A later trace may know the items, and so make no iterator, or make them anew.
        is_listed = self.name.strip("_") == "iter" and args and type(args[0]) in _LISTINGS
        if is_listed and not (lent or self.private_site):
            make = functools.partial(tapes.outcome, fn, args, kwargs)
            return tape.make_private((self.place, args[0]), make)
        if self.kind is Kind.PURE and not _is_numpys(subject):
            call = functools.partial(self._unspoilt, fn, args, kwargs)
            return self._pure(functools.partial(self._watched, call, lent, memo), args, kwargs, new)
        if self.kind is Kind.PURE or is_plain:
            return self._pure(functools.partial(tapes.outcome, fn, args, kwargs), args, kwargs, new)
        # `audits` has the caller's arrays in a callback, which may change those that nothing reads.
        pairs = zip(leaves, self.plan, strict=True)
        given = [x for x, (where, *_) in pairs if where != "host" or not self.is_callback]
        given += [x for _, objects in earlier for x in objects]
        arrays = [x for x in (*given, *map(tape.peek, held)) if type(x) is np.ndarray]
        arrays += memory.real_arrays([*memo.values()])
        call = functools.partial(self._checked, fn, args, kwargs, memo, arrays)
        call = functools.partial(self._watched, call, lent, memo)
        if self.private_site:
            return tape.make_private(self.private_site, call)
        if (self.kind is Kind.DRAW or subject is next) and args and tape.is_private(args[0]):
            return tape.read(("advance", id(args[0])), call)
        # A trace that knows the object's class reads a library's attribute with no effect.
        is_read = subject is getattr and self.may_be_pure and is_foreign(type(args[0]).__module__)
        if self.kind.has_effects and not is_read:
            # A trace that knows the object's class calls `__getitem__` in place of `getitem`.
            used = args[0] if self.is_operation and type(args[0]) in adapters.HOSTED else None
            return (record or tape.effect)(self.name.strip("_"), self.place, call, used)
        return tape.read((subject, args, kwargs), call, new)

    def _watched(
        self, call: Callable[[], Outcome], lent: loans.Lent, memo: dict[Any, object]
    ) -> Outcome:
        """Make a call. If the host keeps a copy, the tape keeps each, to check on them later."""
        found = loans.watched(call, lent)
        if not any(terms.key in found.kept for _, terms in self.lent):
            return found
        tapes.current().keep_copies({id(x.node): x for x in copies.among(self.lent, memo)})
        return found._replace(given=tuple(memo.get(form) for form, _ in self.lent))

    def _pure(
        self,
        make: Callable[[], Outcome],
        args: Sequence[object],
        kwargs: dict[str, object],
        new: Container[int],
    ) -> Outcome:
        """Make a pure call, unless an earlier run made it and an operand or its result has state.

        Effects are not made again, so by now an operand has had later ones, and a new result none.
        """
        tape = tapes.current()

        def copied(found: Outcome) -> Outcome:
            is_unshared = buffers.is_unshared(found, 0)
            as_given = buffers.snapshot(found.value) if self.is_callback else None
            return found._replace(as_given=as_given, is_unshared=is_unshared)

        if changing := [*filter(tape.may_change, (*args, *kwargs.values()))]:
            return tape.read((self.place, self.name, changing), lambda: copied(make()))
        found = make()
        is_untyped_array = self.may_be_pure and type(found.value) is np.ndarray
        if _is_data(found.value) and not is_untyped_array:
            return found
        # A run that knows more types may ask for the same in other words: by a method's name.
        given = [x for x in args if type(x) is not str or x.strip("_") != self.name.strip("_.")]
        return tape.read((self.place, type(found.value), given, kwargs), lambda: copied(found), new)

    def _unspoilt(self, fn: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Outcome:
        """Make a pure call, and refuse if it fills an argument, as some of SciPy's do."""
        arrays = {id(x): x for x in (*args, *kwargs.values()) if type(x) is np.ndarray}
        earlier = {key: array.copy("K") for key, array in arrays.items()}
        found = tapes.outcome(fn, args, kwargs)
        spoilt = [key for key, x in arrays.items() if not buffers.is_unchanged(x, earlier[key])]
        if not spoilt:
            return found
        for key in spoilt:
            arrays[key][...] = earlier[key]
        what = f"`{self.name}` changes a NumPy array that the call holds. Use its result instead."
        return Outcome(error=refusal("numpy-in-place", what, self.place))

    def _checked(
        self, fn: Any, args: Sequence[Any], kwargs: Any, memo: dict[Any, Any], arrays: list[Any]
    ) -> Outcome:
        """Make the call, and refuse its change to a copy or to an array that the program has."""
        tape, is_wild = tapes.current(), self.kind.may_do_anything
        if self.kind in (Kind.READ, Kind.EFFECT) and not (args and hasattr(args[0], "fileno")):
            tape.before_any_file()
        if is_wild:
            tape.before_a_change()
        given = copies.among(self.lent, memo)
        earlier = buffers.snapshot(arrays) if is_wild else arrays
        context = contextvars.copy_context()
        found = tapes.outcome(fn, args, kwargs)
        for variable, value in contextvars.copy_context().items() if is_wild else ():
            # It runs in a copy of the caller's context.
            if context.get(variable) is not value and not _is_as_it_was(variable, context):
                what = f"`{self.name}` sets the context variable `{variable.name}`."
                return Outcome(error=refusal("hidden-state", what, self.place))
        if found.error is not None:
            return found
        found = found._replace(is_unshared=buffers.is_unshared(found, 0))
        if is_wild and finalizers.is_due(found):
            found = found._replace(is_finalized=True)
        # A draw that fills or shuffles an array gives that array, or nothing.
        direct = [x for x in (*args, *kwargs.values()) if type(x) is np.ndarray]
        filled = direct if found.value is None else [found.value]
        fills = self.kind is Kind.DRAW and any(_shares_memory(x, y) for x in filled for y in arrays)
        if fills or not buffers.is_unchanged(arrays, earlier):
            what = f"`{self.name}` changes a NumPy array that the call holds. Work on a copy."
            return Outcome(error=refusal("numpy-in-place", what, self.place))
        if error := copies.objection(given):
            return Outcome(error=error)
        if not (is_wild or self.kind is Kind.SETTING):  # Nothing else has the result.
            return found
        if self.is_callback:
            return found._replace(as_given=buffers.snapshot(found.value))
        tape.watch(self.name, found.value)
        return found


def _is_as_it_was(variable: contextvars.ContextVar[Any], before: contextvars.Context) -> bool:
    """Whether a variable that was set has the value that it had, as after `np.seterr(**old)`."""
    if variable.name == "decimal_context":  # `decimal` sets it just by being used.
        return True
    if variable.name == "numpy.ufunc.extobj":
        return all(before.run(read) == read() for read in (np.geterr, np.geterrcall, np.getbufsize))
    old, new = before.run(tapes.outcome, variable.get, (), {}), variable.get()
    is_equal = variable.name == "format_options" and old.value == new
    return old.error is None and (old.value is new or is_equal)


def _shares_memory(result: object, array: np.ndarray) -> bool:
    return type(result) is np.ndarray and bool(np.may_share_memory(result, array))


def _real_objects(form: Graphdef, leaves: Sequence[object], memo: dict[Any, Any]) -> list[object]:
    """The objects that the host has for an argument. For a buffer they are all its arrays."""
    real = leaves[form.index] if type(form) is Leaf else memo.get(form)
    real = real.owner if type(real) is Buffer else real
    if type(real) is not np.ndarray:
        return [] if real is None else [real]
    every = (x for x in (*leaves, *memo.values(), real.base) if type(x) is np.ndarray)
    return [*{id(x): x for x in (real, *every) if np.may_share_memory(x, real)}.values()]


def _is_numpys(fn: object) -> bool:
    """Whether `fn` is NumPy's own or an operator, whose writes are known before it is called."""
    return package(getattr(fn, "__module__", None) or "") in ("numpy", "_operator")


class Delivery:
    """A request taken apart into host values and arrays, with all that it can reach."""

    def __init__(self, request: Request) -> None:
        values, lent = [*request.args, *request.kwargs.values()], list[Any]()
        roots = [request.fn, *request.code]
        if request.kind is Kind.OUTPUT:
            reach = reachability.Reach(roots, shown=values)
        else:
            lent = lending.choose(values, request.uses_container)
            reach = reachability.Reach([*roots, *lent], given=values)
        if request.kind is Kind.READ or request.kind.may_do_anything:
            edits.refuse_stale_files()
            finalizers.before_a_call([*roots, *values])
        self.lifetime = finalizers.Lifetime(request.name, here(), len(current().scope.snapshots))
        self.reached = reach.found
        if request.kind.may_do_anything:
            lending.guard_foreign([x for x in (*roots, *values) if type(x) is Known])
        kept = (x for x in values if type(x) is Known or type(x) is types.FunctionType)
        self.roots = [*roots, *lent, *kept]
        if any(map(is_ref, self.reached.values())):  # The program has its memory.
            current().refuse("hidden-state", f"`{request.name}` can reach a `jax.Ref`.")
        self.runs_users_code = reach.has_code
        self.is_of_thread = any(issubclass(type(x), threading.local) for x in self.reached.values())
        for value in self.reached.values():  # A rolled loop would hide what it has appended.
            current().lists.look(value)
        fn = edits.edited(request.fn, reach.changes)
        self._export(fn, request, {*map(id, lent)})

    @property
    def stores(self) -> set[int]:
        """The ids of the objects in which the host could keep an argument."""
        spaces = (x for x in self.reached.values() if type(x) is dict and "__name__" in x)
        changing = {key for key, x in self.reached.items() if not constants.is_value(x)}
        return changing - {*map(id, spaces)}

    def _export(self, fn: Callable[..., object], request: Request, lent: Container[int]) -> None:
        leaving = export.Export()
        graphdef = leaving(fn)
        leaving.by_value, leaving.lent = True, lent
        forms = graphdef, leaving((tuple(request.args), request.kwargs)), leaving(_held(request))
        self._builders, self._request = [*map(leaving.builder, forms)], request
        own = [loans.of(request, x, leaving) for x in _still_in_use(leaving)]
        for loan in own if request.uses_container else ():
            loan.miss()  # The container has to hold the object itself, and not a copy.
            if request.name in _STORES and type(node := loan.saved.node) in adapters.HOSTED:
                error = loan.terms.refusal()
                snapshots.refuse_on_device(node, error.kind, str(error).partition("\n")[0])
        inherited = loans.inherited(leaving)
        self._lent = [(leaving(loan.saved.node), loan.terms) for loan in own]
        self._holders = graphdefs.holders(forms[1], [form for form, _ in self._lent])
        self._inherited, self.loans = [loan.terms for loan in inherited], [*own, *inherited]
        self._sources = leaving.sources
        known = [x for x in leaving.leaves if is_tracer(snapshots.array_of(x))]
        if request.kind is not Kind.OUTPUT and all(type(x) is Staged and x.is_known for x in known):
            for value in known:
                value.leave_to_host()
        self.arrays: list[jax.Array] = [s.value for s in self._sources if is_tracer(s.value)]

    def recipe(self, known: list[Expr] | None, is_callback: bool = True) -> Recipe:
        """The recipe, whose host values are added to `known`. With None, they are constants."""
        plan, count = list[Any](), 0
        for value, convert in self._sources:
            if is_tracer(value):
                if wide.is_wide(value.dtype):
                    convert = functools.partial(_from_words, value.dtype, convert)
                elif convert is None and jax.typeof(value).weak_type:  # A callback makes it firm.
                    convert = functools.partial(casts.cast, dtype=value.dtype, weak=True)
                plan.append(("device", count, convert))
                count += 1
            elif type(value) is Expr and known is not None:
                plan.append(("host", len(known), convert))
                known.append(value)
            else:
                plan.append(("constant", value_of(value), convert))
        request = self._request
        around = settings.for_line(is_unhandled=is_callback and request.kind is Kind.OUTPUT)
        call = request.kind, request.name, here(), self.lifetime
        is_own = package(getattr(request.fn, "__module__", None)) in _OPERATIONS
        is_operation = is_own and request.kind is Kind.EFFECT and not request.is_marked
        private = site() if request.makes_private else None
        traits = private, request.may_be_pure, is_callback, is_operation and bool(request.args)
        return Recipe(
            self._builders, plan, self._lent, self._holders, self._inherited, *call, *traits, around
        )


def _only_reads(fn: object, values: Sequence[Any], new: Container[int]) -> bool:
    """Whether a function that does nothing but use its arguments can change none of these.

    The `new` lists are copies that were made for this call.
    """
    values = [tuple(x) if type(x) is list and id(x) in new else x for x in values]
    if fn is operator.getitem and type(values[0]) in (list, dict):
        values = values[1:]
    return fn not in (operator.setitem, operator.delitem) and all(map(_is_data, values))


def _is_data(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_data, value))
    plain = type(value) in (*host.NUMBERS, str, bytes, slice) or value is None
    return plain or host.is_numpy(value) or is_array(value)


def _held(request: Request) -> tuple[object, ...]:
    """The handles of the NumPy results that the code still holds, and the device has copies of."""
    if not (request.kind.may_do_anything or request.kind is Kind.DRAW):
        return ()
    values = [*request.args, *request.kwargs.values()]
    if request.kind.may_do_anything and current().exposure.sources:
        values += [saved.node for saved in snapshots.in_reach().saved.values()]
    held = {id(x): x for x in values if type(x) is Held and isinstance(x.kind, Kept)}.values()
    return tuple(x.handle for x in held if x.python_type() is np.ndarray)


def _from_words(dtype: np.dtype[Any], convert: Any, words: jax.Array) -> object:
    return convert(wide.host_values(words, dtype))


def _still_in_use(leaving: export.Export) -> list[snapshots.Saved]:
    """The copied objects, and the caller's buffers, that the code can still read or change."""
    mutable = [node for node in leaving.nodes if type(node) is not tuple]
    mutable += [leaf for leaf in leaving.leaves if type(leaf) is Buffer]
    if len(mutable) == 1:  # only the dict of keywords
        return []
    held = snapshots.in_reach()
    saved = [held.saved[id(node)] for node in mutable if node in held]
    return [each for each in saved if each.kind and each.kind.mutable]
