"""Write the warm path of one program: check the guards, gather the inputs, run, write back.

For `self.w = self.w + x`, and before it is compacted, that is roughly:

    try:
        if not (type(v0) is k0): return MISS
        v2 = v0.__dict__
        v3 = v2[k1]
        if not (v3.aval == k2): return MISS
    except Exception: return MISS
    if ready: ready()
    try: o = run(v3, v1)
    except Stale: return MISS
    v2[k1] = o[0]
    return None
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax

from autojit._capture.arguments import Signature
from autojit._capture.capture import Capture
from autojit._context import tickets
from autojit._dispatch import causes, compact, donation, parameters
from autojit._dispatch.objections import Checker
from autojit._dispatch.peephole import JIT_CHECKS, FastWriter
from autojit._dispatch.raising import Raiser
from autojit._dispatch.rebuild import Rebuilder
from autojit._ir import jaxprs
from autojit._state.exprs import Expr, Guard
from autojit._state.trace import is_array, is_tracer

MISS = object()  # what the function returns if a guard fails


class Stale(Exception):
    """JAX's settings, or the inputs' types, are not those that the program was traced for."""


def _setting_guards(captured: Capture) -> list[Guard]:
    """`jax.jit` does not trace again when the default kind of key changes, so we must look."""
    used = {eqn.primitive.name for eqn in jaxprs.every_eqn(captured.jaxpr.eqns)}
    if used.isdisjoint({"random_seed", "random_wrap"}):
        return []
    name = "jax_default_prng_impl"
    setting = Expr(f"{{0}}.{name}", [jax.config], getattr(jax.config, name), name)
    return [Guard("{0} == {1}", (setting, setting.value), setting)]


def _indented(lines: Iterable[str]) -> list[str]:
    return [f" {line}" for line in lines]


class WarmPath:
    """`undonated` runs the program without giving up the `donated` inputs."""

    def __init__(
        self,
        captured: Capture,
        donated: Sequence[Expr],
        undonated: Callable[..., Any],
        converters: dict[int, Callable[[Any], Any]],
    ) -> None:
        self._captured, self._converters = captured, converters
        self._writer = writer = FastWriter(captured.arguments.roots, donation.replaced(captured))
        self._outputs = {id(tracer): i for i, tracer in enumerate(captured.outputs)}
        clues, signature = self._gather(), Signature.of(captured.arguments.fn.value)
        guards, rest = compact.compacted(writer.lines, self._run(donated, undonated))
        # A path that is not there, or arithmetic that raises, is one more failed guard.
        body = ["try:", *_indented(guards), "except Exception: return MISS", "if ready: ready()"]
        free = ["fn", "run", "ready"]
        self.code = parameters.code(signature, [*body, *rest], free, writer.attributes)
        writer.scope[JIT_CHECKS] = False
        self.scope = writer.scope | {"MISS": MISS, "Stale": Stale, "Tracer": jax.core.Tracer}
        self.checker = Checker(signature, writer.lines, clues, writer.attributes, writer.scope)

    def _gather(self) -> list[causes.Clue]:
        """Write the guards, and every path and host value that the rest will use."""
        captured, trace, writer = self._captured, self._captured.trace, self._writer
        writer.names[captured.arguments.fn] = "fn"
        if trace.ticket is not None:
            writer.names[trace.ticket] = "None"  # `tickets.call` fills it in.
        guards: dict[int, Guard] = {}
        for step in [*trace.steps, *_setting_guards(captured)]:
            if isinstance(step, Guard):
                test = writer.text(step.template, step.args)
                guards[len(writer.lines)] = step
                writer.lines.append(compact.TEST + test)
            else:
                writer.name(step)
        used = [*captured.inputs, *trace.for_effects, *(s.value for s in captured.sources)]
        for arg in itertools.chain(used, *(write.args for write in captured.writes)):
            if type(arg) is Expr:
                writer.name(arg)
        exprs = {name: expr for expr, name in writer.names.items()}
        steps = (guards.get(i) or exprs[line.split()[0]] for i, line in enumerate(writer.lines))
        return [causes.clue(step, writer.names) for step in steps]

    def _listed(self, args: Iterable[Any]) -> str:
        return "".join(f"{self._writer.name(arg)}, " for arg in args)

    def _run(self, donated: Sequence[Expr], undonated: Callable[..., Any]) -> list[str]:
        captured, trace, constant = self._captured, self._captured.trace, self._writer.constant
        run, inputs, given_up = "run", self._listed(captured.inputs), set(donated)
        if donated:
            kept = [e for e in self._writer.names if is_array(e.value) and e not in given_up]
            groups = f"({self._listed(donated)}), ({self._listed(kept)})"
            run = f"({constant(undonated)} if {constant(donation.overlaps)}({groups}) else run)"
        finish, result = self._finish()
        stale, end = "except Stale: return MISS", f"return {result}"
        if trace.ticket in captured.inputs:
            at, values = captured.inputs.index(trace.ticket), self._listed(trace.for_effects)
            call = f"{constant(tickets.call)}({run}, [{inputs}], {at}, [{values}])"
        elif donated and captured.writes:
            # Python looks for Ctrl-C as a call returns, and by then the old arrays are gone.
            # So `extend` makes the call, and has stored the new ones before that.
            call = f"done.extend({constant(itertools.starmap)}({run}, [({inputs})]))"
            finish = _indented(["if done:", *_indented(["o, = done", *finish])])
            return ["done = []", f"try: {call}", stale, "finally:", *finish, end]
        else:
            call = f"{run}({inputs})"
        return [f"try: o = {call}", stale, *finish, end]

    def _leaf(self, index: int) -> str:
        value, convert = self._captured.sources[index]
        convert = self._converters.get(index, convert)
        text = f"o[{self._outputs[id(value)]}]" if is_tracer(value) else self._writer.name(value)
        return f"{self._writer.constant(convert)}({text})" if convert else text

    def _finish(self) -> tuple[list[str], str]:
        """The lines that follow the run, and the source for the result."""
        captured, constant = self._captured, self._writer.constant
        leaves = [self._leaf(i) for i in range(len(captured.sources))]
        lines, converted = [], []
        if captured.fault is not None:
            code = Rebuilder(self._writer, self._leaf, "").text(captured.fault)
            raiser, every = constant(Raiser(captured)), f"[{', '.join(leaves)}]"
            lines += [
                f"code = {code}",
                f"if isinstance(code, Tracer): o = {raiser}.later(code, o)",
                f"elif code: {raiser}.now(code, {every})",
            ]
        for i, text in enumerate(leaves):
            if text.endswith(")"):  # It is converted: once, and before anything is written.
                converted.append(f"c{i} = {text}")
                leaves[i] = f"c{i}"
        rebuilder = Rebuilder(self._writer, leaves.__getitem__, f"[{', '.join(leaves)}]")
        result, *values = rebuilder.values(captured.forms, captured.builders)
        return [*lines, *converted, *rebuilder.lines, *self._write_back(values)], result

    def _write_back(self, values: Sequence[str]) -> list[str]:
        """After an interrupt every store is made again, so that no object is left half new."""
        flags, stores = [], []
        for i, (write, value) in enumerate(zip(self._captured.writes, values, strict=True)):
            store = write.template.format(*map(self._writer.name, write.args), value)
            if "+=" in write.template:  # the one kind that must not happen twice
                flags.append(f"due{i} = True")
                store = f"if due{i}: {store}; due{i} = False"
            stores.append(store)
        if not stores:
            return []
        handler = ["except BaseException:", *_indented([*stores, "raise"])]
        return [*flags, "try:", *_indented(stores), *handler]
