"""The distinct values in a sample of a layer's files, from which its classes or cloud flags are guessed."""

import math

import numpy as np

from geoload.formats.gdal import call_with_raster
from geoload.formats.source_file import SourceFile
from geoload.utils.arithmetic import ceil_div

MAX_LISTED_VALUE_COUNT = 64  # In a comment or an example of the config.
_MAX_SAMPLED_FILE_COUNT = 20
_MAX_SAMPLED_PIXEL_COUNT = _MAX_SAMPLED_FILE_COUNT * 2048**2
_MAX_VALUE_COUNT_PER_FILE = 1000


def sample_distinct_values(files: list[SourceFile], exclude_nodata: bool) -> list[float]:
    """Return the sorted, distinct, finite values in the first band of the top-left corner of up to 20 `files`."""
    sampled_files = files[:: ceil_div(len(files), _MAX_SAMPLED_FILE_COUNT)]
    side = math.isqrt(_MAX_SAMPLED_PIXEL_COUNT // len(sampled_files))
    window = ((0, side), (0, side))
    distinct_values: set[float] = set()
    for file in sampled_files:
        pixels = call_with_raster(file, lambda raster: raster.read(1, window=window, masked=exclude_nodata))
        values = np.ma.compressed(pixels)
        distinct_values.update(np.unique(values[np.isfinite(values)])[:_MAX_VALUE_COUNT_PER_FILE].tolist())
    return sorted(distinct_values)
