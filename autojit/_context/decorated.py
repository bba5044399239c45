"""What the tracing rooms know of a decorated callable: its original, and its options."""

from collections.abc import Callable
from typing import Any, NamedTuple

# The threads that are tracing now. Empty on the warm path, where testing it must be cheap.
tracing: dict[int, Any] = {}


class Options(NamedTuple):
    """The decorator's own options, as against those that it hands to `jax.jit`."""

    loops: bool = True
    branches: bool = True
    donate: bool = False
    pad: bool = True


class Decorated:
    """A decorated callable. A call of it from traced code inlines its original."""

    def __init__(self, original: Callable[..., Any], options: Options) -> None:
        self._original, self._options = original, options

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._original(*args, **kwargs)
