"""Hold a call's locks all at once, where plain Python may have taken them one at a time."""

import contextlib
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def holding(*locks: Any) -> Iterator[None]:
    """Hold all the locks. It waits only while it holds none, so no order can deadlock."""
    distinct, awaited = set(locks), locks[0]
    while True:
        with contextlib.ExitStack() as held:
            held.enter_context(awaited)
            for lock in distinct - {awaited}:
                if not lock.acquire(blocking=False):
                    awaited = lock
                    break
                held.callback(lock.release)
            else:
                yield
                return
