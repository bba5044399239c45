"""How the compiler abandons an attempt. Rewritten code never lets a user's handler catch these."""

from autojit._report.errors import AutojitError


class Signal(BaseException):
    """The base of all signals. It is no `Exception`, so a library's broad handler lets it by."""


class Restart(Signal):
    """A note was taken: drop the shadows and trace the whole call again."""


class Decline(Signal):
    """This loop cannot be rolled: undo its body and take the next rung."""

    def __init__(self, loop: object, reason: str) -> None:
        self.loop, self.reason = loop, reason


class Refuse(Signal):
    """Carries an `AutojitError` out to the caller."""

    def __init__(self, error: AutojitError) -> None:
        self.error = error
        self.hostable: set[object] = set()  # the containers to blame, by site or path, or None


class Unreachable(Signal):
    """Every path to this point has raised, so there is nothing left to trace."""
