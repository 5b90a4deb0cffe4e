"""Decoding tiles from source files, for cache fills, statistics, `geoload tile` and predictions."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from geoload.executors.byte_budget import decode_budget
from geoload.model.boxes import Box
from geoload.model.windows import Windows
from geoload.raster.frame import DecodeOptions, Frame
from geoload.store.tile_batch import TileBatch
from geoload.utils.buffer_pool import allocate_pooled_array
from geoload.utils.types import Array, IntArray, Shape


def get_bounding_box(windows: Windows) -> Box:
    """Return the smallest box that contains all `windows`, whichever frames they lie on."""
    top, left = windows.origins.min(axis=0).tolist()
    bottom, right = (windows.origins.max(axis=0) + windows.size).tolist()
    return Box(top, left, bottom, right)


@contextmanager
def decode_tiles(frames: Sequence[Frame], options: DecodeOptions, windows: Windows) -> Iterator[TileBatch]:
    """Decode the tiles at `windows`. Their memory counts against the decode budget until the context exits.

    `windows` are either tiles of one frame, whose bounding box is read once, or one tile of each of several frames.
    """
    box = get_bounding_box(windows)
    selected_frames = [frames[index] for index in dict.fromkeys(windows.scene_indices.tolist())]
    with decode_budget.reserve_bytes(_estimate_decode_bytes(selected_frames, options, box)):
        if len(selected_frames) == 1:
            yield _decode_frame(selected_frames[0], options, box, windows)
        else:
            assert len(selected_frames) == len(windows) and box.shape == windows.size
            yield _decode_chips(selected_frames, options, box)


def _estimate_decode_bytes(frames: list[Frame], options: DecodeOptions, box: Box) -> int:
    """Return the peak memory for decoding `box` of each frame: two copies of it, and GDAL's buffer for one file."""
    bytes_per_value = np.dtype(options.dtype).itemsize + 1  # The mask takes one byte.
    box_bytes = len(frames) * box.area * len(options.bands) * bytes_per_value
    gdal_bytes = [
        max(box.area, math.prod(asset.block_shape)) * asset.file_band_count * np.dtype(asset.dtype).itemsize
        for product, _ in frames[0].find_products(box)
        for asset in product.assets
    ]
    return 2 * box_bytes + max(gdal_bytes, default=0)


def _decode_frame(frame: Frame, options: DecodeOptions, box: Box, windows: Windows) -> TileBatch:
    """Read `box` of one frame, and crop the tiles at `windows` from it."""
    from geoload.raster.compose import read_frame  # A warm cache does not need GDAL.

    values, valid_mask = read_frame(frame, options, box)
    origins = windows.origins - box.top_left
    values = _crop_tiles(values, origins, windows.size)
    if valid_mask is not None:
        valid_mask = _crop_tiles(valid_mask, origins, windows.size)
    return TileBatch.from_values(values, valid_mask)


def _decode_chips(frames: list[Frame], options: DecodeOptions, box: Box) -> TileBatch:
    """Read `box` of each frame as one tile."""
    # A warm cache does not need GDAL. `compose` is imported first, as in `_decode_frame`, so that all threads wait on
    # its import lock. Threads that import rasterio through different modules can deadlock.
    from geoload.raster.compose import read_frame

    # isort: split
    from geoload.formats.gdal import reuse_gdal_environment

    values = allocate_pooled_array((len(frames), len(options.bands), *box.shape), options.dtype)
    valid_mask = None
    with reuse_gdal_environment():
        for index, frame in enumerate(frames):
            values[index], chip_mask = read_frame(frame, options, box)
            if chip_mask is None:
                continue
            if valid_mask is None:
                valid_mask = np.ones(values.shape, np.bool_)
            valid_mask[index] = chip_mask
    return TileBatch.from_values(values, valid_mask)


def _crop_tiles(planes: Array, origins: IntArray, tile_shape: Shape) -> Array:
    """Return the tiles at `origins` of the (band, y, x) array `planes`, as (tile, band, y, x)."""
    if planes.shape[1:] == tile_shape:
        return planes[None]
    height, width = tile_shape
    tiles = allocate_pooled_array((len(origins), len(planes), height, width), planes.dtype)
    for tile, (top, left) in zip(tiles, origins.tolist(), strict=True):
        tile[...] = planes[:, top : top + height, left : left + width]
    return tiles
