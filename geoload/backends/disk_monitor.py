"""Detection of disk reads, which distinguishes a cold page cache from a warm one."""

import resource
import time

_BUSY_SECONDS = 1


class DiskMonitor:
    """Tracks the number of blocks that this process has read from disk."""

    def __init__(self) -> None:
        self._block_count: int | None = None
        self._busy_until = 0.0

    def is_busy(self) -> bool:
        """Return whether this call, or one in the last second, saw a disk read since the call before it."""
        block_count = resource.getrusage(resource.RUSAGE_SELF).ru_inblock
        now = time.monotonic()
        if self._block_count not in (None, block_count):
            self._busy_until = now + _BUSY_SECONDS
        self._block_count = block_count
        return now < self._busy_until
