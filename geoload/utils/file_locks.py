"""Mutual exclusion between threads and processes, through advisory file locks."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def lock_file(path: Path, blocking: bool = True) -> Iterator[None]:
    """Hold an exclusive lock on `path`, which is created if it is missing.

    With `blocking=False`, raise `BlockingIOError` if another thread or process holds the lock.
    """
    operation = fcntl.LOCK_EX
    if not blocking:
        operation |= fcntl.LOCK_NB
    with path.open("ab") as file:
        fcntl.flock(file, operation)
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # Closing does not release the lock once a fork has copied the descriptor.
