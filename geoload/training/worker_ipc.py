"""Passing batches from `DataLoader` workers to the parent process, in shared memory that the worker then reuses.

The page faults of new shared memory cost several times as much as filling it.
"""

import math
import os
import threading
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import DTypeLike

from geoload.training.shared_memory import allocate_shared_tensor
from geoload.utils.buffer_pool import ALIGNMENT, lease_bytes
from geoload.utils.types import Array

_MIN_SHARED_BYTES = 128 << 10  # Smaller tensors go through the pipe, which is faster than passing a descriptor.
_MAX_BLOCK_COUNT = 32  # A worker forgets older blocks, so a loop that retains its batches is their only owner.
_HEADER_BYTES = ALIGNMENT
_IN_USE_FLAG = 0  # This byte of the header is 1 while the parent process uses the block.


class _Block:
    """Shared memory for one tensor, after a header."""

    def __init__(self, content_bytes: int) -> None:
        self.content_bytes = content_bytes
        self.memory = allocate_shared_tensor((_HEADER_BYTES + content_bytes,), torch.uint8)
        self.buffer: Array = self.memory.numpy()
        self.is_leased = False  # The worker still refers to the content.
        self.was_sent = False

    @property
    def is_free(self) -> bool:
        return not self.is_leased and not self.buffer[_IN_USE_FLAG]


class _SerializedTensor(NamedTuple):
    content: Any  # This is the memory of a `_Block`, or the bytes of a small tensor as an array.
    dtype: torch.dtype
    shape: torch.Size


_block_by_address: dict[int, _Block] = {}  # The keys are the addresses of the contents, in order of latest use.
_allocation_lock = threading.Lock()
_fork_count = 0


class SharedMemoryBatch(dict[str, Any]):
    """A batch in a worker, which arrives in the parent process as a plain dict.

    A tensor that is removed from it is copied on its way, as any other tensor is.
    """


def allocate_shared_array(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return an uninitialized array, which a `SharedMemoryBatch` passes to the parent process without a copy."""
    content_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    if content_bytes < _MIN_SHARED_BYTES:
        return np.empty(shape, dtype)
    with _allocation_lock:
        block = _take_free_block(content_bytes) or _Block(content_bytes)
        block.is_leased = True
        block.was_sent = False
        content = lease_bytes(block.buffer, _HEADER_BYTES, -1, setattr, block, "is_leased", False)
        _block_by_address[content.ctypes.data] = block
        if len(_block_by_address) > _MAX_BLOCK_COUNT:
            del _block_by_address[next(iter(_block_by_address))]
    return content.view(dtype).reshape(shape)


def list_block_sizes() -> list[int]:
    """Return the size in bytes of each block of shared memory that this process retains."""
    return [block.buffer.nbytes for block in _block_by_address.values()]


def wrap_array(array: Array) -> torch.Tensor:
    """Return a tensor of `array` that keeps it alive even after the tensor has moved to shared memory.

    A queue moves a tensor and releases `array`, whose memory the earlier `numpy()` views of the tensor still read.
    """
    tensor = torch.from_numpy(array)
    vars(tensor.untyped_storage())["_array"] = array
    return tensor


def _take_free_block(content_bytes: int) -> _Block | None:
    """Remove and return a free block of this size. If there is none, discard the oldest free block of another size."""
    free_addresses = [address for address, block in _block_by_address.items() if block.is_free]
    for address in free_addresses:
        if _block_by_address[address].content_bytes == content_bytes:
            return _block_by_address.pop(address)
    if free_addresses:  # Batches of varying size would otherwise fill /dev/shm with blocks that fit none.
        del _block_by_address[free_addresses[0]]
    return None


def view_as_bytes(tensor: torch.Tensor) -> Array:
    """Return the memory of a contiguous tensor of any dtype as a flat uint8 array."""
    return tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8).numpy()


def is_dense_tensor(value: object) -> bool:
    """Return whether `value` is a CPU tensor that its elements, dtype and shape describe fully."""
    return (
        type(value) is torch.Tensor
        and value.is_cpu
        and value.layout == torch.strided
        and not (value.requires_grad or value.is_nested or value.is_quantized or value.is_conj() or value.is_neg())
    )


def _reduce_batch(batch: SharedMemoryBatch) -> tuple[Any, ...]:
    """Pickle `batch` in the worker. Blocks go by descriptor, small tensors by value, and the rest as torch decides."""
    other_values = dict(batch)  # It retains all keys, in their order.
    shared_tensors = {}
    small_tensors = {}
    for key, value in batch.items():
        if not is_dense_tensor(value) or not value.is_contiguous():  # A pickling error would hang the `DataLoader`.
            continue
        block = _block_by_address.get(value.data_ptr())
        if block and not block.was_sent and block.content_bytes == value.nbytes:
            block.buffer[_IN_USE_FLAG] = 1
            block.was_sent = True
            shared_tensors[key] = _SerializedTensor(block.memory, value.dtype, value.shape)
            other_values[key] = None
        elif 0 < value.nbytes < _MIN_SHARED_BYTES:
            small_tensors[key] = _SerializedTensor(view_as_bytes(value), value.dtype, value.shape)
            other_values[key] = None
    return _rebuild_batch, (other_values, shared_tensors, small_tensors)


def _rebuild_batch(
    batch: dict[str, Any], shared_tensors: dict[str, _SerializedTensor], small_tensors: dict[str, _SerializedTensor]
) -> dict[str, Any]:
    """Unpickle a batch in the parent process. Each block is released once no tensor or view refers to it."""
    for key, (memory, dtype, shape) in shared_tensors.items():
        buffer = memory.numpy()
        content = lease_bytes(buffer, _HEADER_BYTES, -1, _release_block, buffer, _fork_count)
        batch[key] = wrap_array(content).view(dtype).view(shape)
    for key, (content, dtype, shape) in small_tensors.items():
        batch[key] = wrap_array(content).view(dtype).view(shape)
    return batch


def _release_block(buffer: Array, fork_count_at_receipt: int) -> None:
    """Let the worker reuse a block, unless a fork has shared it with a process that may still use it."""
    if _fork_count == fork_count_at_receipt:
        buffer[_IN_USE_FLAG] = 0


def _count_fork() -> None:
    global _fork_count
    _fork_count += 1


ForkingPickler.register(SharedMemoryBatch, _reduce_batch)
os.register_at_fork(before=_count_fork, after_in_child=_block_by_address.clear)
