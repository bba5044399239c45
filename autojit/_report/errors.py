"""What autojit raises and warns, and the one catalogue of its refusals."""

import linecache
from typing import NamedTuple


class AutojitError(Exception):
    """The call cannot be compiled so that it gives what plain Python gives."""

    __module__ = "autojit"
    kind = ""  # its heading in docs/errors.md


class AutojitWarning(UserWarning):
    """The call is right, but compiles more, or more often, than it needs to."""

    __module__ = "autojit"


class Place(NamedTuple):
    """A line of the user's code."""

    file: str
    line: int
    function: str

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    def __str__(self) -> str:
        head = f'  File "{self.file}", line {self.line}, in {self.function}'
        return f"{head}\n    {self.text}" if self.text else head


# Each key is a heading of docs/errors.md. The values are the cause and the fix.
REFUSALS = {
    "sides-differ": (
        "The test depends on an array, so one compiled program has to serve both sides.",
        "give it one rank, dtype and structure on both sides (reshape it, cast it, or set it "
        "beforehand), or make the choice before the call.",
    ),
    "loop-changes-type": (
        "The number of iterations depends on an array, so one compiled body has to serve all.",
        "keep one rank, dtype and structure throughout.",
    ),
    "needs-a-value": (
        "The value depends on an array, whose data is not known while the program is compiled.",
        "use the `jax.numpy` form of the operation, keep shapes fixed with `jnp.where`, or "
        "work the value out before the call and pass it in as a Python number.",
    ),
    "varying-size": (
        "The program has room for the largest size, and each operation must ignore the padding.",
        "keep the shape fixed and use a mask, as with `jnp.where` or `where=`, or do this step "
        "outside the decorated function.",
    ),
    "hidden-state": (
        "It reads or changes state on the host in a way that a compiled program cannot follow.",
        "do it before the call and pass the result in, or move the whole step into a function "
        "under `autojit.on_host`.",
    ),
    "kept-argument": (
        "The host has the object as it was at this line, and would miss a later change to it.",
        "give this call a copy, and make the call again after each change that it should see.",
    ),
    "late-finalizer": (
        "A compiled call keeps its objects until it ends, so a finalizer would run too late.",
        "make the object outside the call. If a library makes it, a `with` block will do.",
    ),
    "host-result-type": (
        "The program has to know the type of what the host gives it.",
        "wrap the function as `autojit.on_host(fn, returns=example)`, and have it return that "
        "type each time.",
    ),
    "conditional-host-state": (
        "Whether this line runs depends on an array, and its effect cannot be undone.",
        "use `jax.random` and JAX arrays here, or move the line out of the branch or loop.",
    ),
    "item-assignment": (
        "JAX arrays cannot be changed in place.",
        "write `x = x.at[i].set(v)` for `x[i] = v`, and `x = x.at[i].add(v)` for `x[i] += v`. "
        "Or work in a NumPy array, such as `np.zeros(n)` or `np.array(x)`, which can be changed.",
    ),
    "numpy-in-place": (
        "The program works on its own copy of an array, which other code's changes would miss.",
        "write to a plain array of numbers, such as a copy made by `np.array(x)`, and return that.",
    ),
    "warning-as-error": (
        "NumPy would raise its `RuntimeWarning`, which the device does not report.",
        'keep the operands in range, or allow the result with `np.errstate(all="ignore")`.',
    ),
    "integer-overflow": (
        "Python and NumPy would keep every digit, and the device's integers have a fixed width.",
        "keep the value smaller (take `%` sooner), or use a float.",
    ),
    "ragged-list": (
        "Its length depends on an array, so the program holds it as one stack of like items.",
        "return the list and go on outside, or append every item and keep a mask.",
    ),
    "unset-key": (
        "Which keys or attributes there are, or their order, depends on an array.",
        "set every one before the test, as to zero, or look at them after the call.",
    ),
    "ambiguous-object": (
        "Which object this is depends on an array, so the program holds a merged copy of it.",
        "make the change or the test inside each side of the branch, or copy the object there. "
        "To start a list anew, store `items.copy()` and call `items.clear()`.",
    ),
    "caught-exception": (
        "Whether it is raised depends on an array, and this statement cannot be compiled for both.",
        "test the condition with `if`, or use a plain `try` in an ordinary function.",
    ),
    "traced-recursion": (
        "A recursion that stops on an array's value has no depth that a program could fix.",
        "write it as a `while` loop, or bound it by a Python int.",
    ),
    "cannot-roll": (
        "`autojit.roll` insists on one compiled loop.",
        "remove the cause, or drop `autojit.roll` and let autojit choose.",
    ),
    "host-result": (
        "Only the host can finish such a value, and this call runs inside a JAX transformation.",
        "return arrays of one shape and a flag, keep the keys of dicts sorted, or decorate the "
        "outer function too.",
    ),
    "cannot-leave": (
        "It may hold values of the trace that autojit cannot see or rebuild.",
        "turn it into a list, or build it outside the decorated function.",
    ),
    "several-devices": (
        "One compiled program runs on one device, or on one mesh.",
        "move the arrays to one device or shard them over one mesh, or decorate the part for "
        "each device by itself.",
    ),
    "bad-annotation": (
        "`Static` needs a value that can be compared, and `Traced` a number or an array.",
        "remove the annotation, or pass a value of the right kind.",
    ),
    "limit": (
        "The limits are listed in docs/limits.md.",
        "make the job smaller, or remove what keeps the loop from rolling.",
    ),
}


def refusal(kind: str, what: str, place: Place | None) -> AutojitError:
    """Build the error for one entry of the catalogue."""
    why, fix = REFUSALS[kind]
    lines = [what, *([str(place)] if place else []), why, f"Fix: {fix}"]
    error = AutojitError("\n".join([*lines, f"See docs/errors.md#{kind}"]))
    error.kind = kind
    return error
