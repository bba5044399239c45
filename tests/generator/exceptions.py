"""Write raises that arrays decide, and the statements that handle them."""

from generator.expressions import EXITS, INT, SCALAR, Expressions, indented

RAISED = "(ValueError, AssertionError)"  # all that `raising` raises


class Exceptions(Expressions):
    def raising(self, scope):
        """A raise that is often reached: on this line, in a function, or in a method."""
        holder = self.pick("self", "other", "self.part")

        def guarded():
            error = self.pick("Halt({})", "Halt({})", "ValueError({})", 'ValueError(f"at {{{}}}")')
            error = error.format(self.variable(INT, scope))
            return [f"if {self.test(scope, 1)}:", f"    raise {error}"]

        return self.one(
            guarded,
            guarded,
            lambda: [f"assert {self.test(scope, 1)}, 'no'"],
            lambda: [f"deposit({holder}, {self.leaf(SCALAR, scope)})"],
            lambda: [f"{holder}.spend({self.leaf(SCALAR, scope)})"],
        )

    def failing(self, scope):
        """A line that may end in an error of Python's own, and not in a `raise`."""
        risky = self.pick("6 // {}", "[1, 2, 0, 3][{}]", "int(math.sqrt({} - 1))")
        return self.using(INT, risky.format(f"int(ids[{self.index(scope)}])"), scope)

    def interrupted(self, scope):
        """Changes on both sides of a raise, perhaps in a loop."""
        header = []
        if self.may_loop(scope) and self.chance(50):
            target, items, scope = self.iteration(scope)
            header, scope = [f"for {target} in {items}:"], scope.plus(in_loop=True)
        after = self.update(scope) if self.chance(60) else []
        lines = [*self.statement(scope), *self.raising(scope), *after]
        return header + indented(lines) if header else lines

    def uncaught(self, scope):
        self.used.add("raise")
        return self.interrupted(scope) + (self.failing(scope) if self.chance(25) else [])

    def caught(self, scope):
        body, escapes = indented(self.interrupted(scope)), self.may("raise", scope)
        self.used |= {"raise"} if escapes else set()
        # A narrower class lets some exceptions go on.
        errors = self.pick(RAISED, *["ValueError", "Halt", "AssertionError"] * escapes, RAISED)
        if self.chance(15):
            body += indented(self.failing(scope))
            errors = "(ValueError, AssertionError, ArithmeticError, LookupError)"
        if self.chance(25):
            suppress = f"contextlib.suppress({errors.strip('()')})"
            return [f"with {self.pick(suppress, suppress, 'Forgiving(other)')}:", *body]
        lines = ["try:", *body]
        if body[0].lstrip().startswith("for "):
            scope = scope.plus(trips=6)  # A handler is traced for each raise that can reach it.
        if self.chance(25):
            name = self.name("error")
            payload = self.using(INT, f"{name}.args[0] % 7", scope)
            lines += [f"except Halt as {name}:", *indented(payload)]
        lines += [f"except {errors}:", *self.block(scope, 1)]
        if escapes and self.chance(20):
            lines += [self.pick("    raise", "    raise Halt(0) from None")]
        if self.chance(30):
            lines += ["else:", *self.block(scope, 1)]
        if self.chance(30):
            lines += ["finally:", *self.block(scope.plus(banned=EXITS), 1)]
        return lines
