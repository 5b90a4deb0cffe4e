"""Memory that a process shares with its `DataLoader` workers, including persistent ones."""

import math
import mmap
import os
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import get_worker_info

from geoload.utils.process_local import ProcessLocal
from geoload.utils.types import IntArray

_BLOCK_LENGTH = 16_384  # Many `SharedInts` share one block, since each block holds a file descriptor.

# The keys are slot lengths. A slot is a block and an offset in it.
_free_slots: ProcessLocal[dict[int, list[tuple[torch.Tensor, int]]]] = ProcessLocal(dict)
_instances: "weakref.WeakSet[SharedInts]" = weakref.WeakSet()


def allocate_shared_tensor(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    """Return an uninitialized tensor in shared memory, allocated as `default_collate` does.

    `Tensor.share_memory_` is not used, because it copies on threads that hang after a fork.
    """
    storage = torch.UntypedStorage._new_shared(math.prod(shape) * dtype.itemsize)  # type: ignore[no-untyped-call]
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage).view(shape)


class SharedInts:
    """Integers that a process shares with its `DataLoader` workers. Any other process, such as a rank, gets a copy.

    Attributes:
        launch_values: The values at the time of the latest fork or pickling, which started this process if it is a
            child.
    """

    def __init__(self, values: Sequence[int]) -> None:
        self.launch_values: IntArray = np.array(values, np.int64)
        self._move_to_new_slot()
        _instances.add(self)

    @property
    def values(self) -> IntArray:
        """A writable view of the current values."""
        if self._owner_pid != os.getpid() and get_worker_info() is None:
            self._move_to_new_slot()
        return self._block.numpy()[self._offset : self._offset + len(self.launch_values)]

    def record_launch_values(self) -> None:
        """Save the current values for a child process that is about to start."""
        self.launch_values = self.values.copy()

    def __getstate__(self) -> dict[str, Any]:
        self.record_launch_values()
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if not self._block.untyped_storage().is_shared():  # This object is a copy, or comes from a plain pickle.
            self._move_to_new_slot()
        _instances.add(self)

    def _move_to_new_slot(self) -> None:
        """Make this process the owner of new shared memory that holds `launch_values`."""
        length = len(self.launch_values)
        self._owner_pid = os.getpid()
        slots = _free_slots.get_value().setdefault(length, [])
        if not slots:
            block = _allocate_block()
            slots += [(block, offset) for offset in range(0, _BLOCK_LENGTH - length + 1, length)]
        self._block, self._offset = slots.pop()
        self.values[:] = self.launch_values


def _allocate_block() -> torch.Tensor:
    """Return memory for `SharedInts`, also where /dev/shm is full or read-only."""
    try:
        return allocate_shared_tensor((_BLOCK_LENGTH,), torch.int64)
    except RuntimeError:
        # Forked workers share an anonymous map. For any other worker, torch moves it to /dev/shm or raises its error.
        return torch.frombuffer(mmap.mmap(-1, _BLOCK_LENGTH * torch.int64.itemsize), dtype=torch.int64)


def _record_all_launch_values() -> None:
    for instance in list(_instances):
        instance.record_launch_values()


os.register_at_fork(before=_record_all_launch_values)
