"""Bounded reads of a sample of a raster's pixels, for decisions that its header does not settle."""

import random
from collections.abc import Iterator

import numpy as np

from geoload.executors.byte_budget import decode_budget
from geoload.formats.asset import RasterAsset
from geoload.formats.preview import PROBE_WORKING_BYTES
from geoload.model.boxes import Box
from geoload.model.grid import Grid
from geoload.raster.resample import read_onto_grid
from geoload.utils.arithmetic import ceil_div
from geoload.utils.types import Array

_CELL_SIDE = 512


def iter_random_cells(grid: Grid, max_count: int | None = None) -> Iterator[Box]:
    """Yield the cells that tile `grid`, or `max_count` of them, in a deterministic random order."""
    column_count = ceil_div(grid.width, _CELL_SIDE)
    cell_count = column_count * ceil_div(grid.height, _CELL_SIDE)
    for cell_index in random.Random(0).sample(range(cell_count), min(cell_count, max_count or cell_count)):
        row, column = divmod(cell_index, column_count)
        top = row * _CELL_SIDE
        left = column * _CELL_SIDE
        yield Box(top, left, min(top + _CELL_SIDE, grid.height), min(left + _CELL_SIDE, grid.width))


def read_cell(asset: RasterAsset, grid: Grid, cell: Box) -> tuple[Array, Array]:
    """Return the (band, y, x) values of `asset` in a cell of `grid`, and a mask that is True where they are valid."""
    values = np.empty((len(asset.band_numbers), *cell.shape), asset.dtype)
    with decode_budget.reserve_bytes(PROBE_WORKING_BYTES):
        valid_mask = read_onto_grid(asset, grid, cell, "nearest", values)
    return values, np.broadcast_to(True if valid_mask is None else valid_mask, values.shape)
