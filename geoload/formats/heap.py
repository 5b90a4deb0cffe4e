"""Limiting the fragmentation of glibc's heap that GDAL's block cache causes."""

import ctypes

import numpy as np

_TRIM_INTERVAL_BYTES = 512 << 20
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # Only glibc has this function, and only it needs it.
_bytes_since_trim = 0

# Freeing one large block raises glibc's mmap and trim thresholds, so it does not unmap GDAL's blocks after each read.
np.empty(31 << 20, np.uint8)


def release_block_memory(decoded_bytes: int) -> None:
    """Record a read, and periodically return free memory to the system.

    GDAL's aligned blocks fragment the heap, which would otherwise grow with the amount of data decoded.
    """
    global _bytes_since_trim
    _bytes_since_trim += decoded_bytes
    if _bytes_since_trim > _TRIM_INTERVAL_BYTES and _malloc_trim:
        _bytes_since_trim = 0
        _malloc_trim(0)
