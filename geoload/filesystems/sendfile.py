"""Sending of planes from their files to a socket, without a copy and without the GIL. It needs Linux.

The planes collect in a large pipe. Sent one at a time, with a checksum to skip after each, they would take 50% more
packets.
"""

import fcntl
import os
import select
from contextlib import suppress

import numpy as np

from geoload.filesystems.stat_hashes import STAT_WORD_COUNT, compute_stat_hash
from geoload.kernels.jit import inlined, kernel
from geoload.kernels.memory import call_c_function, find_c_function
from geoload.utils.types import IntArray

# The columns of a table of mapped files.
PATH_ADDRESS_COLUMN = 0  # the address of the path, as a C string
STAT_HASH_COLUMN = 1
MAP_START_COLUMN = 2
MAP_STOP_COLUMN = 3

SEND_TIMEOUT_MS = 5  # A slower client should wait on an event loop, and not occupy a thread.
_LIBC_FUNCTIONS = tuple(
    find_c_function(None, name) or 0 for name in ("open", "fstat", "sendfile", "splice", "poll", "close")
)
_OPEN_FLAGS = os.O_RDONLY | os.O_CLOEXEC | os.O_NONBLOCK
_POLLOUT = select.POLLOUT
_PIPE_BYTES = 1 << 20  # This is Linux's default maximum.


def send_planes(
    socket: int, mapped_files: IntArray, plane_addresses: IntArray, plane_bytes: int, sent_bytes: int
) -> tuple[int, bool]:
    """Send the planes at `plane_addresses` (window, band), from byte `sent_bytes` on, until the socket stays full.

    `mapped_files` has one row for each window. Return the new `sent_bytes`, and whether sending failed because a file
    no longer has its stat hash or a system call returned an error.
    """
    try:
        pipe = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
    except OSError:
        return sent_bytes, True
    read_end, write_end = pipe
    try:
        with suppress(PermissionError):
            fcntl.fcntl(read_end, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        scratch = np.zeros(STAT_WORD_COUNT + 1, np.int64)
        return _send_planes(
            _LIBC_FUNCTIONS, pipe, socket, mapped_files, plane_addresses, plane_bytes, sent_bytes, scratch
        )
    finally:
        os.close(read_end)
        os.close(write_end)


@kernel()
def _send_planes(libc_functions: tuple[int, ...], pipe: tuple[int, int], socket: int, mapped_files: IntArray,
                 plane_addresses: IntArray, plane_bytes: int, sent_bytes: int, scratch: IntArray,
                 ) -> tuple[int, bool]:  # fmt: skip
    open_file, fstat, sendfile, splice, poll, close = libc_functions
    read_end, write_end = pipe
    stat_buffer = scratch[:STAT_WORD_COUNT]
    scratch_word = scratch[STAT_WORD_COUNT:]
    window_count, band_count = plane_addresses.shape
    window_bytes = band_count * plane_bytes
    has_failed = False
    for window in range(sent_bytes // window_bytes, window_count):
        file = call_c_function(open_file, (mapped_files[window, PATH_ADDRESS_COLUMN], _OPEN_FLAGS))
        if file < 0:
            return sent_bytes, True
        window_start = window * window_bytes
        window_stop = window_start + window_bytes
        map_start = mapped_files[window, MAP_START_COLUMN]
        queued_bytes = sent_bytes
        has_failed = compute_stat_hash(fstat, file, stat_buffer) != mapped_files[window, STAT_HASH_COLUMN]
        while sent_bytes == queued_bytes < window_stop and not has_failed:
            queued_bytes = window_start + _fill_pipe(sendfile, file, write_end, plane_addresses[window], map_start,
                                                     plane_bytes, sent_bytes - window_start, scratch_word)  # fmt: skip
            if queued_bytes == sent_bytes:
                has_failed = True
            else:
                sent_bytes, has_failed = _drain_pipe(
                    splice, poll, read_end, socket, sent_bytes, queued_bytes, scratch_word
                )
        call_c_function(close, (file,))
        if sent_bytes < window_stop:
            break
    return sent_bytes, has_failed


@inlined
def _fill_pipe(sendfile: int, file: int, pipe: int, plane_addresses: IntArray, map_start: int, plane_bytes: int,
               queued_bytes: int, file_offset: IntArray) -> int:  # fmt: skip
    """Queue one window's planes, from byte `queued_bytes` on, until the pipe is full. Return the new count."""
    band_count = len(plane_addresses)
    while queued_bytes < band_count * plane_bytes:
        band, plane_offset = divmod(queued_bytes, plane_bytes)
        stop_band = band + 1  # Adjacent planes take one call.
        while stop_band < band_count and plane_addresses[stop_band] == plane_addresses[stop_band - 1] + plane_bytes:
            stop_band += 1
        file_offset[0] = plane_addresses[band] - map_start + plane_offset
        count = call_c_function(sendfile, (pipe, file, file_offset.ctypes.data, stop_band * plane_bytes - queued_bytes))
        if count <= 0:
            break
        queued_bytes += count
    return queued_bytes


@inlined
def _drain_pipe(
    splice: int, poll: int, pipe: int, socket: int, sent_bytes: int, queued_bytes: int, poll_request: IntArray
) -> tuple[int, bool]:
    """Move the pipe's content to the socket, and return the new `sent_bytes` and whether the socket failed.

    A socket has failed if `poll` reports it as writable and it still accepts nothing.
    """
    is_writable = False
    while sent_bytes < queued_bytes:
        count = call_c_function(splice, (pipe, 0, socket, 0, queued_bytes - sent_bytes, 0))
        if count > 0:
            sent_bytes += count
            is_writable = False
            continue
        poll_request[0] = socket | _POLLOUT << 32  # a `struct pollfd`
        if is_writable or call_c_function(poll, (poll_request.ctypes.data, 1, SEND_TIMEOUT_MS)) <= 0:
            return sent_bytes, is_writable
        is_writable = True
    return sent_bytes, False
