"""Reading a points file, and creating the windows of `PointCrops`."""

import warnings
from collections.abc import Sequence

import numpy as np

from geoload.catalog.tables.labels import parse_labels
from geoload.catalog.tables.points import read_points
from geoload.errors import ArgumentError, GeoloadWarning, SourceError
from geoload.model.grid import Grid
from geoload.model.points import LabeledPoints
from geoload.model.regions import Regions
from geoload.model.scenes import SceneLabels
from geoload.raster.geometries import select_points
from geoload.raster.grid_geometry import transform_crs_points
from geoload.sampling.bound_samplers import PointWindows
from geoload.sampling.domain import SamplingDomain
from geoload.utils.extras import require_extra
from geoload.utils.formatting import format_count
from geoload.utils.paths import make_absolute
from geoload.utils.types import Array, FloatArray, IntArray, PathLike

with require_extra("vector", "PointCrops"):
    import shapely

_NO_REGION = -1


def read_labeled_points(
    path: PathLike, classes: Sequence[str] | None, scene_labels: SceneLabels | None
) -> LabeledPoints:
    """Read a points file. Without `classes`, class names that all occur in `scene_labels` keep their indices there."""
    is_name_list = isinstance(classes, list | tuple) and all(isinstance(name, str) for name in classes)
    if classes is not None and not is_name_list:
        raise ArgumentError(f"classes is {classes!r}. Pass a list of the class names in the file's `label` column.")
    absolute_path = str(make_absolute(path))
    points = read_points(path)
    if points.labels is None or not any(points.labels):
        if classes:
            raise ArgumentError(
                f"{absolute_path}: has no `label` values. Add that column, or omit `classes`.", path=absolute_path
            )
        return LabeledPoints(absolute_path, points.crs, points.geometries, None)
    labels = parse_labels(points.labels, absolute_path, list(classes) if classes else None)
    scene_classes = scene_labels.classes if scene_labels else None
    if not classes and labels.classes and scene_classes and set(labels.classes) <= set(scene_classes):
        labels = parse_labels(points.labels, absolute_path, scene_classes)
    return LabeledPoints(absolute_path, points.crs, points.geometries, labels)


def create_point_windows(labeled_points: LabeledPoints, domain: SamplingDomain) -> PointWindows:
    """Return a window centered on each point in each scene that holds it, in the file's order and then by scene."""
    path = labeled_points.path
    points, row_by_point = _convert_to_points(labeled_points.geometries)
    tree = shapely.STRtree(points)
    coordinates = shapely.get_coordinates(points)
    regions = domain.regions

    is_in_any_scene = np.zeros(len(points), np.bool_)
    region_indices = [np.arange(0)]
    point_indices = [np.arange(0)]
    centers = [np.empty((0, 2), np.int64)]
    for scene_index, scene in enumerate(domain.scenes):
        scene_points, pixels = _find_points_in_grid(scene.grid, tree, coordinates, labeled_points.crs)
        is_in_any_scene[scene_points] = True
        start, stop = np.searchsorted(regions.scenes, [scene_index, scene_index + 1])
        region_by_pixel = _find_containing_regions(pixels, regions[np.arange(start, stop)])
        is_in_region = region_by_pixel != _NO_REGION
        region_indices.append(start + region_by_pixel[is_in_region])
        point_indices.append(scene_points[is_in_region])
        centers.append(pixels[is_in_region])

    point_by_window = np.concatenate(point_indices)
    if not len(point_by_window):
        raise SourceError(
            f"{path}: none of its {len(points):,} points lies in {domain.description}. Check its CRS.", path=path
        )
    if not is_in_any_scene.all():
        omitted_count = format_count(int((~is_in_any_scene).sum()), "point")
        warnings.warn(f"{path}: skipped {omitted_count} outside every scene.", GeoloadWarning, stacklevel=2)
    origins = np.concatenate(centers) - np.array(domain.size) // 2
    windows = domain.create_windows(regions[np.concatenate(region_indices)], origins)
    file_order = np.argsort(point_by_window, kind="stable")
    return PointWindows(windows[file_order], row_by_point[point_by_window[file_order]])


def _convert_to_points(geometries: Array) -> tuple[Array, IntArray]:
    """Return the parts of each multipoint and one point on each other geometry, with the row of each point."""
    geometries = geometries.copy()
    is_single = shapely.get_type_id(geometries) != shapely.GeometryType.MULTIPOINT
    geometries[is_single] = shapely.point_on_surface(geometries[is_single])
    points, row_by_point = shapely.get_parts(geometries, return_index=True)
    return points, row_by_point


def _find_points_in_grid(
    grid: Grid, tree: shapely.STRtree, coordinates: FloatArray, crs: str | None
) -> tuple[IntArray, IntArray]:
    """Return the indices of the points that lie in `grid`, and the (row, column) of each."""
    point_indices = select_points(tree, crs, grid)
    columns_and_rows = transform_crs_points(coordinates[point_indices], crs, grid)
    pixels = np.floor(np.flip(columns_and_rows, axis=1))
    is_inside = ((pixels >= 0) & (pixels < grid.box.shape)).all(axis=1)
    return point_indices[is_inside], pixels[is_inside].astype(np.int64)


def _find_containing_regions(pixels: IntArray, regions: Regions) -> IntArray:
    """Return the index of the region that contains each (row, column) of `pixels`, or `_NO_REGION`."""
    region_by_pixel = np.full(len(pixels), _NO_REGION)
    if not len(pixels):
        return region_by_pixel
    for region_index, (origin, end) in enumerate(zip(regions.origins, regions.ends, strict=True)):
        region_by_pixel[((pixels >= origin) & (pixels < end)).all(axis=1)] = region_index
    return region_by_pixel
