"""Rasterio profiles of grids that overlap the default grid of `write_raster`."""

from affine import Affine
from rasterio.warp import transform_bounds

_LEFT, _, _, _TOP = transform_bounds("EPSG:32633", "EPSG:32632", 300_000, 4_997_000, 303_000, 5_000_000)
UTM_ZONE_32_PROFILE = {"crs": "EPSG:32632", "transform": Affine(17, 0, _LEFT + 300, 0, -17, _TOP - 100)}
