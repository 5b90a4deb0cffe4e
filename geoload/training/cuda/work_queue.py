"""The CUDA stream on which geoload's threads copy and launch, beside the training loop's."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike

from geoload.training.batches import get_torch_dtype

_MAX_PENDING_BYTES = 256 << 20
_MIN_PENDING_EVENTS = 2  # The device must have the next task before it finishes the current one.
_HIGH_PRIORITY = -1  # Otherwise a long kernel of the model would delay the copies behind geoload's kernel.


class WorkQueue:
    """Runs work on one device in the order in which it is enqueued, by any thread. On the CPU it runs at once."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._stream = None
        if device.type == "cuda":
            # The current device belongs to a thread, so it is resolved here, on the caller's.
            self.device = torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)
            self._stream = get_side_stream(self.device)
        self._lock = threading.Lock()
        self._pending_events: deque[tuple[Any, int]] = deque()  # Each comes with the bytes that its work holds.

    @contextmanager
    def use_stream(self) -> Iterator[None]:
        """Direct this thread's allocations, copies and launches to this queue."""
        if self._stream is None:
            yield
            return
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            yield

    def allocate_host_tensor(self, shape: tuple[int, ...], dtype: DTypeLike = np.uint8) -> torch.Tensor:
        """Return pinned memory. Torch reuses it once it is freed, after any copy that still reads it."""
        return torch.empty(shape, dtype=get_torch_dtype(dtype), device="cpu", pin_memory=self._stream is not None)

    def record_event(self, held_bytes: int) -> Any:
        """Return an event after all work so far, of which the latest holds `held_bytes` until it is finished.

        This blocks only if the device is far behind, since unfinished work would otherwise hold unbounded memory.
        """
        if self._stream is None:
            return None
        event = torch.cuda.Event(blocking=True)  # type: ignore[no-untyped-call]
        overdue_event = None
        with self._lock:
            event.record(self._stream)
            self._pending_events.append((event, held_bytes))
            pending_bytes = sum(nbytes for _, nbytes in self._pending_events)
            while pending_bytes > _MAX_PENDING_BYTES and len(self._pending_events) > _MIN_PENDING_EVENTS:
                overdue_event, nbytes = self._pending_events.popleft()
                pending_bytes -= nbytes
            while self._pending_events and self._pending_events[0][0].query():
                self._pending_events.popleft()
        if overdue_event is not None and not overdue_event.query():
            overdue_event.synchronize()
        return event

    def release_to_caller(self, values: Iterable[object], events: Iterable[Any]) -> None:
        """Let this thread's current stream use the tensors in `values` after `events`. The host does not wait."""
        if self._stream is not None:
            _order_stream_after(torch.cuda.current_stream(self.device), values, events)

    def acquire_from_caller(self, values: Iterable[object]) -> None:
        """Let this queue use the tensors in `values` that this thread's current stream has computed."""
        tensors = [value for value in values if isinstance(value, torch.Tensor) and value.is_cuda]
        if tensors and self._stream is not None:
            _order_stream_after(self._stream, tensors, [torch.cuda.current_stream(self.device).record_event()])


def _order_stream_after(stream: torch.cuda.Stream, values: Iterable[object], events: Iterable[Any]) -> None:
    for event in events:
        stream.wait_event(event)
    for value in values:
        if isinstance(value, torch.Tensor) and value.is_cuda:
            value.record_stream(stream)  # Otherwise its own stream could reuse the memory while `stream` reads it.


@cache
def get_side_stream(device: torch.device) -> torch.cuda.Stream:
    """Return one stream for each device, because torch reuses freed memory only on the stream that allocated it."""
    return torch.cuda.Stream(device, priority=_HIGH_PRIORITY)  # type: ignore[no-untyped-call]
