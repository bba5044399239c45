"""What rewritten code needs at run time that is the same whatever its values are."""

import contextlib
from types import FunctionType
from typing import Any


def variables(reader: FunctionType, names: tuple[str, ...]) -> list[tuple[str, Any]]:
    """The names and values of those of the closure's variables that are bound."""
    cells = dict(zip(reader.__code__.co_freevars, reader.__closure__ or (), strict=True))
    found = []
    for name in names:
        with contextlib.suppress(ValueError):
            found.append((name, cells[name].cell_contents))
    return found


def _unbound(error: NameError, names: tuple[str, ...]) -> None:
    """Raise Python's own error, if the region itself read one of these variables unbound."""
    trail = error.__traceback__
    if type(error) is NameError and error.name in names and trail and not trail.tb_next:
        what = (
            f"cannot access local variable {error.name!r} where it is not associated with a value"
        )
        raise UnboundLocalError(what).with_traceback(trail) from None


# The user's code may hide a builtin, so ours goes by other names.
_ERRORS = AssertionError, BaseException, BaseExceptionGroup, NameError
BUILTINS = {
    "@variables": variables,
    "@unbound": _unbound,
    **{f"@{error.__name__}": error for error in _ERRORS},
}
