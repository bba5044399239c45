"""`match` becomes a ladder of `if`s, so that the values which a pattern tests may be traced.

    case (0, y):        @matched = False
        body            match @opened(@subject):
                            case (@a, @y): @matched = True
                        if @matched: @matched = @a == 0
                        if @matched: y = @y; body

Python's own patterns take a value apart, one level at a time. As in Python, the user's names are
bound only once the whole pattern has matched.
"""

import ast

from autojit._rewrite.syntax import InFunctions, assign, at, fresh, header, load, op


class _Case:
    def __init__(self) -> None:
        self.flag = fresh("matched")
        self.captures: dict[str, str] = {}  # the temporary of each of the user's names
        self.parts: list[str] = []

    def _temporary(self) -> str:
        self.parts.append(fresh("part"))
        return self.parts[-1]

    def _capture(self, name: str) -> str:
        if name not in self.captures:
            self.captures[name] = self._temporary()
        return self.captures[name]

    def _compare(self, subject: str, how: ast.cmpop, value: ast.expr) -> list[ast.stmt]:
        return [assign(self.flag, op("truth", ast.Compare(load(subject), [how], [value])))]

    def steps(self, pattern: ast.pattern | None, subject: str) -> list[ast.stmt]:
        """Statements that set the flag to whether `subject` matches."""
        match pattern:
            case None:
                return [assign(self.flag, True)]
            case ast.MatchValue():
                return self._compare(subject, ast.Eq(), pattern.value)
            case ast.MatchSingleton():
                return self._compare(subject, ast.Is(), ast.Constant(pattern.value))
            case ast.MatchAs():
                bind = [assign(self._capture(pattern.name), load(subject))] if pattern.name else []
                return [*self.steps(pattern.pattern, subject), *bind]
            case ast.MatchOr():
                first, *others = (self.steps(option, subject) for option in pattern.patterns)
                return [*first, *(ast.If(op("not", load(self.flag)), each, []) for each in others)]
        return self._take_apart(pattern, subject)

    def _take_apart(self, pattern: ast.pattern, subject: str) -> list[ast.stmt]:
        later: list[ast.stmt] = []
        for field in "patterns", "kwd_patterns":
            for index, part in enumerate(parts := getattr(pattern, field, [])):
                match part:
                    case ast.MatchStar() | ast.MatchAs(pattern=None):
                        part.name = part.name and self._capture(part.name)
                    case _:
                        parts[index] = at(ast.MatchAs(None, name := self._temporary()), part)
                        later.append(ast.If(load(self.flag), self.steps(part, name), []))
        if isinstance(pattern, ast.MatchMapping):
            pattern.rest = pattern.rest and self._capture(pattern.rest)
        cases = [ast.match_case(pattern, None, [assign(self.flag, True)])]
        return [assign(self.flag, False), ast.Match(op("opened", load(subject)), cases), *later]


class Patterns(InFunctions):
    def visit_Match(self, node: ast.Match) -> list[ast.stmt]:
        self.generic_visit(node)
        subject = fresh("subject")
        ladder: list[ast.stmt] = []
        for each in reversed(node.cases):
            case = _Case()
            steps = case.steps(each.pattern, subject)
            binds = [assign(name, load(part)) for name, part in case.captures.items()]
            if each.guard:
                guard = [*binds, assign(case.flag, op("truth", each.guard))]
                steps, binds = [*steps, ast.If(load(case.flag), guard, [])], []
            blanks = [assign(part, load("@void")) for part in case.parts]
            choice = ast.If(load(case.flag), [*binds, *each.body], ladder)
            ladder = [at(step, each.pattern) for step in [*blanks, *steps, choice]]
        return [at(assign(subject, node.subject), header(node)), *ladder]
