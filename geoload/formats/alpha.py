"""Deciding from its pixels whether a band that is tagged as alpha is a mask. Near infrared often has that tag."""

import random
from collections.abc import Iterator

import numpy as np
from rasterio.io import DatasetReader
from rasterio.windows import Window

from geoload.formats.headers import AlphaUsage
from geoload.utils.arithmetic import ceil_div

# Sampling stops once it has seen this many positive pixels and this many blocks.
_MIN_POSITIVE_PIXEL_COUNT = 2**20
_MIN_BLOCK_COUNT = 17
# It also stops at either of these limits.
_MAX_BLOCK_COUNT = 2**14
_MAX_VALUE_COUNT = 2**32
_MAX_BLOCK_SIDE = 2048


def classify_alpha_band(raster: DatasetReader, band_number: int) -> AlphaUsage:
    """Return "mask" if most positive pixels of the band are fully opaque, and otherwise what else the band holds."""
    max_value = 0
    max_value_count = 0
    positive_count = 0
    has_data = False
    for block_count, window in enumerate(_iter_random_blocks(raster, band_number), start=1):
        values = raster.read(window=window)
        has_data = has_data or values.any()
        alpha = values[band_number - 1]
        positive_values = alpha[alpha > 0]
        if positive_values.size and positive_values.max() > max_value:
            max_value = positive_values.max().item()
            max_value_count = 0
        max_value_count += int(np.count_nonzero(positive_values == max_value))
        positive_count += positive_values.size
        if positive_count >= _MIN_POSITIVE_PIXEL_COUNT and block_count >= _MIN_BLOCK_COUNT:
            break
    if not positive_count:
        return "zeros beside data" if has_data else "empty file"
    bit_count = int(raster.tags(band_number, ns="IMAGE_STRUCTURE").get("NBITS", 8))
    opaque_values = (1, 255, 2**bit_count - 1, 32767, 65535, 2**32 - 1)
    return "mask" if max_value in opaque_values and 2 * max_value_count > positive_count else "data"


def _iter_random_blocks(raster: DatasetReader, band_number: int) -> Iterator[Window]:
    """Yield a bounded number of the band's blocks, in a deterministic random order."""
    height, width = (min(side, _MAX_BLOCK_SIDE) for side in raster.block_shapes[band_number - 1])
    column_count = ceil_div(raster.width, width)
    block_count = ceil_div(raster.height, height) * column_count
    sample_count = min(block_count, _MAX_BLOCK_COUNT, ceil_div(_MAX_VALUE_COUNT, height * width * raster.count))
    for block_index in random.Random(0).sample(range(block_count), sample_count):
        row, column = divmod(block_index, column_count)
        yield Window(column * width, row * height, width, height)
