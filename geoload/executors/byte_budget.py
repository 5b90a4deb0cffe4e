"""A bound on the memory that concurrent threads use."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

_MAX_DECODE_BYTES = 448 << 20


class ByteBudget:
    """A semaphore that counts bytes. A reservation that exceeds `limit_bytes` by itself runs alone.

    A fork waits until no thread holds a reservation, so that the child inherits none of the locks taken under one.
    """

    def __init__(self, limit_bytes: int) -> None:
        self._limit_bytes = limit_bytes
        self._reset_state()
        os.register_at_fork(
            before=partial(self._acquire_bytes, limit_bytes),
            after_in_parent=partial(self._release_bytes, limit_bytes),
            after_in_child=self._reset_state,
        )

    @contextmanager
    def reserve_bytes(self, nbytes: int) -> Iterator[None]:
        """Wait until `nbytes` are available, and hold them for the duration of the block."""
        nbytes = min(max(nbytes, 1), self._limit_bytes)
        self._acquire_bytes(nbytes)
        try:
            yield
        finally:
            self._release_bytes(nbytes)

    def _reset_state(self) -> None:
        self._reserved_bytes = 0
        self._waiter_lock = threading.Lock()  # With one waiter at a time, small requests cannot starve a large one.
        self._condition = threading.Condition()

    def _acquire_bytes(self, nbytes: int) -> None:
        with self._waiter_lock, self._condition:
            self._condition.wait_for(lambda: self._reserved_bytes + nbytes <= self._limit_bytes)
            self._reserved_bytes += nbytes

    def _release_bytes(self, nbytes: int) -> None:
        with self._condition:
            self._reserved_bytes -= nbytes
            self._condition.notify()


decode_budget = ByteBudget(_MAX_DECODE_BYTES)  # All of a process's work in GDAL runs under this budget.
