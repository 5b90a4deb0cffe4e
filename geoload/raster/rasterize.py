"""Rasterizing vector features into a box of a grid, as `gdal_rasterize` does."""

import json
import threading
from collections.abc import Sequence

import numpy as np
from affine import Affine
from rasterio.features import rasterize

from geoload.formats.asset import VectorAsset
from geoload.formats.features import format_attribute_value, load_features
from geoload.formats.gdal import create_gdal_environment
from geoload.model.boxes import Box
from geoload.model.grid import Grid
from geoload.raster.frame import RasterizeOptions
from geoload.raster.geometries import project_to_pixels, select_features
from geoload.raster.grid_geometry import get_search_bounds
from geoload.raster.longitudes import list_x_offsets, shift_bounds
from geoload.utils.extras import require_extra
from geoload.utils.types import Array, FloatArray

with require_extra("vector", "A layer of vector labels"):
    import shapely

_SEARCH_MARGIN_PIXELS = 2
_SUBPIXEL_COUNT = 2**24
_MIN_POLYGON_VERTEX_COUNT = 4  # Including the vertex that closes the ring.
_rasterize_lock = threading.Lock()  # rasterio's `rasterize` replaces the process's warning filters while it runs.


def rasterize_assets(
    assets: list[VectorAsset], options: RasterizeOptions, grid: Grid, box: Box, out: Array
) -> Array | None:
    """Fill `out`, which is (1, y, x), with the features in `box`. Where features overlap, the later one is used.

    Return a mask of that shape that is True where a pixel is labeled, or None if all are.
    """
    values = np.full(box.shape, np.nan if options.background is None else options.background, np.float64)
    search_box = box.expand(_SEARCH_MARGIN_PIXELS)
    for asset in assets:
        extent = asset.get_search_extent(grid.crs)
        bounds = get_search_bounds(grid, search_box, asset.crs, extent)
        if bounds is None or not _overlaps_extent(bounds, extent, asset.crs):
            continue
        features = load_features(asset.file, options.table, options.attribute, options.encoding)
        feature_indices, geometries = select_features(features, extent, bounds, asset.crs != grid.crs)
        if not len(feature_indices):
            continue
        geometry_indices, pixel_geometries = project_to_pixels(geometries, asset.crs, grid, search_box)
        feature_values = _get_feature_values(features.attribute_values[feature_indices[geometry_indices]], options)
        _draw_geometries(_translate_to_box(pixel_geometries, box), feature_values, options.all_touched, values)
    valid_mask = np.isfinite(values)
    out[0] = np.where(valid_mask, values, 0)
    return None if valid_mask.all() else valid_mask[np.newaxis]


def _overlaps_extent(bounds: Sequence[float], extent: Sequence[float], crs: str | None) -> bool:
    """Return whether `bounds` intersects `extent`, at any longitude if `crs` is geographic."""
    left, bottom, right, top = shift_bounds(bounds, list_x_offsets(bounds, extent, crs)[0])
    min_x, min_y, max_x, max_y = extent
    return left <= max_x and bottom <= max_y and right >= min_x and top >= min_y


def _translate_to_box(geometries: Array, box: Box) -> Array:
    """Return `geometries`, which are in pixels of the grid, in pixels of `box`."""

    def translate_points(points: FloatArray) -> FloatArray:
        # Rounding to a binary fraction makes the subtraction exact, so the result does not depend on the box.
        return (points * _SUBPIXEL_COUNT).round() / _SUBPIXEL_COUNT - (box.left, box.top)

    return np.asarray(shapely.transform(geometries, translate_points))


def _get_feature_values(attribute_values: Array, options: RasterizeOptions) -> FloatArray:
    """Return the pixel value of each feature, with NaN for unlabeled."""
    if options.attribute is None:
        return np.full(len(attribute_values), options.constant_value, np.float64)
    if options.value_by_attribute is None:
        values = attribute_values.astype(np.float64)
        return np.where(np.isin(values, options.ignored_values), np.nan, values)
    texts = map(format_attribute_value, attribute_values.tolist())
    return np.array([options.value_by_attribute[text] for text in texts], np.float64)


def _draw_geometries(geometries: Array, feature_values: FloatArray, all_touched: bool, out: Array) -> None:
    """Set the pixels of each geometry to its value, in order. `geometries` are in pixels of `out`, which is (y, x)."""
    # rasterio rejects the identity transform, so coordinates are doubled and a transform halves them again.
    doubled_geometries = shapely.transform(geometries, lambda points: 2 * points)
    parts, geometry_indices = shapely.get_parts(doubled_geometries, return_index=True)
    is_degenerate = (shapely.get_dimensions(parts) == 2) & (
        shapely.get_num_coordinates(parts) < _MIN_POLYGON_VERTEX_COUNT
    )
    is_drawn = ~shapely.is_empty(parts) & ~is_degenerate
    if not is_drawn.any():
        return
    geojson_parts = json.loads(f"[{','.join(shapely.to_geojson(parts[is_drawn]))}]")
    parts_with_values = zip(geojson_parts, feature_values[geometry_indices[is_drawn]].tolist(), strict=True)
    with _rasterize_lock, create_gdal_environment():
        rasterize(parts_with_values, out=out, transform=Affine.scale(2), all_touched=all_touched, skip_invalid=False)
