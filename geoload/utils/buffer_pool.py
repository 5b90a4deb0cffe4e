"""Recycled memory for large arrays. The page faults of a newly allocated batch cost more than filling it."""

import math
import os
import weakref
from collections import deque
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from geoload.utils.arithmetic import round_up
from geoload.utils.types import Array

ALIGNMENT = 64  # The bytes in a cache line. Kernels ran up to three times slower on arrays that did not start on one.
_MIN_ALIGNED_BYTES = 1 << 10
_MIN_POOLED_BYTES = 512 << 10
_MAX_IDLE_BYTES = 512 << 20
_RECENT_SIZE_COUNT = 128
_IDLE_BYTES_PER_RECENT_BYTE = 2.75  # This holds the images of two batches, and their other keys.


def lease_bytes[*Arguments](
    buffer: Array, offset: int, nbytes: int, on_release: Callable[[*Arguments], object], *arguments: *Arguments
) -> Array:
    """Return `nbytes` of `buffer` as uint8, and call `on_release(*arguments)` once no view or tensor refers to them.

    `nbytes=-1` extends to the end of `buffer`. The callback may run on any thread, and does not run at exit.
    """
    # A view keeps alive only the last ndarray in its chain of bases. The memoryview ends that chain at the lease.
    lease = np.frombuffer(buffer.data, np.uint8, nbytes, offset)
    weakref.finalize(lease, on_release, *arguments).atexit = False
    return lease


class BufferPool:
    """Allocates arrays, and reuses the memory of each once the array and all its views and tensors are gone.

    It has no lock, because a finalizer may run at any point of any thread. Single dict operations are atomic.
    """

    def __init__(self, max_idle_bytes: int = _MAX_IDLE_BYTES) -> None:
        self._max_idle_bytes = max_idle_bytes
        self._idle_buffer_by_id: dict[int, Array] = {}  # in order of release
        self._recent_sizes: deque[int] = deque(maxlen=_RECENT_SIZE_COUNT)
        self._generation = 0

    def allocate_array(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """Return an uninitialized array. One of at least 1 KiB starts on a cache line."""
        nbytes = math.prod(shape) * np.dtype(dtype).itemsize
        if nbytes < _MIN_ALIGNED_BYTES:
            return np.empty(shape, dtype)
        if nbytes < _MIN_POOLED_BYTES:
            buffer = np.empty(nbytes + ALIGNMENT, np.uint8)
            return np.ndarray(shape, dtype, buffer, -buffer.ctypes.data % ALIGNMENT)
        size_step = 1 << (nbytes.bit_length() - 3)  # Four sizes per power of two let similar arrays share buffers.
        buffer = self._acquire_buffer(round_up(nbytes, size_step) + ALIGNMENT)
        offset = -buffer.ctypes.data % ALIGNMENT
        lease = lease_bytes(buffer, offset, nbytes, self._release_buffer, buffer, self._generation)
        return lease.view(dtype).reshape(shape)

    def list_idle_sizes(self) -> list[int]:
        """Return the number of bytes in each buffer that awaits reuse."""
        return [buffer.nbytes for buffer in self._idle_buffer_by_id.copy().values()]

    def free_idle_buffers(self) -> None:
        self._idle_buffer_by_id.clear()

    def retire_buffers(self) -> None:
        """Stop reusing all existing buffers. After a fork, writing to one would copy each of its pages."""
        self._generation += 1
        self.free_idle_buffers()

    def _acquire_buffer(self, nbytes: int) -> Array:
        buffer = self._pop_idle_buffer(nbytes)
        if buffer is not None:
            return buffer
        try:
            return np.empty(nbytes, np.uint8)
        except MemoryError:  # Under `ulimit -v`, idle buffers of other sizes may occupy the address space.
            self.free_idle_buffers()
            return np.empty(nbytes, np.uint8)

    def _pop_idle_buffer(self, nbytes: int) -> Array | None:
        for buffer_id, buffer in reversed(self._idle_buffer_by_id.copy().items()):
            if buffer.nbytes == nbytes and self._idle_buffer_by_id.pop(buffer_id, None) is not None:
                return buffer
        return None

    def _release_buffer(self, buffer: Array, generation: int) -> None:
        """Keep `buffer` for reuse unless it is retired, and free the oldest idle buffers that exceed the limit."""
        if generation != self._generation:
            return
        self._idle_buffer_by_id[id(buffer)] = buffer
        self._recent_sizes.append(buffer.nbytes)
        # The limit rises with the batch size, for as long as large batches are being released.
        limit_bytes = max(self._max_idle_bytes, _IDLE_BYTES_PER_RECENT_BYTE * max(self._recent_sizes.copy()))
        idle_bytes = 0
        for buffer_id, idle_buffer in reversed(self._idle_buffer_by_id.copy().items()):
            idle_bytes += idle_buffer.nbytes
            if idle_bytes > limit_bytes:
                self._idle_buffer_by_id.pop(buffer_id, None)


default_pool = BufferPool()
os.register_at_fork(after_in_child=default_pool.free_idle_buffers)


def allocate_pooled_array(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return an uninitialized array from the process's `BufferPool`."""
    return default_pool.allocate_array(shape, dtype)
