"""The alignment of batch memory, and reads whose rows start at any offset in a cache line."""

import numpy as np
import pytest

import geoload
from geoload.utils.buffer_pool import allocate_pooled_array
from tests.support.imagery import create_noise, write_raster

CACHE_LINE_BYTES = 64


@pytest.mark.parametrize("length", [256, 257, 300_001])
def test_batch_arrays_start_on_cache_line(length):
    arrays = [allocate_pooled_array((length,), np.float32) for _ in range(8)]
    assert all(array.ctypes.data % CACHE_LINE_BYTES == 0 for array in arrays)


@pytest.mark.parametrize("nodata", [None, 0])
def test_rows_are_normalized_at_any_offset_in_cache_line(tmp_path, nodata):
    pixels = create_noise((1, 3, 512), high=5) - 1
    tileset = geoload.open(write_raster(tmp_path / "a.tif", pixels, nodata=nodata))
    normalization = {"mean": {"1": 7}, "std": {"1": 1}}
    expected = np.where(pixels == nodata, 0, pixels - 7.0)
    for column in range(230, 256):
        for width in (column % 16 + 47, 101):
            actual = tileset.read("a", 0, column, 3, width, normalization)["image"]
            np.testing.assert_array_equal(actual, expected[..., column : column + width])
