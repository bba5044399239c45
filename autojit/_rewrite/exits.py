"""Replace `return`, `break` and `continue` by flags, so that any block can move into a function.

    for x in xs:            @stop = False
        if a:               for x in xs:          # runs until @stop
            if b: break         @skip = False
        rest                    if a:
                                    if b: @skip = @stop = True
                                if not @skip: rest

A `while` is rotated too: `@go = test; while @go: body; @go = test`. What cannot be lowered (it
yields, or leaves a `finally`) keeps Python's own statements, which need concrete tests.
"""

import ast
import copy
import dataclasses

from autojit._rewrite import syntax
from autojit._rewrite.syntax import assign, at, exits, fresh, header, load, op

RESULT, RETURNED = "@result", "@returned"


@dataclasses.dataclass
class _Flags:
    skip: str  # the rest of this iteration does not run
    stop: str  # no later iteration runs
    go: str | None  # the rotated test of a `while`


def _always_leaves(block: list[ast.stmt]) -> bool:
    match block[-1:]:
        case [ast.Return() | ast.Break() | ast.Continue()]:
            return True
        case [ast.If() as last]:
            return _always_leaves(last.body) and _always_leaves(last.orelse)
        case [ast.While(test=ast.Constant(value=test)) as last] if test:
            return not any(ast.Break in exits(part) for part in last.body)
    return False


def _is_stuck(*nodes: ast.stmt) -> bool:
    finals = [part for node in syntax.own(*nodes) for part in getattr(node, "finalbody", [])]
    return syntax.suspends(*nodes) or any(map(exits, finals))


def _unless(flag: str, block: list[ast.stmt]) -> list[ast.stmt]:
    test = ast.UnaryOp(ast.Not(), load(flag))
    return [at(ast.If(test, block, []), header(block[0]))] if block else []


class _Lowering:
    def __init__(self, returns: bool) -> None:
        self.returns = returns
        self.loops: list[_Flags | None] = []  # None stands for a loop that stays Python's
        self.protected = False  # inside `try` or `with`, where a return may yet be overruled

    def _lowered(self, node: ast.stmt) -> set[type]:
        kinds = exits(node)
        if not self.returns:
            kinds -= {ast.Return}
        return kinds if self.loops and self.loops[-1] else kinds & {ast.Return}

    def block(self, block: list[ast.stmt]) -> list[ast.stmt]:
        done: list[ast.stmt] = []
        for index, node in enumerate(block):
            if not self._lowered(node):
                done += self.statement(node)
                continue
            rest = block[index + 1 :]
            if isinstance(node, ast.If) and _always_leaves(node.body):
                node.orelse, rest = node.orelse + rest, []
            elif isinstance(node, ast.If) and _always_leaves(node.orelse):
                node.body, rest = node.body + rest, []
            if rest and _always_leaves([node]):  # Dead code still decides which names are local.
                dead = at(ast.If(ast.Constant(False), self.block(rest), []), header(node))
                return [*done, *self.statement(node), dead]
            return [*done, *self.statement(node), *_unless(self._skip(), self.block(rest))]
        return done

    def _skip(self) -> str:
        return self.loops[-1].skip if self.loops and self.loops[-1] else RETURNED

    def statement(self, node: ast.stmt) -> list[ast.stmt]:
        if isinstance(node, ast.Return | ast.Break | ast.Continue) and self._lowered(node):
            return [at(step, node) for step in self._leave(node)]
        if isinstance(node, syntax.Loop):
            return [at(step, header(node)) for step in self._loop(node)]
        if isinstance(node, syntax.Scope):
            return [node]
        body_leaves = any(self._lowered(part) for part in getattr(node, "body", []))
        if isinstance(node, ast.With) and body_leaves and node.items[1:]:
            node.items, node.body = node.items[:1], [at(ast.With(node.items[1:], node.body), node)]
        outer, self.protected = self.protected, self.protected or not isinstance(node, ast.If)
        for holder, field in syntax.blocks(node):
            # A `finally` block has no exits of ours, and must leave a pending one as it is.
            lowering = _Lowering(False) if field == "finalbody" else self
            lowering.protected = self.protected
            setattr(holder, field, lowering.block(getattr(holder, field)))
        self.protected = outer
        if isinstance(node, ast.Try | ast.TryStar) and body_leaves:
            node.orelse = _unless(self._skip(), node.orelse)
            for handler in node.handlers:  # A `finally` or an `__exit__` raised on the way out.
                handler.body[:0] = [at(step, handler) for step in self._set(self.loops, False)]
        if isinstance(node, ast.With) and body_leaves:  # Its manager may swallow such an exception.
            node.body.append(at(assign(cut_short := fresh("cut_short"), False), header(node)))
            stay = ast.If(load(cut_short), self._set(self.loops, False), [])
            return [at(step, header(node)) for step in (assign(cut_short, True), node, stay)]
        return [node]

    def _set(self, loops: list[_Flags | None], leaving: bool) -> list[ast.stmt]:
        steps = [assign(RETURNED, leaving)] if self.returns and loops is self.loops else []
        for flags in filter(None, loops):
            steps += [assign(flags.skip, leaving), assign(flags.stop, leaving)]
            steps += [assign(flags.go, not leaving)] if flags.go else []
        return steps

    def _leave(self, node: ast.stmt) -> list[ast.stmt]:
        if isinstance(node, ast.Return):
            forget = [] if self.protected else [ast.Expr(op("forget"))]
            return [assign(RESULT, node.value), *self._set(self.loops, True), *forget]
        if isinstance(node, ast.Break):
            forget = [] if self.protected else [ast.Expr(op("forget", ast.Constant("loop")))]
            return [*self._set(self.loops[-1:], True), *forget]
        return [assign(self._skip(), True)]

    def _loop(self, node: syntax.Loop) -> list[ast.stmt]:
        leaves = set[type]().union(*map(exits, node.body))
        stuck = _is_stuck(node) or (ast.Return in leaves and not self.returns)
        stuck = stuck or any(self._lowered(part) != exits(part) for part in node.orelse)
        go = fresh("go") if isinstance(node, ast.While) else None
        flags = _Flags(fresh("skip"), fresh("stop"), go)
        self.loops.append(None if stuck else flags)
        node.body = self.block(node.body)
        self.loops.pop()
        if stuck:
            node.orelse = self.block(node.orelse)
            return [node]
        after, node.orelse = self.block(node.orelse), []
        stops = bool(leaves - {ast.Continue})
        before = [assign(flags.stop, False)] if stops else []
        if leaves:
            node.body.insert(0, at(assign(flags.skip, False), header(node)))
        if isinstance(node, ast.While) and go:
            test = at(assign(go, op("truth", node.test)), node.test)
            before.append(copy.deepcopy(test))
            node.body += _unless(flags.stop, [test]) if stops else [test]
            node.test = at(load(go), node.test)
        vars(node)["flag"] = go or (flags.stop if stops else "")
        return [*before, node, *(_unless(flags.stop, after) if stops else after)]


def lower(function: syntax.Function) -> None:
    """Lower one function's own exits. A loop that was lowered gains a `flag`: its stop or go."""
    body = function.body
    last = body[:-1] if isinstance(body[-1], ast.Return) else body
    returns = any(map(exits, last)) and not _is_stuck(*body)
    if returns and not _always_leaves(body):
        body.append(at(ast.Return(None), header(body[-1])))
    body = _Lowering(returns).block(body)
    if returns:
        start = [assign(RESULT, load("@void")), assign(RETURNED, False)]
        end = ast.Return(load(RESULT))
        body = [at(step, header(function)) for step in [*start, *body, end]]
    function.body = body
