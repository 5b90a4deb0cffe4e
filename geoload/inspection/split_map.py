"""The map of the splits in a preview."""

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.figure import SubFigure

from geoload.model.scenes import factorize_crs
from geoload.raster.projection import project_points
from geoload.tileset.tileset import TileSet
from geoload.utils.arrays import group_indices_by_key
from geoload.utils.types import Array, FloatArray

_MAX_MAP_TO_REGION_RATIO = 150  # A smaller region, such as a chip on a continent, is drawn as a marker.
_MAX_CRS_NAME_LENGTH = 40


def draw_split_map(figure: SubFigure, tileset: TileSet) -> None:
    """Draw the regions of each split, in the scenes' CRS if they share one and otherwise in degrees."""
    scenes = tileset.scenes
    splits = tileset.splits
    axes = figure.subplots()
    if None in scenes.crs:
        axes.set_axis_off()
        axes.set_title("The splits have no map, since not all scenes are georeferenced")
        return

    regions = splits.regions
    corners = scenes.compute_corners(regions.scenes, regions.boxes)  # (region, corner, xy)
    crs_names, crs_index_by_scene = factorize_crs(scenes.crs)
    units = str(scenes.crs[0])[:_MAX_CRS_NAME_LENGTH]
    if len(crs_names) > 1:
        units = "degrees"
        for crs_index, region_indices in group_indices_by_key(crs_index_by_scene[regions.scenes]):
            points = project_points(corners[region_indices].reshape(-1, 2), str(crs_names[crs_index]), "EPSG:4326")
            corners[region_indices] = points.reshape(-1, 4, 2)

    is_tiny = _find_tiny_regions(corners)
    for split_index, name in enumerate(splits.names):
        is_in_split = splits.split_indices == split_index
        color = f"C{split_index}"
        polygons = list(corners[is_in_split & ~is_tiny])
        axes.add_collection(PolyCollection(polygons, facecolor=color, edgecolor="white", linewidth=0.5))
        x, y = corners[is_in_split & is_tiny].mean(axis=1).T
        # matplotlib omits a label that starts with an underscore, which the leading space prevents.
        axes.scatter(x, y, s=12, marker="s", color=color, label=f" {name}")
    axes.set_title(f"Splits, in {units}")
    axes.set_aspect("equal", "datalim")
    axes.autoscale_view()
    axes.legend(markerscale=2.5)


def _find_tiny_regions(corners: FloatArray) -> Array:
    """Return a mask that is True for each region that is too small to see on the map."""
    if not len(corners):
        return np.zeros(0, np.bool_)
    region_extents = np.ptp(corners, axis=1).max(axis=1)
    map_extent = np.ptp(corners, axis=(0, 1)).max()
    return np.asarray(region_extents < map_extent / _MAX_MAP_TO_REGION_RATIO)
