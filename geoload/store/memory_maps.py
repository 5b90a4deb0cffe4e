"""Read-only memory maps of files, through libc.

Python's `mmap` objects each hold a file descriptor, and hold the GIL while they request read-ahead.
"""

import ctypes
import errno
import math
import mmap
import os
import weakref

import numpy as np

from geoload.store.policy import get_store_policy
from geoload.utils.resources import read_free_address_space

_MAX_READ_AHEAD_BYTES = 1 << 19  # Linux truncates a longer request to the disk's read-ahead size.
_MAX_ADDRESS_SPACE_FRACTION = 0.25  # Under `ulimit -v`, the remainder is for batches, threads and the model.
_MAP_FAILED = -1
_size_by_address: dict[int, int] = {}

_Address = ctypes.c_ssize_t
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.argtypes = (_Address, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64)
_libc.mmap.restype = _Address
_libc.munmap.argtypes = (_Address, ctypes.c_size_t)
_libc.madvise.argtypes = (_Address, ctypes.c_size_t, ctypes.c_int)


class FileMap:
    """A map of an entire file. It outlives the file's descriptor, and is unmapped when this object is collected."""

    def __init__(self, descriptor: int, size: int) -> None:
        """Map a file. Raise `OSError` if the system refuses, or if too little address space would remain."""
        if not _fits_address_space(size):
            raise OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))
        self.address: int = _libc.mmap(0, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
        if self.address == _MAP_FAILED:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        self.__array_interface__ = {"version": 3, "data": (self.address, True), "shape": (size,), "typestr": "|u1"}
        _size_by_address[self.address] = size
        finalizer = weakref.finalize(self, _unmap_file, self.address)
        finalizer.atexit = False  # Other threads may still read the map while the interpreter exits.

    def get_view(self) -> memoryview:
        """Return the mapped bytes. The view keeps the map alive."""
        return np.asarray(self).data

    def read_ahead(self, start: int, stop: int) -> None:
        """Ask the operating system to start reading a byte range of the file from the disk."""
        for offset in range(start - start % mmap.PAGESIZE, stop, _MAX_READ_AHEAD_BYTES):
            _libc.madvise(self.address + offset, min(_MAX_READ_AHEAD_BYTES, stop - offset), mmap.MADV_WILLNEED)


def can_create_map() -> bool:
    """Return whether this process has fewer maps than the policy allows."""
    return len(_size_by_address) < get_store_policy().max_map_count


def get_mapped_bytes() -> int:
    """Return the total size of the files that this process has mapped."""
    return sum(_size_by_address.copy().values())


def _fits_address_space(size: int) -> bool:
    free_bytes = read_free_address_space()
    if free_bytes == math.inf:
        return True
    mapped_bytes = get_mapped_bytes()
    return mapped_bytes + size <= (mapped_bytes + free_bytes) * _MAX_ADDRESS_SPACE_FRACTION


def _unmap_file(address: int) -> None:
    _libc.munmap(address, _size_by_address.pop(address))
