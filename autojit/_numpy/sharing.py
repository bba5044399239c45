"""Results that share memory with an argument. NumPy itself, run on blank memory, says where."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from autojit._context import buffers
from autojit._host import changes
from autojit._ir import strided
from autojit._numpy import casting, contents, operands
from autojit._report.errors import refusal
from autojit._values import host, varying
from autojit._values.deferred import Later
from autojit._values.ndarrays import UNFOLLOWED, NDArray
from autojit._values.unions import Union


class Trial:
    """A call of a function on samples of its arguments."""

    def __init__(
        self,
        fn: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
        sample: Callable[[Any], Any] = contents.sample,
        by_data: bool = False,
    ) -> None:
        self._fn, self._given = fn, (tuple(args), kwargs)
        self._samples = {id(x): (x, sample(x)) for x in operands.leaves(self._given)}
        self.result: Any = None
        self.by_data = by_data  # The data may decide which part of an argument a result is.
        self.has_failed = False  # on the samples, which so tell nothing
        self.has_raised = False  # on the first samples, as it may for the data of this call

    def _call(self, sample: Callable[[Any], object]) -> Any:
        args, kwargs = operands.mapped(sample, self._given)
        try:
            return self._fn(*args, **kwargs)
        except ValueError as error:
            changes.screen_read_only(error)
            raise

    def run(self) -> None:
        """Make the call, which is the real one if all the arguments are constants."""
        self.result = self._call(lambda value: self._samples[id(value)][1])

    def run_for_types(self) -> None:
        """Make the call for the types of its results alone, which data must not keep from it."""
        with casting.quietly():
            try:
                return self.run()
            except (np.linalg.LinAlgError, ArithmeticError, IndexError, ValueError) as error:
                self.has_raised, is_divisor = True, isinstance(error, ZeroDivisionError)
                for key, (value, sample) in self._samples.items():
                    if (
                        type(sample) is np.ndarray
                        and contents.place_of(value) > contents.Place.CONSTANT
                    ):
                        self._samples[key] = value, _harmless(sample, is_divisor)
            return self.run()

    def argument(self) -> Any:
        """The argument that the call gives back as it is, if it does."""
        found = self._given_back()
        if found is not None and _has_unknown_layout(found):
            return found if self._laid_out(_with_gaps)._given_back() is found else None
        return found

    def _given_back(self) -> Any:
        pairs = (pair for pair in self._samples.values() if pair[0].__class__ is np.ndarray)
        return next((value for value, sample in pairs if sample is self.result), None)

    def _laid_out(self, layout: Callable[[np.ndarray], np.ndarray]) -> Trial:
        """The same call, with another layout for each array whose own is not known."""

        def sample(value: object) -> Any:
            own = self._samples[id(value)][1]
            return layout(own) if _has_unknown_layout(value) else own

        other = Trial(self._fn, *self._given, sample)
        with contextlib.suppress(ValueError), casting.quietly():  # It may need a certain layout.
            other.run()
        return other

    def _source(self, part: object) -> NDArray | None:
        """The argument whose memory a part of the result has, or that argument's padded array."""
        every = ((x.padded if varying.is_varying(x) else x, s) for x, s in self._samples.values())
        pairs = [pair for pair in every if type(pair[0]) is NDArray]
        shared = (x for x, sample in pairs if _is_view(part, sample))
        return next(itertools.chain((x for x, sample in pairs if part is sample), shared), None)

    @property
    def shares_memory(self) -> bool:
        """Whether any of the result has the memory of an argument."""
        return any(self._source(part) is not None for part in jax.tree.leaves(self.result))

    @property
    def gives_subclass(self) -> bool:
        """Whether any of the result is an array of another class, such as a masked one."""
        classes = map(type, jax.tree.leaves(self.result))
        return any(issubclass(cls, np.ndarray) and cls is not np.ndarray for cls in classes)

    def views(self) -> Any:
        """The result if it is all views, and otherwise None."""
        parts = jax.tree.leaves(self.result)
        sources = [*map(self._source, parts)]
        if not parts or self.gives_subclass or any(source is None for source in sources):
            return None
        blanks = {
            id(buffer): np.array(host.sample(buffer.value), order="C")
            if self.by_data
            else np.empty(buffer.shape, buffer.dtype)
            for buffer in {x.buffer for x in sources if x is not None}
        }
        given: dict[int, Any] = {}

        def blank(value: Any) -> object:
            if type(value) is not NDArray or id(value.buffer) not in blanks:
                return self._samples[id(value)][1]
            array = strided.over(blanks[id(value.buffer)], value.view, *[0] * len(value.indices))
            return given.setdefault(id(value), array)

        with casting.quietly():
            again = jax.tree.leaves(self._call(blank))
        found = []
        for source, first, part in zip(sources, parts, again, strict=True):
            assert source is not None
            memory = blanks[id(source.buffer)]
            if first is self._samples[id(source)][1]:
                found.append(source)
            elif np.may_share_memory(part, memory) and (view := strided.within(memory, part)):
                view = view._replace(moves=source.view.moves)
                found.append(source.seen_as(view, writeable=part.flags.writeable))
            elif not (part.size or self.by_data) and part.dtype == memory.dtype:
                nowhere = strided.whole(part.shape)._replace(moves=source.view.moves)
                found.append(source.seen_as(nowhere, writeable=part.flags.writeable))
            else:
                return None
        return jax.tree.unflatten(jax.tree.structure(self.result), found)

    def _remade(self, at: int, source: NDArray) -> Later | None:
        """A part of the result as the host makes it from the real `source`, if that is enough."""
        others = [value for value, _ in self._samples.values() if value is not source]
        if any(type(x) is NDArray or contents.place_of(x) > contents.Place.HOST for x in others):
            return None
        now = contents.copied(source, contents.sample(source).copy("K")) if self.by_data else None
        remake = functools.partial(_part_of, self._fn, at)
        return Later(remake, (*self._given, source, now), is_text=False)

    def in_its_layout(self, result: Any) -> Any:
        """A callback's `result`, with each new array laid out as NumPy's own is."""
        if type(result) is type(self.result) is tuple and len(result) == len(self.result):
            return tuple(map(self._like, result, self.result))
        return self._like(result, self.result)

    def _like(self, made: Any, part: Any) -> Any:
        if type(made) is not NDArray or type(part) is not np.ndarray or part.flags.c_contiguous:
            return made
        is_new = made.view.shape == part.shape and self._source(part) is None
        return contents.copied(made, part.copy("K")) if is_new else made

    def linked(self, result: Any) -> Any:
        """`result`, in which each copy of what NumPy would have shared knows its source."""
        if type(result) is Union:  # The host has given results of several shapes.
            for option in result.options.values():
                self.linked(option)
            return result
        if self.has_failed:
            self._link_blindly(result)
        elif type(result) is tuple is type(self.result):  # `np.histogram` gives back its bins.
            arrays = {id(sample): x for x, sample in self._samples.values() if type(x) is NDArray}
            pairs = zip(self.result, result, strict=True)
            result = tuple(arrays.get(id(part), made) for part, made in pairs)
        varied = (value for value, _ in self._samples.values() if _has_unknown_layout(value))
        if any(array.spans[1:] for array in varied) and type(self._fn) is not np.ufunc:
            self._laid_out(np.asfortranarray)._link(result)
        self._link(result)
        return result

    def _link_blindly(self, result: Any) -> None:
        """Take each array in a result for a view of a first argument whose size varies."""
        first, *others = [value for value, _ in self._samples.values()]
        if type(first) is varying.VaryingNDArray and NDArray not in map(type, others):
            for made in (x for x in jax.tree.leaves(result) if type(x) is NDArray):
                made.buffer.stand_for_view(first.padded.buffer)

    def _link(self, result: Any) -> None:
        parts = jax.tree.leaves(self.result)
        for at, (part, made) in enumerate(zip(parts, jax.tree.leaves(result), strict=False)):
            source, made = self._source(part), made.padded if varying.is_varying(made) else made
            if made is source:
                continue
            if source is not None and type(made) is NDArray:
                made.buffer.stand_for_view(source.buffer, self._remade(at, source))
                repeats = any(
                    n > 1 and not s for n, s in zip(part.shape, part.strides, strict=True)
                )
                made.writeable = contents.is_writeable(source) and not repeats
            elif source is not None:
                source.buffer.locked = UNFOLLOWED
            elif type(made) is NDArray and not part.flags.writeable and part.base is None:
                made.writeable = False


def _is_view(part: Any, sample: np.ndarray) -> bool:
    """Whether a result has the memory of a sample. It may be empty only for the sample's data."""
    if not issubclass(type(part), np.ndarray):
        return False
    if part.dtype == object:
        return any(_is_view(item, sample) for item in part.flat)
    owner = sample if sample.base is None else sample.base
    return bool(np.may_share_memory(part, sample)) if part.size else part.base is owner


def _has_unknown_layout(value: object) -> bool:
    """Whether NumPy's own array may be laid out otherwise than a sample of `value` is."""
    if type(value) is not varying.VaryingNDArray:
        return False
    if value.spans[1:] or value.padded.buffer.viewing.sources:
        return True
    return not contents.sample(value.padded).flags.c_contiguous


def _with_gaps(sample: np.ndarray) -> np.ndarray:
    return contents.blank((*sample.shape, 2), sample.dtype)[..., 0]


def _part_of(
    fn: Callable[..., Any],
    at: int,
    args: Any,
    kwargs: dict[str, Any],
    source: np.ndarray,
    then: np.ndarray | None,
) -> object:
    """The part of a call's result that is a view of `source`, as of what that held `then`."""
    if then is None or buffers.is_unchanged(source, then):
        return jax.tree.leaves(fn(*args, **kwargs))[at]
    if not source.flags.writeable:
        what = f"The call keeps the view that `{fn.__name__}` gave of an array that it changes."
        raise refusal("numpy-in-place", f"{what} Keep a `.copy()` of it.", None)
    now, source[...] = source.copy(), then
    try:
        return _part_of(fn, at, args, kwargs, source, None)
    finally:
        source[...] = now


def _harmless(sample: np.ndarray, is_divisor: bool) -> np.ndarray:
    """An array like `sample` that is a valid index, a regular matrix, or else no zero divisor."""
    made = np.zeros_like(sample) + (is_divisor or sample.dtype.kind in "fc")
    if sample.ndim > 1:
        made += np.eye(*sample.shape[-2:], dtype=sample.dtype)
    made = np.asarray(made, sample.dtype)
    made.flags.writeable = False
    return made
