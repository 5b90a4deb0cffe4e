"""The pixels of a scene that lie inside the polygons of a vector file, or on their boundary."""

import functools
import math
from typing import NamedTuple

import numpy as np

from geoload.errors import SourceError
from geoload.formats.features import load_features, read_vector_header
from geoload.formats.source_file import SourceFile
from geoload.model.boxes import Box
from geoload.model.grid import Grid
from geoload.raster.geometries import project_to_pixels, select_features
from geoload.raster.grid_geometry import PIXEL_TOLERANCE, get_search_bounds
from geoload.raster.longitudes import list_x_offsets, shift_bounds
from geoload.utils.extras import require_extra

with require_extra("vector", "A split by area"):
    import shapely

_MAX_BOUNDARY_BOX_SIDE = 32  # Along a slanted boundary, a strip of this many pixels may be in no split.
_POLYGON_DIMENSION = 2
_SEGMENTS_PER_CLIP_WIDTH = 16  # Edges are subdivided, because projection bends them.


class AreaCoverage(NamedTuple):
    """The parts of a box that an area covers completely, and the parts that its boundary crosses."""

    interior_boxes: list[Box]
    boundary_boxes: list[Box]


class SplitArea:
    """The union of the polygons of a vector file."""

    def __init__(self, file: SourceFile) -> None:
        read_vector_header(file, table=None, attribute=None, as_numbers=True)  # It raises if the CRS is unusable.
        self._features = load_features(file, table=None, attribute=None)
        geometries = self._features.tree.geometries
        if not (shapely.get_dimensions(geometries) == _POLYGON_DIMENSION).any():
            raise SourceError(f"{file}: has no polygon. Define the split's area as a polygon.", path=file)
        self._extent = shapely.total_bounds(geometries).tolist()

    def compute_coverage(self, grid: Grid, box: Box) -> AreaCoverage:
        """Return the parts of `box`, in pixels of `grid`, that the area covers or that its boundary crosses."""
        geometry = self._project_to_pixels(grid, box)
        if geometry is None:
            return AreaCoverage([], [])
        return _approximate_with_boxes(geometry, box)

    def _project_to_pixels(self, grid: Grid, box: Box) -> shapely.Geometry | None:
        """Return the part of the area around `box` in pixels of `grid`, or None if no polygon is near `box`."""
        if not grid.crs or not grid.is_georeferenced:
            return None
        crs = self._features.crs
        bounds = get_search_bounds(grid, box, crs, self._extent)
        if bounds is None:
            return None
        _, nearby_geometries = select_features(self._features, self._extent, bounds, crs != grid.crs)
        if not len(nearby_geometries):
            return None

        # Clip before projecting, since a polygon as large as a country has no valid projection in a UTM zone.
        margin = max(box.shape) // 8 + 2
        clip_bounds = get_search_bounds(grid, box.expand(margin), crs, self._extent) or bounds
        x_offset = list_x_offsets(clip_bounds, bounds, crs)[0]
        left, bottom, right, top = shift_bounds(clip_bounds, x_offset)
        union = shapely.union_all(shapely.make_valid(nearby_geometries))
        clipped = shapely.intersection(union, shapely.box(left, bottom, right, top))
        subdivided = shapely.segmentize(clipped, (right - left) / _SEGMENTS_PER_CLIP_WIDTH)
        _, projected_parts = project_to_pixels(np.array([subdivided]), crs, grid, box)
        return shapely.union_all(shapely.make_valid(projected_parts))


@functools.lru_cache(maxsize=8)
def load_split_area(file: SourceFile) -> SplitArea:
    """Return the area that `file` defines, from a cache in memory if possible."""
    return SplitArea(file)


def _approximate_with_boxes(geometry: shapely.Geometry, box: Box) -> AreaCoverage:
    """Bisect `box` until each part is inside `geometry`, outside it, or small enough to count as boundary."""
    coverage = AreaCoverage([], [])
    tolerance = 2 * PIXEL_TOLERANCE
    pending_boxes = [box]
    while pending_boxes:
        overlap = shapely.intersection(geometry, _create_inset_polygon(pending_boxes.pop()))
        if not overlap.area:
            continue
        left, top, right, bottom = overlap.bounds
        outer_box = Box(int(top), int(left), math.ceil(bottom), math.ceil(right))
        inner_box = Box(
            math.ceil(top - tolerance), math.ceil(left - tolerance), int(bottom + tolerance), int(right + tolerance)
        )
        if min(inner_box.shape) > 0 and shapely.covers(geometry, _create_inset_polygon(inner_box)):
            coverage.interior_boxes.append(inner_box)
            coverage.boundary_boxes.extend(outer_box.subtract(inner_box))
        elif max(outer_box.shape) <= _MAX_BOUNDARY_BOX_SIDE:
            coverage.boundary_boxes.append(outer_box)
        else:
            pending_boxes += outer_box.bisect()
    return coverage


def _create_inset_polygon(box: Box) -> shapely.Polygon:
    """Return `box` shrunk by `PIXEL_TOLERANCE`, so that rounding error does not count as an overlap."""
    return shapely.box(
        box.left + PIXEL_TOLERANCE, box.top + PIXEL_TOLERANCE, box.right - PIXEL_TOLERANCE, box.bottom - PIXEL_TOLERANCE
    )
