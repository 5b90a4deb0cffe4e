"""A forked process that transforms samples, and the memory through which it exchanges their tensors.

A fork needs neither a pickle of the transform nor a `__main__` guard. The memory is an anonymous map, so it does not
depend on /dev/shm, and only the pages that are written take space.
"""

import ctypes
import gc
import io
import math
import mmap
import os
import pickle
import signal
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Pipe
from typing import Any, NoReturn, override

import numpy as np
import torch

from geoload.executors.parent_watchdog import ParentWatchdog
from geoload.training.sample_stacking import allocate_tensor, copy_tensor
from geoload.training.worker_ipc import is_dense_tensor, view_as_bytes
from geoload.utils.arithmetic import round_up
from geoload.utils.buffer_pool import ALIGNMENT

# These are glibc's M_TRIM_THRESHOLD and M_MMAP_THRESHOLD. By default, each large temporary tensor gets new pages.
_MALLOC_OPTIONS = {-1: 128 << 20, -3: 32 << 20}


class WorkerError(Exception):
    """A worker has no valid result. The message is a clause that completes "because"."""


class SharedBuffer:
    """Memory that holds the tensors of one message between a process and its forked child."""

    def __init__(self, capacity_bytes: int) -> None:
        self._content = np.frombuffer(mmap.mmap(-1, capacity_bytes), np.uint8)
        self._used_bytes = 0

    def allocate_tensor(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        """Return an uninitialized tensor for the next message. It is in private memory if this buffer is full."""
        offset = self._used_bytes
        nbytes = math.prod(shape) * dtype.itemsize
        if not 0 < nbytes <= len(self._content) - offset:
            return allocate_tensor(shape, dtype)
        self._used_bytes += round_up(nbytes, ALIGNMENT)
        return torch.from_numpy(self._content[offset : offset + nbytes]).view(dtype).view(shape)

    def encode_message(self, message: object) -> bytes:
        """Return a pickle of `message` whose tensors are in this buffer, where the next message overwrites them."""
        file = io.BytesIO()
        _MessagePickler(file, self).dump(message)
        self._used_bytes = 0
        return file.getvalue()

    def decode_message(self, content: bytes, is_copied: bool = False) -> Any:
        """Return the message of `encode_message`. Unless `is_copied` is set, its tensors are views of this buffer."""

        def load_tensor(reference: Any) -> torch.Tensor:
            location, dtype, shape = reference
            array = self._content[location] if isinstance(location, slice) else location
            if not len(array):
                return allocate_tensor(shape, dtype)
            tensor = torch.from_numpy(array).view(dtype).view(shape)
            return copy_tensor(tensor, allocate_tensor(shape, dtype)) if is_copied else tensor

        return _MessageUnpickler(content, load_tensor).load()

    def store_tensor(self, tensor: torch.Tensor) -> Any:
        """Return a reference to `tensor` in this buffer, or one that holds its bytes if it does not fit."""
        shape = tuple(tensor.shape)
        if not tensor.is_contiguous() or self._find_bytes(tensor) is None:
            tensor = copy_tensor(tensor, self.allocate_tensor(shape, tensor.dtype))
        return self._find_bytes(tensor) or view_as_bytes(tensor), tensor.dtype, shape

    def _find_bytes(self, tensor: torch.Tensor) -> slice | None:
        offset = tensor.data_ptr() - self._content.ctypes.data
        return slice(offset, offset + tensor.nbytes) if 0 <= offset < len(self._content) else None


class _MessagePickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, buffer: SharedBuffer) -> None:
        super().__init__(file, protocol=5)
        self._buffer = buffer

    @override
    def persistent_id(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return None
        if value.requires_grad or not value.is_cpu:
            raise WorkerError("it returns a tensor that requires gradients or is not on the CPU")
        return self._buffer.store_tensor(value) if is_dense_tensor(value) else None


class _MessageUnpickler(pickle.Unpickler):
    def __init__(self, content: bytes, load_tensor: Callable[[Any], torch.Tensor]) -> None:
        super().__init__(io.BytesIO(content))
        self._load_tensor = load_tensor

    @override
    def persistent_load(self, reference: Any) -> torch.Tensor:
        return self._load_tensor(reference)


class TransformWorker:
    """A child process that calls `handle_request(request, response_buffer)` for one request at a time.

    The child is a copy of the thread that creates it, including modes such as `torch.no_grad`.
    """

    def __init__(
        self, handle_request: Callable[[Any, SharedBuffer], object], capacity_bytes: int, watchdog: ParentWatchdog
    ) -> None:
        self._request_buffer = SharedBuffer(capacity_bytes)
        self._response_buffer = SharedBuffer(capacity_bytes)
        self._connection, self._child_connection = Pipe()
        _flush_standard_streams()  # The child would write the buffered text again.
        with self._child_connection, warnings.catch_warnings():
            # The child runs no code of the stream's threads. If it inherits a held lock, its request times out.
            warnings.filterwarnings("ignore", "This process .* is multi-threaded", DeprecationWarning)
            self._pid = os.fork()
            if not self._pid:
                self._serve_requests(handle_request, watchdog)

    def send_request(self, request: object, timeout_seconds: float) -> Any:
        """Return the child's response. A list has its own tensors, and the next request overwrites those of a dict.

        Raises:
            WorkerError: If the child failed, ended, or did not respond within `timeout_seconds`.
        """
        try:
            self._connection.send_bytes(self._request_buffer.encode_message(request))
            if not self._connection.poll(timeout_seconds):
                self.kill_process()
                raise WorkerError(f"a worker process did not respond within {timeout_seconds:.3g} s")
            is_list, content = self._connection.recv()
        except (EOFError, OSError) as error:
            raise WorkerError("a worker process ended unexpectedly") from error
        try:
            response = self._response_buffer.decode_message(content, is_copied=is_list)
        except Exception as error:
            raise WorkerError(f"its result cannot be unpickled ({error})") from error
        if isinstance(response, WorkerError):
            raise response
        return response

    def kill_process(self) -> None:
        """End the child, which also ends a `send_request` that waits for it."""
        with suppress(ProcessLookupError):
            os.kill(self._pid, signal.SIGKILL)

    def close(self) -> None:
        """Wait for the killed child, and release the connection."""
        self._connection.close()
        with suppress(ChildProcessError):  # The program may ignore SIGCHLD, or wait for all of its children.
            os.waitpid(self._pid, 0)

    def _serve_requests(
        self, handle_request: Callable[[Any, SharedBuffer], object], watchdog: ParentWatchdog
    ) -> NoReturn:
        try:
            _initialize_child(watchdog)
            failure = None  # After a failure, the transform's state may differ from the parent's.
            while True:
                request = self._request_buffer.decode_message(self._child_connection.recv_bytes())
                try:
                    response = failure or handle_request(request, self._response_buffer)
                    content = self._response_buffer.encode_message(response)
                except Exception as error:
                    reason = str(error) if isinstance(error, WorkerError) else f"it failed in a worker ({error})"
                    response = failure = WorkerError(reason)
                    content = self._response_buffer.encode_message(failure)
                _flush_standard_streams()
                self._child_connection.send((isinstance(response, list), content))
        finally:
            os._exit(1)  # The parent's exit handlers and `finally` blocks must not run here.


def _initialize_child(watchdog: ParentWatchdog) -> None:
    gc.freeze()  # Collecting the parent's garbage could free CUDA memory or delete temporary files.
    signal.set_wakeup_fd(-1)
    for signal_number in signal.valid_signals():
        if callable(signal.getsignal(signal_number)):  # The parent handles Ctrl-C, and saves any checkpoint.
            signal.signal(signal_number, signal.SIG_IGN)
    watchdog.start_in_child()
    torch.set_num_threads(1)  # OpenMP's threads do not exist after a fork, and a parallel region would wait for them.
    if set_malloc_option := getattr(ctypes.CDLL(None), "mallopt", None):
        for option, value in _MALLOC_OPTIONS.items():
            set_malloc_option(option, value)


def _flush_standard_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):  # A stream may be None, broken or closed.
            stream.flush()
