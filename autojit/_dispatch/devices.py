"""Put results on the single devices that the call asks for, though one program runs on one."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import jax
from jax.extend import core

from autojit._capture.result import Capture
from autojit._ir import editing, jaxprs, scopes, wide
from autojit._report.errors import Place, refusal
from autojit._trace.arrays import is_tracer

Convert = Callable[[Any], Any]


def _targets(eqn: core.JaxprEqn) -> list[Any]:
    """The one device to which an equation moves each operand, or None for one that it does not."""
    name, params = eqn.primitive.name, eqn.params
    if name not in ("device_put", "sharding_constraint"):
        return []
    return [*map(_only_device, params["devices"] if name == "device_put" else [params["sharding"]])]


def _only_device(target: Any) -> object:
    if isinstance(target, jax.sharding.SingleDeviceSharding):
        device: Any = next(iter(target.device_set))
        return device if target.memory_kind in (None, device.default_memory().kind) else None
    return target if isinstance(target, jax.Device) else None


def _has_moves(eqns: Sequence[core.JaxprEqn]) -> bool:
    return any(any(_targets(eqn)) for eqn in jaxprs.every_eqn(eqns))


class _Homes:
    """Follows each array that the call has moved, as eager JAX keeps it on its device."""

    def __init__(self, place: Place | None) -> None:
        self._place = place

    def _refuse(self, what: str) -> NoReturn:
        raise refusal("several-devices", f"This call {what}.", self._place)

    def of(self, closed: Any, given: Sequence[Any]) -> tuple[Any, list[Any]]:
        """The jaxpr without its moves, and the device of each output, or None if it has none."""
        homes, eqns = dict(zip(closed.jaxpr.invars, given, strict=True)), []

        def home(atom: Any) -> Any:
            return None if jaxprs.is_literal(atom) else homes.get(atom)

        for eqn in closed.eqns:
            edited, found = self._of_eqn(eqn, [*map(home, eqn.invars)])
            homes.update(zip(eqn.outvars, found, strict=True))
            eqns.append(edited)
        return editing.with_eqns(closed, eqns), [*map(home, closed.jaxpr.outvars)]

    def _of_eqn(self, eqn: core.JaxprEqn, given: list[Any]) -> tuple[core.JaxprEqn, list[Any]]:
        name, targets, devices = eqn.primitive.name, _targets(eqn), {*filter(None, given)}
        if targets and all(targets):
            return editing.call(_unmoved, eqn.invars, eqn.outvars), targets
        if len(devices) > 1:
            self._refuse("works on arrays that it has put on different devices")
        if _has_moves([eqn]) and scopes.has_control([eqn]):  # JAX's own control flow ignores one.
            self._refuse("moves an array to a device inside a compiled loop or branch")
        choices = [given[1:]] if name == "select_n" and scopes.CONTROL in scopes.names(eqn) else []
        if name == "cond" and devices:
            sides = (self.of(side, given[1:])[1] for side in eqn.params["branches"])
            choices = [[*each] for each in zip(*sides, strict=True)]
        if not scopes.is_shield(eqn) and any(len({*each}) > 1 for each in choices):
            self._refuse("lets an array decide which device a value is on")
        return eqn, [None if targets else next(iter(devices), None)] * len(eqn.outvars)


def placements(captured: Capture) -> dict[int, Convert]:
    """Take the moves out of the program, and say how to finish each leaf that follows from one."""
    closed = captured.jaxpr
    has_choice = jax.device_count() > 1 or jax.default_backend() != "cpu"
    if not (has_choice and _has_moves(closed.eqns)):
        return {}
    captured.jaxpr, homes = _Homes(captured.trace.home).of(closed, [None] * len(closed.in_avals))
    found = dict(zip(map(id, captured.outputs), homes, strict=True))
    return {
        at: functools.partial(_placed, found[id(value)], convert)
        for at, (value, convert) in enumerate(captured.sources)
        if is_tracer(value) and found[id(value)]
    }


def _placed(device: Any, convert: Convert | None, array: jax.Array) -> Any:
    if convert is None:
        return jax.device_put(array, device)
    with wide.enabled_for(array.dtype):
        moved = jax.device_put(array, device)
    return convert(moved)


def _unmoved(*arrays: jax.Array) -> Any:
    return jax.lax.optimization_barrier(arrays)
