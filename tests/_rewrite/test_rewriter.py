"""Python keeps its meaning when it is rewritten. None of this needs a traced test to go wrong."""

import asyncio
import contextlib
import dataclasses
import enum
import functools
import sys
import time
import typing
import warnings

import jax.numpy as jnp
import pytest
from oracle import assert_same, check, refused, scenario

from autojit import autojit

X = jnp.arange(6.0)
SIGNS = [(X,), (-X,)]


def defined(tmp_path, source):
    """The function `f` of a module that not every Python version can parse."""
    (file := tmp_path / "module.py").write_text(source)
    scope = {"__name__": "module"}
    exec(compile(source, file, "exec"), scope)
    return scope["f"]


# Generators and coroutines


def test_generators_take_values_and_exceptions_and_clean_up():
    def f(x):
        log = []

        def inner():
            try:
                while True:
                    try:
                        got = yield len(log)
                    except KeyError:
                        return "caught"
                    log.append(got if got else "nothing")
            finally:
                log.append("closed")

        def outer():
            log.append((yield from inner()))
            yield "last"

        stream = outer()
        return [next(stream), stream.send(x), stream.send(0)], stream.throw(KeyError), log

    check(f, (1,))


def test_a_generator_may_branch_on_an_array_between_its_yields():
    def running(x):
        total = x[0]
        for item in x:
            if item > 2:
                total += item
            yield total

    check(lambda x: list(running(x)), *SIGNS)


def test_the_test_of_a_while_that_yields_sees_what_its_body_assigned():
    def counts():
        n = top = 0
        while n < 6 and top < 12:
            yield n
            n += 1
            for i in range(10):
                top = i * n

    check(lambda: list(counts()), ())


def test_a_yield_under_a_traced_test_is_refused():
    def positive(x):
        for item in x:
            if item > 0:
                yield item

    with refused("needs-a-value"):
        autojit(lambda x: sum(positive(x)))(X)


def test_a_generator_expression_takes_its_first_iterable_at_once_and_the_rest_late():
    def f():
        first, second = [1, 2], [10]
        pairs = (a + b for a in first for b in second)
        first, second = [3], [20, 30]
        return list(pairs)

    check(f, ())


def test_coroutines_await_loop_and_manage_contexts():
    def f(x):
        log = []

        async def rows():
            for item in x[:3]:
                yield item

        @contextlib.asynccontextmanager
        async def opened():
            yield "open"
            log.append("shut")

        async def size(item):
            return item if item > 0 else -item

        async def main():
            async with opened() as state:
                async for item in rows():
                    if len(log) == 2:
                        break
                    log.append(await size(item))
            return state, [await size(x) async for x in rows()], x

        try:
            main().send(None)
        except StopIteration as stop:
            return stop.value, log

    check(f, *SIGNS)


def test_a_coroutine_function_that_is_returned_runs_outside():
    def f(n):
        async def add(m):
            return n + m if m else n

        return add

    assert asyncio.run(autojit(f)(2)(3)) == asyncio.run(f(2)(3))


# Patterns


@dataclasses.dataclass
class Point:
    x: typing.Any
    y: typing.Any


class Turn(enum.Enum):
    LEFT, RIGHT = range(2)


def describe(subject):
    rest = first = "untouched"
    match subject:
        case [first, 0, *rest] if first:
            kind = "guarded"
        case [Point(0, y) | Point(y, 0), [*_, last]]:
            kind = y, last
        case {"turn": Turn.LEFT, **rest}:
            kind = "left"
        case (1 | 2) as number:
            kind = number
        case str(text) | bytes(text):
            kind = text
        case None | True:
            kind = "singleton"
        case _:
            kind = "other"
    return kind, first, rest


def test_patterns_match_and_bind_as_in_python():
    subjects = [
        [1, 0, 2],
        [0, 0],
        (5, 1),
        [Point(0, 3), (1, 2)],
        [Point(4, 0), [7]],
        [Point(1, 1), []],
    ]
    subjects += [{"turn": Turn.LEFT, "by": 2}, {"turn": Turn.RIGHT}, 2, 1.0, "ab", None, 3.5]
    check(lambda: [describe(subject) for subject in subjects], ())


def test_patterns_test_traced_parts():
    def f(a, b):
        match int(a), Point(b, bool(b > 0)):
            case 0, Point(y=True):
                return b
            case (1 | 2, Point(x, _)) | (3, Point(x, False)):
                return 2 * x
            case n, Point(_, False) if n > 5:
                return n * b
        return -b

    calls = [(jnp.int32(a), jnp.float32(b)) for a in (0, 2, 3, 7) for b in (-2, 3)]
    assert check(f, *calls).cache_info().misses == 1


# Scopes

COUNT = 0


def test_walrus_binds_the_scope_around_comprehensions_and_conditions():
    def f(x):
        squares = [last := item * item for item in x]
        if (total := x.sum()) > 0 and (half := total / 2) > 1:
            total = half
        n = 0
        while (n := n + 1) < 3:
            pass
        return squares, last, total, n, [inner for _ in "ab" if (inner := n)], inner

    check(f, *SIGNS)


def test_comprehension_variables_stay_inside():
    def f(x):
        i = "mine"
        late = [lambda: i for i in range(3)]
        return [COUNT for COUNT in range(2)], COUNT, i, [get() for get in late]

    check(f, (X,))


def test_reading_an_unbound_variable_in_a_block_raises_pythons_error():
    def f(set_it, delete_it):
        if set_it:
            y = 1
        for _ in range(delete_it):
            del y
        try:
            if set_it is not None:
                return y  # noqa: F821
        except UnboundLocalError as error:
            return str(error)

    check(f, (True, 0), (False, 0), (True, 1))


def test_a_handler_inside_a_block_catches_the_read_of_an_unbound_variable():
    def f(x):
        for item in x:
            try:
                total = total + item  # noqa: F821
            except UnboundLocalError:
                total = item
        return total

    check(f, (X,))


def test_a_loops_target_reads_what_the_last_iteration_assigned():
    def f():
        seen, key = {}, 0
        for seen[key] in range(7):
            key = len(seen)
        return seen

    check(f, ())


def test_an_exceptions_name_ends_with_its_handler():
    def f():
        try:
            raise KeyError("first")
        except KeyError as error:
            if error.args:
                try:
                    raise
                except LookupError as again:
                    same = again is error
        return same, "error" in locals()

    check(f, ())


def test_a_variable_keeps_its_value_when_a_manager_swallows_an_exception():
    def f(x):
        with contextlib.suppress(KeyError):
            y = x[0]
            if x[1] > 0:
                y = x[2]
            {}["missing"]
            y = x[3]
        return y

    check(f, *SIGNS)


def test_locals_holds_the_bound_variables_in_order():
    scale = 2

    def f(x, *more):
        if x[1] > 0:
            y = x * scale
        else:
            y = -x
        if more:
            extra = [item for item in more]
        return {name: value for name, value in vars().items() if name != "item"}, "{more}".format(
            **locals()
        )

    check(f, *SIGNS, (X, 1))


def test_a_function_that_evaluates_text_runs_as_under_jit():
    def plain(x):
        y = 2 * x
        return eval("x + y")

    def branching(x):
        return eval("x") if x[1] > 0 else -x

    check(plain, (X,))
    with refused("needs-a-value"):
        autojit(branching)(X)


def test_text_that_is_evaluated_sees_a_changed_global_and_freezes_no_clock(monkeypatch):
    def scaled(x):
        return eval("x * GAIN")

    def timed(x):
        return x + eval("clock.time()", {"clock": time})

    for gain in 2.0, 3.0:
        monkeypatch.setitem(globals(), "GAIN", gain)
        assert_same(autojit(scaled)(X), scaled(X))
    with refused("hidden-state"):
        autojit(timed)(X)


def test_the_users_own_eval_is_an_ordinary_function():
    def f(x, eval):
        return eval(x) if x[1] > 0 else x

    check(f, (X, jnp.cos), (-X, jnp.cos))


# Classes and definitions


class Base:
    def __init__(self):
        self.__scale = 2

    def size(self, x):
        return x * self.__scale

    @classmethod
    def name(cls):
        return cls.__name__


class Derived(Base):
    __scale = 3

    def size(self, x):
        __total = x * self.__scale
        for _ in range(6):
            if x[1] > 0:
                __total += super().size(x)
        return __total, (lambda me: super().size(x))(self), self.name()

    @classmethod
    def name(cls):
        return super().name() if cls else __class__


def test_super_and_private_names_work_inside_blocks():
    check(Derived().size, *SIGNS)


def test_a_class_defined_inside_keeps_its_namespace_and_names():
    def f(x, flag):
        width = 2
        if flag:

            @dataclasses.dataclass
            class Local(Base):
                """Its text."""

                count: int = 1
                sizes = [i * width for i in range(3)]
                count += 1
                for step in range(2):
                    count += step

                if width:

                    def twice(self, x):
                        x *= 2
                        return x

                def size(self, x):
                    super().__init__()
                    return super().size(x) if x[1] > 0 else x

        names = [name for name in vars(Local) if not name.startswith("__")]
        local = Local()
        return repr(local), names, Local.__doc__, Local.sizes, local.size(x), local.twice(x)

    check(f, (X, True), (-X, True))


def test_inner_functions_keep_their_order_of_evaluation_names_and_docstrings():
    def f(flag):
        log = []

        def note(what):
            log.append(what)
            return lambda fn: (log.append(f"applied {what}"), functools.wraps(fn)(lambda: fn()))[1]

        if flag:

            @note("outer")
            @note("inner")
            def g(a=log.append("default"), *, b=flag and "keyword"):
                """Its text."""
                return a, b

        short = lambda: 0
        return log, g(), g.__qualname__, g.__doc__, short.__qualname__, short.__doc__

    check(f, (True,))


def test_deferred_annotations_stay_text(tmp_path):
    source = """from __future__ import annotations
def f(x):
    y: Missing = x
    def g(a: Missing[1 if x else 2], *b: int | None) -> A if B else C: ...
    class Local:
        field: Missing or Other = 1
    return (y if x[1] > 0 else -y), g.__annotations__, Local.__annotations__
"""
    check(defined(tmp_path, source), *SIGNS)


# Exceptions


def test_finally_overrules_and_runs_on_every_way_out():
    def f():
        log = []
        for i in range(5):
            try:
                if i == 0:
                    continue
                if i == 1:
                    raise KeyError(i)
                if i == 3:
                    break
            except KeyError:
                log.append("handled")
            else:
                log.append("else")
            finally:
                log.append(i)
        try:
            try:
                return "overruled"
            finally:
                raise ValueError
        except ValueError:
            log.append("went on")
        return log

    check(f, ())


def test_an_exit_is_called_off_when_a_manager_swallows_what_was_raised_on_the_way_out():
    @contextlib.contextmanager
    def failing(fails):
        yield
        if fails:
            raise KeyError

    def f(x, fails):
        rounds = 0
        for _ in range(3):
            rounds += 1
            with contextlib.suppress(KeyError), failing(fails):
                break
        with contextlib.suppress(KeyError):
            with failing(fails):
                if x[1] > 0:
                    return rounds, x[1]
        return rounds, x[2]

    check(f, (X, True), (X, False), (-X, False))


def test_finally_prints_when_a_traced_raise_passes_through_it():
    @contextlib.contextmanager
    def section():
        try:
            yield
        finally:
            print("left")

    def f(x):
        y = x[2]
        with section():
            try:
                if x[1] > 0:
                    y = x[3]
                    raise ValueError("positive")
                y += 1
            except KeyError:
                pass
            finally:
                print("done", y)
        return y

    def body(jit):
        with pytest.raises(ValueError, match="positive"):
            jit(f)(X)
        return jit(f)(-X)

    scenario(body)


def test_a_finally_that_returns_cannot_drop_an_exception_that_depends_on_an_array(tmp_path):
    source = "def f(x):\n try:\n  assert x[1] > 100\n finally:\n  return x"
    with warnings.catch_warnings(action="ignore"), refused("caught-exception"):
        autojit(defined(tmp_path, source))(X)


def test_except_star_splits_a_group():
    def f(x):
        log = []
        try:
            raise ExceptionGroup("both", [KeyError(1), ValueError(2)])
        except* KeyError as group:
            log.append(len(group.exceptions))
        except* ValueError:
            if x[1] > 0:
                x = 2 * x
        return x, log

    check(f, *SIGNS)


def test_except_star_cannot_catch_what_depends_on_an_array():
    def f(x):
        try:
            if x[1] > 0:
                raise KeyError
        except* KeyError:
            x = -x
        return x

    with refused("caught-exception"):
        autojit(f)(X)


# Syntax that came after Python 3.11

NEWER = {
    (3, 12): """
def first[T: int, *Ts, **P](x: T, flag) -> T:
    return (x if x[1] > 0 else -x), T.__name__, T.__bound__ is int
class Box[T]:
    def get[U](self, x: U) -> T:
        return (x if x[1] > 0 else -x), T.__name__, U.__name__
def f(x):
    if len(x):
        kind = int
        type Alias[T] = list[kind]
        def inner[V](a: V) -> V:
            return a if a[1] > 0 else -a
        class Local[W](list[W]): ...
    names = Local.__qualname__, inner.__type_params__[0].__name__, str(Alias.__value__)
    return first(x, True), Box().get(x), inner(x), names, f"{f"{len(x)!r:>{3}}"}"
""",
    (3, 14): """
def f(x):
    def inner(a: Later, b: Missing = 0) -> Later: ...
    def known(a: Later): ...
    if len(x):
        Later = int
    try:
        int("x")
    except KeyError, ValueError:
        text = t"{len(x) if Later else 0!r:>4} items"
    field, = text.interpolations
    lazy = known.__annotations__["a"] is int
    return (x if x[1] > 0 else -x), lazy, text.strings, field.value, field.expression
""",
}


def test_the_newest_syntax_of_this_python_keeps_its_meaning(tmp_path):
    sources = {
        (3, 11): "def f(x, *rest: *tuple[int]):\n return x[*rest,] if x[1] > 0 else -x",
        **NEWER,
    }
    for version, source in sources.items():
        if version <= sys.version_info:
            check(defined(tmp_path, source), *SIGNS)


# Size


@pytest.mark.parametrize("step", ["if n == {0}: return x + {0}", "elif n == {0}: x = x + {0}"])
def test_a_ladder_of_a_hundred_tests_is_rewritten(tmp_path, step):
    ladder = "".join(f"    {step.format(i)}\n" for i in range(100))
    source = f"def f(x, n):\n    if x[1] < 0: x = -x\n{ladder}    return x\n"
    check(defined(tmp_path, source), (X, 99), (-X, 99))
