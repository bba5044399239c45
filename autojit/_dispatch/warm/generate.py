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

import builtins
import functools
import itertools
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax

from autojit._capture.arguments import Signature
from autojit._capture.donation import replaced
from autojit._capture.result import Capture
from autojit._context import tickets
from autojit._dispatch import donating, pullbacks, raising, recompile_reasons, waiting
from autojit._dispatch.warm import closure_guards, compact, locks, parameters
from autojit._dispatch.warm.guard_failures import Checker
from autojit._dispatch.warm.peephole import TRUSTED, FastWriter
from autojit._dispatch.warm.rebuild import Rebuilder
from autojit._ir import jaxprs
from autojit._trace import templates
from autojit._trace.arrays import is_array, is_tracer
from autojit._trace.exprs import Expr, Guard

MISS = object()  # what the function returns if a guard fails


class Stale(Exception):
    """JAX's settings, or the inputs' types, are not those that the program was traced for."""


def _setting_guards(captured: Capture) -> list[Guard]:
    """A guard on the default kind of random key, whose change `jax.jit` does not notice."""
    used = {eqn.primitive.name for eqn in jaxprs.every_eqn(captured.jaxpr.eqns)}
    if used.isdisjoint({"random_seed", "random_wrap"}):
        return []
    name = "jax_default_prng_impl"
    setting = Expr(f"{{0}}.{name}", [jax.config], getattr(jax.config, name), name)
    return [Guard("{0} == {1}", (setting, setting.value), setting)]


def _indented(lines: Iterable[str]) -> list[str]:
    return [f" {line}" for line in lines]


class WarmPath:
    """The code and the globals of one program's generated function, and its `Checker`.

    `undonated` runs the program without giving up the `donated` inputs.
    """

    def __init__(
        self,
        captured: Capture,
        donated: Sequence[Expr],
        undonated: Callable[..., Any],
        converters: dict[int, Callable[[Any], Any]],
    ) -> None:
        self._captured, self._converters = captured, converters
        self._in_order = captured.trace.host.tape is not None  # A step may be a host call.
        state = () if self._in_order else replaced(captured)
        self._writer = writer = FastWriter(captured.arguments.roots, state)
        self._outputs = {id(tracer): i for i, tracer in enumerate(captured.outputs)}
        steps, signature = self._gather(), Signature.of(captured.arguments.fn.value)
        body = self._body(*self._guards(steps), self._run(donated, undonated))
        free = ["fn", "run", "ready", "defaults"]
        self.code = parameters.code(signature, body, free, writer.texts)
        clues = recompile_reasons.clues(steps, writer.names)
        writer.scope[TRUSTED] = None
        writer.scope["__builtins__"] = builtins  # C code that imports looks for it in its caller.
        self.scope = writer.scope | {"MISS": MISS, "Stale": Stale, "Tracer": jax.core.Tracer}
        self.checker = Checker(signature, writer.lines, clues, writer.texts, writer.scope)

    def _body(self, always: list[str], once: list[str], call: list[str]) -> list[str]:
        taken = self._captured.trace.host.locks.values()
        hold = f"with {self._writer.constant(locks.holding)}({self._listed(taken)}):"
        always, rest = compact.compacted(always, [*once, hold, *call])
        once, (locked, *call) = rest[: len(once)], rest[len(once) :]
        # A path that is not there, or arithmetic that raises, is one more failed guard.
        guards = ["try:", *_indented([*always, *once]), "except Exception: return MISS"]
        if taken:  # The state is read again once they are held.
            call = [locked, *_indented([*guards, *call])]
        return [*guards, "if ready: ready()", *call]

    def _used(self) -> list[Expr]:
        """The paths and host values that are needed once the guards have passed."""
        captured, trace = self._captured, self._captured.trace
        used = [
            *captured.inputs,
            *trace.host.arguments,
            *trace.host.locks.values(),
            *trace.host.audits,
        ]
        used += [*(source.value for source in captured.sources), *raising.paths(captured)]
        used += pullbacks.paths(captured)
        every = itertools.chain(used, *(write.args for write in captured.writes))
        return [arg for arg in every if type(arg) is Expr]

    def _gather(self) -> list[Expr | Guard]:
        """Write the guards and all that is used, and return the step that each line stands for."""
        captured, trace, writer = self._captured, self._captured.trace, self._writer
        writer.names[captured.arguments.fn] = "fn"
        if trace.host.ticket is not None:
            writer.names[trace.host.ticket] = "None"  # `tickets.call` fills it in.
        guards: dict[int, Guard] = {}
        for step in [*trace.reads.steps, *_setting_guards(captured)]:
            if isinstance(step, Guard):
                test = writer.text(step.template, step.args)
                guards[len(writer.lines)] = step
                writer.lines.append(compact.TEST + test)
            else:
                writer.name(step)
        for arg in self._used():
            writer.name(arg)
        exprs = {name: expr for expr, name in writer.names.items()}
        return [guards.get(i) or exprs[line.split()[0]] for i, line in enumerate(writer.lines)]

    def _guards(self, steps: Sequence[Expr | Guard]) -> tuple[list[str], list[str]]:
        """The lines that every call runs, and a block of lines that few calls need."""
        writer, fn = self._writer, self._captured.arguments.fn.value
        closures, rare = closure_guards.split(() if self._in_order else steps, set(self._used()))
        always = [line for i, line in enumerate(writer.lines) if i not in rare]
        if parameters.defaults(fn):  # The function that binds the call was made with these.
            same = "fn.__defaults__ is defaults[0] and fn.__kwdefaults__ is defaults[1]"
            always.insert(0, compact.TEST + same)
        if not rare:
            return always, []
        ref, seen = writer.constant(weakref.ref), writer.constant([None])
        now = "".join(f"{ref}({writer.name(closure)}), " for closure in closures)
        lines = compact.merged([writer.lines[i] for i in sorted(rare)])
        return always, [
            f"if (now := ({now})) != {seen}[0]:",
            *_indented([*lines, f"{seen}[0] = now"]),
        ]

    def _listed(self, args: Iterable[object]) -> str:
        return "".join(f"{self._writer.name(arg)}, " for arg in args)

    def _run(self, donated: Sequence[Expr], undonated: Callable[..., Any]) -> list[str]:
        captured, trace, constant = self._captured, self._captured.trace, self._writer.constant
        run, inputs, given_up = "run", self._listed(captured.inputs), set(donated)
        if donated:
            kept = [e for e in self._writer.names if is_array(e.value) and e not in given_up]
            groups = f"({self._listed(donated)}), ({self._listed(kept)})"
            run = f"({constant(undonated)} if {constant(donating.must_keep)}({groups}) else run)"
        finish, result = self._finish()
        stale, end = "except Stale: return MISS", f"return {result}"
        records = bool(donated and captured.writes)  # The old arrays will be gone.
        if records:
            run = f"{constant(functools.partial)}({constant(donating.recorded)}, done, {run})"
        call = f"{run}({inputs})"
        if trace.host.ticket in captured.inputs:
            at, values = (
                captured.inputs.index(trace.host.ticket),
                self._listed([*trace.host.arguments, tuple(trace.host.jobs)]),
            )
            audits = self._listed(trace.host.audits)
            given = f"{run}, [{inputs}], {at}, [{values}], [{audits}]"
            call = f"{constant(tickets.call)}({constant(waiting.awaited)}, {given})"
        if not records:
            return [f"try: o = {call}", stale, *finish, end]
        finish = _indented(["if done:", *_indented(["o, = done", *finish])])
        return ["done = []", f"try: {call}", stale, "finally:", *finish, end]

    def _leaf(self, index: int) -> str:
        value, convert = self._captured.sources[index]
        convert = self._converters.get(index, convert)
        text = f"o[{self._outputs[id(value)]}]" if is_tracer(value) else self._writer.name(value)
        return f"{self._writer.constant(convert)}({text})" if convert else text

    def _finish(self) -> tuple[list[str], str]:
        """The lines that follow the run, and the source for the result."""
        captured, constant = self._captured, self._writer.constant
        leaves = [self._leaf(i) for i in range(len(captured.sources))]
        lines = [f"{self._writer.name(audit)}()" for audit in captured.trace.host.audits]
        converted = []
        if guards := pullbacks.guards(captured):
            given = pullbacks.paths(captured)
            watch = constant(pullbacks.Watch(given, guards, captured.trace.home))
            lines.append(f"o = {watch}.tied(o, {self._listed(given)})")
        if captured.fault is not None:
            code = Rebuilder(self._writer, self._leaf, "").text(captured.fault)
            raiser, every = constant(raising.Raiser(captured)), f"[{', '.join(leaves)}]"
            paths = self._listed(raising.paths(captured))
            lines += [
                f"code = {code}",
                f"if isinstance(code, Tracer): o = {raiser}.later(code, o)",
                f"elif code: {raiser}.now(code, o, {every}, [{paths}])",
            ]
        del leaves[captured.returned :]
        for i, text in enumerate(leaves):
            if text.endswith(")"):  # It is converted: once, and before anything is written.
                converted.append(f"c{i} = {text}")
                leaves[i] = f"c{i}"
        rebuilder = Rebuilder(self._writer, leaves.__getitem__, f"[{', '.join(leaves)}]")
        result, *values = rebuilder.values(captured.forms, captured.builders)
        return [*lines, *converted, *rebuilder.lines, *self._write_back(values)], result

    def _write_back(self, values: Sequence[str]) -> list[str]:
        """The lines that make the writes.

        After an interrupt every store is made again, so that no object is left half new.
        """
        flags, stores = [], []
        for i, (write, value) in enumerate(zip(self._captured.writes, values, strict=True)):
            store = write.template.format(*map(self._writer.name, write.args), value)
            if write.template == templates.APPEND:  # the one kind that must not happen twice
                flags.append(f"due{i} = True")
                store = f"if due{i}: {store}; due{i} = False"
            stores.append(store)
        if not stores:
            return []
        handler = ["except BaseException:", *_indented([*stores, "raise"])]
        return [*flags, "try:", *_indented(stores), *handler]
