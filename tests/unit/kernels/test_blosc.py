"""The kernel that decodes Blosc frames."""

import numpy as np
import pytest
from numcodecs import Blosc

from geoload.kernels.blosc import decode_blosc_frames

CODECS = [
    Blosc("lz4", clevel=9, shuffle=Blosc.BITSHUFFLE),
    Blosc("lz4", clevel=0, shuffle=Blosc.BITSHUFFLE),
    Blosc("zstd", clevel=2, shuffle=Blosc.BITSHUFFLE, blocksize=2048),
    Blosc("zstd", clevel=2, shuffle=Blosc.BITSHUFFLE, blocksize=1000),
    Blosc("zstd", clevel=2, shuffle=Blosc.SHUFFLE),
]


@pytest.mark.parametrize("dtype", ["u1", "u2", "u4", "u8"])
def test_frames_from_numcodecs_decode_for_any_block_size(dtype):
    generator = np.random.default_rng(0)
    item_size = np.dtype(dtype).itemsize
    for item_count in (256, 1000, 1001, 256 * 13, 256 * 700):
        byte_count = item_count * item_size
        random_bytes = generator.integers(0, 256, byte_count, np.uint8)
        # Zeroing alternate runs makes the content compressible, while it still uses every bit of an item.
        compressible_bytes = random_bytes * (np.arange(byte_count) // 512 % 2).astype(np.uint8)
        arrays = [compressible_bytes.view(dtype), random_bytes.view(dtype), compressible_bytes]
        frames = [np.frombuffer(codec.encode(array), np.uint8) for codec in CODECS for array in arrays]
        frame_addresses = np.array([frame.ctypes.data for frame in frames])
        actual = np.zeros((len(frames), byte_count), np.uint8)
        assert decode_blosc_frames(frame_addresses, actual, item_size) == len(frames)
        assert np.array_equal(actual, [array.view(np.uint8) for array in arrays] * len(CODECS))
