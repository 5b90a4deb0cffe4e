"""Normalization of georeferencing, so that the overlaps of scenes can be found from their transforms."""

from dataclasses import replace

import numpy as np

from geoload.model.regions import Regions
from geoload.model.scenes import Scenes, factorize_crs
from geoload.raster.longitudes import MAX_LONGITUDE, compute_compact_offsets, get_x_period
from geoload.splits.bounds import X_RANGE, compute_bounds
from geoload.splits.components import label_overlap_components
from geoload.splits.overlaps import select_distinct_grids
from geoload.utils.arrays import group_indices_by_key
from geoload.utils.types import Array

_X_TRANSLATION = 2  # The column c of `Scenes.transforms`.


def locate_scenes(scenes: Scenes) -> Scenes:
    """Return scenes whose bounds intersect if they overlap and share a CRS. That is usually `scenes` itself."""
    return _align_longitudes(_fit_control_points(scenes))


def find_imprecise_overlaps(scenes: Scenes) -> Array:
    """Return a boolean array that is True for each scene whose overlap component has control points and several grids.

    `scenes` is a result of `locate_scenes`. A transform that is fitted to control points can have an error of hundreds
    of pixels, so the blocks of such scenes cannot be matched.
    """
    if not scenes.control_points:
        return np.zeros(len(scenes), np.bool_)
    components = label_overlap_components(scenes)
    distinct_scenes = select_distinct_grids(scenes, np.arange(len(scenes)))
    grid_count_by_component = np.bincount(components[distinct_scenes], minlength=len(scenes))
    has_control_points = np.isin(components, components[list(scenes.control_points)])
    return np.asarray(has_control_points & (grid_count_by_component[components] > 1))


def _fit_control_points(scenes: Scenes) -> Scenes:
    """Give each scene with control points their CRS, and the affine transform that approximates them."""
    if not scenes.control_points:
        return scenes
    crs = list(scenes.crs)
    transforms = scenes.transforms.copy()
    for index, control_points in scenes.control_points.items():
        transform = control_points.fit_transform(get_x_period(control_points.crs))
        if transform is not None:
            crs[index] = control_points.crs
            transforms[index] = transform[:6]
    return replace(scenes, crs=crs, transforms=transforms)


def _align_longitudes(scenes: Scenes) -> Scenes:
    """Shift scenes in a geographic CRS by whole periods, so that longitudes such as 270 and -90 coincide."""
    if np.abs(scenes.transforms[:, _X_TRANSLATION]).min() > MAX_LONGITUDE:
        return scenes
    regions = Regions.from_scenes(scenes)
    bounds = compute_bounds(scenes.compute_corners(regions.scenes, regions.boxes))
    x_offsets = np.zeros(len(scenes))
    crs_names, crs_indices = factorize_crs(scenes.crs)
    for crs_index, members in group_indices_by_key(crs_indices):
        max_x = np.abs(bounds[members, X_RANGE]).max()
        if max_x <= 180:
            continue
        period = get_x_period(crs_names[crs_index], max_x)
        if period:
            offsets = compute_compact_offsets(bounds[members], period)
            x_offsets[members] = offsets - offsets[0]
    if not x_offsets.any():
        return scenes
    transforms = scenes.transforms.copy()
    transforms[:, _X_TRANSLATION] += x_offsets
    return replace(scenes, transforms=transforms)
