"""Decoding of many Blosc frames with the C library inside numcodecs, without taking the GIL for each frame."""

import functools

import numpy as np

from geoload.kernels.bit_unshuffle import ITEMS_PER_STEP, unshuffle_bits
from geoload.kernels.jit import kernel
from geoload.kernels.memory import as_pointer, call_c_function, copy_bytes, find_c_function, prefetch_bytes
from geoload.utils.buffer_pool import allocate_pooled_array
from geoload.utils.types import Array, IntArray

# The fields of a frame's header, as indices of bytes and of 32-bit words.
_FLAGS_BYTE = 2
_ITEM_SIZE_BYTE = 3
_BLOCK_SIZE_WORD = 2
_FRAME_SIZE_WORD = 3

_BYTE_SHUFFLE_FLAG = 1
_UNCOMPRESSED_FLAG = 2
_BIT_SHUFFLE_FLAG = 4
_LAYOUT_FLAGS = _BYTE_SHUFFLE_FLAG | _UNCOMPRESSED_FLAG | _BIT_SHUFFLE_FLAG
_BLOSC_THREAD_COUNT = 1


@functools.cache
def find_blosc_decoder() -> int | None:
    """Return the address of Blosc's decoder, or None in a build of numcodecs that does not export it."""
    from numcodecs import blosc

    return find_c_function(blosc.__file__, "blosc_decompress_ctx")


def decode_blosc_frames(addresses: IntArray, output: Array, item_bytes: int) -> int:
    """Decode the frame at each address into a row of uint8 `output`. Return the count before the first failure."""
    decoder = find_blosc_decoder()
    frame_count, chunk_bytes = output.shape
    assert decoder and output.flags.c_contiguous and frame_count == len(addresses)
    scratch = allocate_pooled_array((2 * chunk_bytes // item_bytes,), f"u{item_bytes}")
    return _decode_frames(decoder, addresses, output.ctypes.data, chunk_bytes, scratch)


@kernel()
def _decode_frames(decoder: int, addresses: IntArray, output_address: int, chunk_bytes: int, scratch: Array) -> int:
    """`scratch` holds two chunks, and its dtype gives the item size."""
    shuffled_chunk = np.int64(scratch.ctypes.data)
    frame_copy = shuffled_chunk + chunk_bytes
    item_bytes = scratch.itemsize
    for index in range(len(addresses)):
        frame = addresses[index]
        chunk = np.int64(output_address) + index * chunk_bytes
        header_bytes = as_pointer(frame, np.uint8)
        header_words = as_pointer(frame, np.uint32)
        flags = header_bytes[_FLAGS_BYTE]
        block_bytes = int(header_words[_BLOCK_SIZE_WORD])
        frame_bytes = int(header_words[_FRAME_SIZE_WORD])
        can_unshuffle = (
            flags & _LAYOUT_FLAGS == _BIT_SHUFFLE_FLAG
            and header_bytes[_ITEM_SIZE_BYTE] == item_bytes
            and block_bytes > 0
            and frame_bytes <= chunk_bytes
            and (block_bytes | chunk_bytes) % (ITEMS_PER_STEP * item_bytes) == 0
        )
        if can_unshuffle:
            # Without the flag in its header, Blosc leaves the bits shuffled.
            copy_bytes(frame_copy, frame, frame_bytes)
            as_pointer(frame_copy, np.uint8)[_FLAGS_BYTE] = flags ^ _BIT_SHUFFLE_FLAG
            source = frame_copy
            target = shuffled_chunk
        else:
            prefetch_bytes(frame, frame_bytes)
            source = frame
            target = chunk
        if call_c_function(decoder, (source, target, chunk_bytes, _BLOSC_THREAD_COUNT)) != chunk_bytes:
            return index
        if can_unshuffle:
            for start in range(0, chunk_bytes, block_bytes):
                item_count = min(block_bytes, chunk_bytes - start) // item_bytes
                unshuffle_bits(chunk + start, shuffled_chunk + start, item_count, scratch.dtype)
    return len(addresses)
