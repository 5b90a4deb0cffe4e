"""Drawing the geometry of `RandomAffine` for each sample."""

import math
from dataclasses import replace

import numpy as np

from geoload.batching.warps import Warps, create_mappings, find_tap_boxes
from geoload.errors import ArgumentError
from geoload.kernels.d4 import decode_d4
from geoload.kernels.random_bits import generate_random_bits
from geoload.kernels.resampling.mappings import ONE
from geoload.model.boxes import BOTTOM_RIGHT, TOP_LEFT, get_box_shapes, intersect_box_tables
from geoload.model.region_index import RegionIndex
from geoload.model.windows import Windows
from geoload.sampling.domain import SamplingDomain
from geoload.sampling.random_affine import RandomAffine
from geoload.utils.types import FloatArray, IntArray

_MAX_SOURCE_SIDE = 16_384  # The GPU computes positions in 32 bits, of which 16 are the fraction.
_RANDOM_BIT_LIMIT = 2.0**63
_SCALE_STREAM = -1  # Non-negative streams belong to views.
_ANGLE_STREAM = -2
_TRANSLATION_COLUMN = 2


class WarpGenerator:
    """Applies a `RandomAffine` to the windows of a domain. It is picklable and thread-safe.

    Attributes:
        max_source_side: An upper bound for the height and the width of a source window.
    """

    def __init__(self, augmentation: RandomAffine, domain: SamplingDomain) -> None:
        self._augmentation = augmentation
        self._scenes = domain.scenes
        self._pivot_offset = np.array(domain.size) / 2  # This is the position in a window that does not move.
        if domain.points is not None:
            self._pivot_offset = np.array(domain.size) // 2 + 0.5  # This is the center of the point's pixel.
        min_scale, _ = augmentation.scale
        side = math.hypot(*domain.size) if augmentation.degrees else max(domain.size)
        self.max_source_side = math.ceil((side + 2) / min_scale) + 3
        if self.max_source_side > _MAX_SOURCE_SIDE:
            raise ArgumentError(
                f"With size={domain.size} and {augmentation!r}, a sample would read up to {self.max_source_side:,} "
                f"pixels along a side, and the limit is {_MAX_SOURCE_SIDE:,}. Reduce `size`, or raise the lowest scale."
            )
        self._region_index = None
        if domain.split and np.any(np.diff(domain.regions.scenes) == 0):  # Some scene has several regions.
            self._region_index = RegionIndex(domain.regions, self.max_source_side)

    def generate_warps(self, windows: Windows, random_bits: IntArray) -> Warps:
        """Return the warp of each of `windows`, which is a pure function of its `random_bits`."""
        scene_shapes = self._scenes.shapes[windows.scene_indices]
        scene_boxes = np.hstack([np.zeros_like(scene_shapes), scene_shapes])
        region_boxes = scene_boxes if windows.clip_boxes is None else windows.clip_boxes
        source_steps = self._draw_source_steps(random_bits)
        affines = self._draw_affines(windows, region_boxes, source_steps, random_bits)
        radii = np.rint(np.maximum(source_steps, 1) * ONE).astype(np.int64)
        tap_boxes = find_tap_boxes(affines, radii, windows.size)

        if self._region_index is None:
            source_boxes = intersect_box_tables(tap_boxes, region_boxes)
            visible_boxes = source_boxes[:, None]
        else:
            source_boxes = intersect_box_tables(tap_boxes, scene_boxes)
            visible_boxes = self._region_index.intersect_boxes(windows.scene_indices, source_boxes)
        origins = source_boxes[:, TOP_LEFT]
        extents = np.maximum(get_box_shapes(source_boxes), 1)
        max_height, max_width = extents.max(axis=0).tolist()
        source_windows = Windows.from_origins(windows.scene_indices, origins, (max_height, max_width))
        affines[:, :, _TRANSLATION_COLUMN] -= origins[:, ::-1] * ONE
        # Clipping at 0 keeps the unused boxes empty.
        visible_boxes = np.maximum(visible_boxes - np.tile(origins, 2)[:, None], 0)
        return Warps(replace(source_windows, extents=extents), create_mappings(affines, radii), visible_boxes)

    def _draw_source_steps(self, random_bits: IntArray) -> FloatArray:
        """Return the distance in source pixels between two output pixels, which is the inverse of the zoom."""
        min_scale, max_scale = self._augmentation.scale
        fractions = _draw_fractions(random_bits, _SCALE_STREAM)
        return 1 / (min_scale * (max_scale / min_scale) ** fractions)

    def _draw_affines(
        self, windows: Windows, region_boxes: IntArray, source_steps: FloatArray, random_bits: IntArray
    ) -> IntArray:
        """Return fixed-point affines (sample, 2, 3) from an output pixel's (column, row, 1) to the scene's (x, y)."""
        angles = np.radians(self._augmentation.degrees * (2 * _draw_fractions(random_bits, _ANGLE_STREAM) - 1))
        cosines = np.rint(source_steps * np.cos(angles) * ONE)
        sines = np.rint(source_steps * np.sin(angles) * ONE)
        matrices = np.stack([cosines, -sines, sines, cosines], axis=1).reshape(-1, 2, 2)

        # If the pivot is padding, zooming in on it would show nothing, so it moves to the nearest pixel of the region.
        # These positions are (x, y).
        half_size = np.array(windows.size[::-1]) / 2
        centers = windows.origins[:, ::-1] + half_size
        pivots = (windows.origins + self._pivot_offset)[:, ::-1]
        pivots = pivots.clip(region_boxes[:, TOP_LEFT][:, ::-1] + 0.5, region_boxes[:, BOTTOM_RIGHT][:, ::-1] - 0.5)
        signs = np.ones_like(centers)
        if self._augmentation.flips:
            flags = decode_d4(random_bits)
            signs = np.where(np.column_stack([flags.flip_x, flags.flip_y]), -1.0, 1.0)
        first_pixel_offsets = signs * (0.5 - half_size) + centers - pivots
        translations = np.rint(pivots * ONE + (matrices @ first_pixel_offsets[:, :, None])[:, :, 0])
        return np.concatenate([matrices * signs[:, None], translations[:, :, None]], axis=2).astype(np.int64)


def _draw_fractions(random_bits: IntArray, stream: int) -> FloatArray:
    """Return a uniform number from 0 to 1 for each of `random_bits`. Different streams are independent."""
    return generate_random_bits(random_bits, np.full_like(random_bits, stream)) / _RANDOM_BIT_LIMIT
