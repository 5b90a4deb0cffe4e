"""The pixel sizes that a normalization records, and their comparison with those of other scenes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from geoload.batching.normalization.provided_parameters import MAX_MAGNITUDE
from geoload.errors import ArgumentError
from geoload.model.scenes import Scenes, factorize_crs
from geoload.utils.arrays import group_indices_by_key
from geoload.utils.types import Array, FloatArray, IntArray

type RatioLimits = tuple[float, float]  # the smallest and the largest accepted ratio to the saved size
_DATASET_LIMITS = 0.8, 1.25
_LATITUDE_LIMITS = 1 / 1.5, 1.5  # for the same pixel size in the same CRS, whose distortion varies with latitude
_UTM_PATTERN = r"EPSG:32[67](0[1-9]|[1-5][0-9]|60)"


@dataclass(frozen=True)
class _Measurements:
    """The pixel sizes of some scenes, as (scene, xy), with NaN where they are unknown."""

    crs_sizes: FloatArray  # in each CRS's units
    ground_sizes: FloatArray  # in meters
    extreme_indices: IntArray  # of the scenes with the smallest and the largest sizes


_measurements_by_scenes = WeakKeyDictionary[Scenes, _Measurements]()


@dataclass(frozen=True)
class SavedPixelSize:
    """What a saved normalization records about the pixels of the training data."""

    crs: object
    crs_size: FloatArray | None  # (xy), in the units of the training data's CRS
    ground_range: FloatArray | None  # (min and max, xy), in meters

    @classmethod
    def from_normalization(cls, saved: Mapping[str, Any]) -> Self | None:
        """Return the sizes in `saved`, or None if it has none. Removing its key `pixel_size` disables the check."""
        if "pixel_size" not in saved:
            return None
        crs_size = _parse_sizes(saved, "pixel_size", (2,), "[10, 10]")
        ground_range = _parse_sizes(saved, "ground_pixel_size_range", (2, 2), "[[10, 10], [10.2, 10.2]]")
        if crs_size is None and ground_range is None:
            return None
        return cls(saved.get("crs"), crs_size, ground_range)

    def find_mismatch(self, scenes: Scenes, limits: RatioLimits, scene_index: int | None = None) -> int | None:
        """Return the index of a scene whose pixels are not within `limits`. With `scene_index`, check only that one."""
        measurements = _get_measurements(scenes)
        indices = measurements.extreme_indices.tolist() if scene_index is None else [scene_index]
        for index in indices:
            crs = scenes.crs[index]
            crs_size = measurements.crs_sizes[index]
            if crs and not self._is_compatible(crs, crs_size, measurements.ground_sizes[index], limits):
                return int(index)
        return None

    def compute_resolution(self, scenes: Scenes, limits: RatioLimits) -> list[float]:
        """Return the pixel size, in the units of the CRS of `scenes`, that gives them the training data's pixels."""
        measurements = _get_measurements(scenes)
        is_measured = (measurements.ground_sizes > 0).all(axis=1)
        if self.ground_range is None or not is_measured.any():
            resolution = self.crs_size if self.crs_size is not None else scenes.compute_pixel_sizes()[0]
            return list(resolution.tolist())
        ground_sizes = measurements.ground_sizes[is_measured]
        meters_per_unit = np.median(ground_sizes / measurements.crs_sizes[is_measured], axis=0)
        if self.crs_size is not None and _is_within(self.crs_size * meters_per_unit, self.ground_range, limits):
            return list(self.crs_size.tolist())
        ground_size = np.median(ground_sizes, axis=0).clip(*self.ground_range)
        return list((ground_size / meters_per_unit).tolist())

    def format_mismatch(self, scenes: Scenes, index: int) -> str:
        """Return a sentence that gives the pixel sizes of scene `index` and of the training data."""
        measurements = _get_measurements(scenes)
        ground_size = measurements.ground_sizes[index]
        if self.ground_range is not None and not np.isnan(ground_size).any():
            actual = f"{_format_size(ground_size)} m on the ground"
            expected = " to ".join(dict.fromkeys(map(_format_size, self.ground_range))) + " m"
        else:
            assert self.crs_size is not None
            actual = _format_size(measurements.crs_sizes[index])
            expected = f"{_format_size(self.crs_size)}, each in its CRS's units"
        return f"Scene {scenes.ids[index]!r}: has pixels of {actual}, and the model was trained on {expected}."

    def _is_compatible(self, crs: str, crs_size: FloatArray, ground_size: FloatArray, limits: RatioLimits) -> bool:
        """Return whether a scene's pixels match, on the ground if both sizes are known there, and else in CRS units."""
        has_same_crs_size = self.crs_size is not None and _is_within(crs_size, [self.crs_size] * 2, limits)
        if self.ground_range is None:  # The saved units are unknown, and may be meters.
            return has_same_crs_size or _is_within(ground_size, [self.crs_size] * 2, limits)
        if np.isnan(ground_size).any():
            return has_same_crs_size or self.crs_size is None
        if has_same_crs_size and crs == self.crs:
            return _is_within(np.sqrt(ground_size.prod()), np.sqrt(self.ground_range.prod(axis=1)), _LATITUDE_LIMITS)
        return _is_within(ground_size, self.ground_range, limits)


def describe_pixel_sizes(scenes: Scenes) -> dict[str, Any]:
    """Return the keys `crs` and `ground_pixel_size_range` of a normalization."""
    ground_sizes = _get_measurements(scenes).ground_sizes
    ground_range = None
    if (ground_sizes > 0).all():
        ground_range = [ground_sizes.min(axis=0).tolist(), ground_sizes.max(axis=0).tolist()]
    crs = scenes.crs[0] if len(set(scenes.crs)) == 1 else None
    return {"crs": crs, "ground_pixel_size_range": ground_range}


def check_pixel_sizes(saved: Mapping[str, Any], scenes: Scenes, scene_index: int | None) -> None:
    """Raise `ArgumentError` if `scenes`, or only scene `scene_index`, has pixels unlike those that `saved` records."""
    saved_size = SavedPixelSize.from_normalization(saved)
    if saved_size is None:
        return
    index = saved_size.find_mismatch(scenes, _DATASET_LIMITS, scene_index)
    if index is not None:
        raise ArgumentError(
            f"{saved_size.format_mismatch(scenes, index)} Set the training data's `crs` and `resolution` in a config; "
            "or remove `pixel_size` from normalize to skip this check."
        )


def _get_measurements(scenes: Scenes) -> _Measurements:
    if scenes not in _measurements_by_scenes:
        _measurements_by_scenes[scenes] = _measure_scenes(scenes)
    return _measurements_by_scenes[scenes]


def _measure_scenes(scenes: Scenes) -> _Measurements:
    crs_sizes = scenes.compute_pixel_sizes()
    ground_sizes = crs_sizes.copy()
    crs_names, crs_indices = factorize_crs(scenes.crs)
    for crs_index, indices in group_indices_by_key(crs_indices):
        crs = crs_names[crs_index]
        if crs is None:
            crs_sizes[indices] = np.nan
            ground_sizes[indices] = np.nan
        elif not re.fullmatch(_UTM_PATTERN, crs):  # UTM is in meters and distorts by 0.1%.
            # This imports GDAL, which a warm cache of UTM scenes does not need.
            from geoload.raster.ground_distance import measure_ground_pixel_sizes

            ground_sizes[indices] = measure_ground_pixel_sizes(crs, scenes.transforms[indices], scenes.shapes[indices])
    sizes = np.hstack([crs_sizes, ground_sizes])
    min_indices = np.nan_to_num(sizes, nan=np.inf).argmin(axis=0)
    max_indices = np.nan_to_num(sizes, nan=0).argmax(axis=0)
    extreme_indices = np.array(sorted({*min_indices.tolist(), *max_indices.tolist()}))
    return _Measurements(crs_sizes, ground_sizes, extreme_indices)


def _parse_sizes(saved: Mapping[str, Any], key: str, shape: tuple[int, ...], example: str) -> FloatArray | None:
    if saved.get(key) is None:
        return None
    try:
        sizes = np.array(saved[key], np.float64)
    except (TypeError, ValueError, OverflowError):
        sizes = np.empty(0)
    if sizes.shape != shape or not ((sizes > 0) & (sizes < MAX_MAGNITUDE)).all():
        raise ArgumentError(f"normalize[{key!r}] is {saved[key]!r}. Give sizes above 0, as in {example}, or remove it.")
    return sizes


def _is_within(size: FloatArray, size_range: Array | list[Any], limits: RatioLimits) -> bool:
    min_ratio, max_ratio = limits
    min_size, max_size = size_range
    return bool(((size >= min_ratio * min_size) & (size <= max_ratio * max_size)).all())


def _format_size(size: FloatArray) -> str:
    width, height = size
    return f"{width:.4g} x {height:.4g}"
