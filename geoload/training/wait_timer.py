"""Measuring how long a training loop waits for its batches."""


class WaitTimer:
    """Accumulates the time from each request for a batch to its delivery. Timing starts at the first delivery."""

    def __init__(self) -> None:
        self._first_delivery_time: float | None = None
        self._request_time = 0.0
        self._waited_seconds = 0.0
        self._elapsed_seconds = 0.0

    @property
    def wait_fraction(self) -> float:
        """The fraction of the time between the first and the latest delivery that was spent waiting."""
        return self._waited_seconds / self._elapsed_seconds if self._elapsed_seconds else 0.0

    def record_request(self, time: float) -> None:
        self._request_time = time

    def record_delivery(self, time: float) -> None:
        if self._first_delivery_time is None:
            self._first_delivery_time = time
            return
        self._waited_seconds += time - self._request_time
        self._elapsed_seconds = time - self._first_delivery_time
