"""The limits on how much of a file one scene reads. The file itself may be larger."""

import numpy as np

from geoload.errors import SourceError
from geoload.formats.asset import RasterAsset
from geoload.model.boxes import Box
from geoload.model.grid import Grid
from geoload.raster.grid_geometry import MAX_PIXEL_COUNT, list_projected_boxes

MAX_SIDE = 2**22
MAX_BYTES = 2**41


def is_oversized(asset: RasterAsset, box: Box) -> bool:
    """Return whether `box` of the asset's file exceeds a limit."""
    if box.area > MAX_PIXEL_COUNT or max(box.shape) > MAX_SIDE:
        return True
    return box.area * asset.file_band_count * np.dtype(asset.dtype).itemsize > MAX_BYTES


def check_read_size(asset: RasterAsset, scene_id: str, grid: Grid) -> None:
    """Raise `SourceError` if the part of `asset` under the scene's `grid` exceeds a limit."""
    for box in list_projected_boxes(grid.box, grid, asset.grid):
        if is_oversized(asset, box):
            height, width = box.shape
            raise SourceError(
                f"{asset.file}: declares {asset.file_band_count:,} x {height:,} x {width:,} values over scene "
                f"{scene_id!r}. The limits are {MAX_PIXEL_COUNT:,} px, {MAX_SIDE:,} px per side and {MAX_BYTES:,} "
                "bytes. Split it with `gdal_retile`.",
                path=asset.file,
            )
