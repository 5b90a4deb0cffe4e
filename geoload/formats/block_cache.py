"""Reading a raster through a cache of recently decoded blocks.

The blocks of a file that is not on its scene's grid overlap several read groups, and would otherwise be decoded once
for each. The unit of the cache is a cell: one block, or a column of small blocks.
"""

import threading

import numpy as np
from cachetools import LRUCache

from geoload.formats.asset import RasterAsset
from geoload.formats.pixels import Pixels, read_box, read_boxes
from geoload.model.boxes import Box
from geoload.utils.buffer_pool import allocate_pooled_array
from geoload.utils.hashing import hash_json

_CACHE_BYTES = 128 << 20
_ENTRY_OVERHEAD_BYTES = 1024
_TARGET_CELL_PIXELS = 65_536
_MAX_CELL_BYTES = 16 << 20


def _count_entry_bytes(pixels: Pixels) -> int:
    return _ENTRY_OVERHEAD_BYTES + sum(array.nbytes for array in pixels if array is not None)


_cache: LRUCache[tuple[str, Box], Pixels] = LRUCache(_CACHE_BYTES, _count_entry_bytes)
_cache_lock = threading.Lock()  # It is held only inside the decode budget, which a fork waits for.


def read_cached_box(asset: RasterAsset, box: Box) -> Pixels:
    """Return the pixels of a box inside the asset's grid, decoding only the blocks that are not in the cache."""
    band_count = len(asset.band_numbers)
    values = allocate_pooled_array((band_count, *box.shape), np.dtype(asset.dtype))
    block_height, cell_width = asset.block_shape
    cell_height = block_height * max(1, _TARGET_CELL_PIXELS // (block_height * cell_width))
    cell_bytes = cell_height * cell_width * band_count * values.itemsize
    if box == asset.grid.box or cell_bytes > _MAX_CELL_BYTES:
        return Pixels(values, read_box(asset, box, values))
    valid_mask = None
    for cell, pixels in _load_cells(asset, box.list_cells((cell_height, cell_width))).items():
        overlap = cell.intersect(box)
        assert overlap
        values[overlap.get_slices_in(box)] = pixels.values[overlap.get_slices_in(cell)]
        if pixels.valid_mask is not None:
            if valid_mask is None:
                valid_mask = np.ones(values.shape, np.bool_)
            valid_mask[overlap.get_slices_in(box)] = pixels.valid_mask[overlap.get_slices_in(cell)]
    return Pixels(values, valid_mask)


def _load_cells(asset: RasterAsset, unclipped_cells: list[Box]) -> dict[Box, Pixels]:
    """Return the pixels of each cell, clipped to the asset's grid, from the cache or else from the file."""
    asset_key = hash_json(asset.get_fingerprint(), asset.file.version)
    cells = [clipped for cell in unclipped_cells if (clipped := cell.intersect(asset.grid.box))]
    with _cache_lock:
        pixels_by_cell = {cell: _cache[asset_key, cell] for cell in cells if (asset_key, cell) in _cache}
    missing_cells = [cell for cell in cells if cell not in pixels_by_cell]
    if missing_cells:
        for cell, pixels in _read_cells(asset, missing_cells).items():
            pixels_by_cell[cell] = pixels
            with _cache_lock:
                _cache[asset_key, cell] = pixels
    return pixels_by_cell


def _read_cells(asset: RasterAsset, cells: list[Box]) -> dict[Box, Pixels]:
    """Decode `cells`, which are in row-major order. Each row is read as one box, so that it takes one request."""
    cells_by_top: dict[int, list[Box]] = {}
    for cell in cells:
        cells_by_top.setdefault(cell.top, []).append(cell)
    row_boxes = [row_cells[0]._replace(right=row_cells[-1].right) for row_cells in cells_by_top.values()]
    row_values = {row_box: np.empty((len(asset.band_numbers), *row_box.shape), asset.dtype) for row_box in row_boxes}
    pixels_by_cell = {}
    for row_box, row_mask in zip(row_boxes, read_boxes(asset, row_values), strict=True):
        for cell in cells_by_top[row_box.top]:
            slices = cell.get_slices_in(row_box)
            valid_mask = None if row_mask is None or row_mask[slices].all() else row_mask[slices].copy()
            pixels_by_cell[cell] = Pixels(row_values[row_box][slices].copy(), valid_mask)
    return pixels_by_cell
