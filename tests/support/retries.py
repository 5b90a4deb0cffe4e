"""A simulated clock for the retry loop, and a way to apply other retry timing to everything that a test opens."""

import threading
import time
import weakref

from geoload.filesystems.retry import Clock, RetryPolicy, RetryTiming, use_retry_policy

_clock_by_id = weakref.WeakValueDictionary()


class FakeClock(Clock):
    """Advances instead of sleeping, and records each sleep. Unpickling it in the same process returns the original."""

    def __init__(self):
        self.sleep_durations = []
        self._lock = threading.Lock()
        _clock_by_id[id(self)] = self

    def __reduce__(self):
        return _get_clock, (id(self),)

    def get_time(self):
        with self._lock:
            return time.monotonic() + sum(self.sleep_durations)

    def sleep(self, seconds):
        with self._lock:
            self.sleep_durations.append(seconds)


def _get_clock(clock_id):
    return _clock_by_id[clock_id]


def use_retry_timing(**settings):
    """Return a context manager within which new datasets and requests of this thread use `RetryTiming(**settings)`."""
    return use_retry_policy(RetryPolicy(timing=RetryTiming(**settings)))
