"""Detection of changes to many local files, without taking the GIL for each `stat` call."""

import numpy as np

from geoload.kernels.jit import inlined, kernel
from geoload.kernels.memory import call_c_function, find_c_function
from geoload.utils.types import IntArray

NO_STAT_HASH = 0
STAT_WORD_COUNT = 32  # This exceeds every system's `struct stat`, whose layout therefore does not matter.
_STAT_FUNCTION = find_c_function(None, "stat")  # It is None before glibc 2.33.
_FNV_PRIME = 0x100000001B3


def compute_stat_hashes(path_addresses: IntArray) -> IntArray:
    """Return a hash of the `stat` result of each file, given the address of its path as a C string.

    The hash is `NO_STAT_HASH` if the address is 0 or `stat` fails.
    """
    stat_hashes = np.full_like(path_addresses, NO_STAT_HASH)
    if _STAT_FUNCTION:
        _compute_stat_hashes(_STAT_FUNCTION, path_addresses, stat_hashes, np.zeros(STAT_WORD_COUNT, np.int64))
    return stat_hashes


@inlined
def compute_stat_hash(stat_function: int, file: int, stat_buffer: IntArray) -> int:
    """Hash one file's status. Pass the addresses of `stat` and a path, or the address of `fstat` and a descriptor."""
    stat_hash = NO_STAT_HASH
    if call_c_function(stat_function, (file, stat_buffer.ctypes.data)) == 0:
        for index in range(len(stat_buffer)):
            product = (stat_hash ^ stat_buffer[index]) * _FNV_PRIME
            stat_hash = product ^ (product >> 32 & 0xFFFFFFFF)
    return stat_hash


@kernel()
def _compute_stat_hashes(
    stat_function: int, path_addresses: IntArray, stat_hashes: IntArray, stat_buffer: IntArray
) -> None:
    for index in range(len(path_addresses)):
        if path_addresses[index]:
            stat_hashes[index] = compute_stat_hash(stat_function, path_addresses[index], stat_buffer)
