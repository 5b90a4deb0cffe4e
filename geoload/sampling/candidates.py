"""Random candidate windows, which `RandomWindows` accepts or rejects.

The column that each value takes from `generate_random_table` is part of the sequence of crops, so checkpoints
depend on it.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from geoload.kernels.random_bits import generate_random_bits
from geoload.model.regions import Regions
from geoload.model.windows import Windows
from geoload.sampling.domain import SamplingDomain
from geoload.utils.types import IntArray

_MOSAIC_CELL_SHAPE = (256, 256)


class Candidates(NamedTuple):
    """Windows, each with one pixel that must be valid, so that they are accepted in proportion to their valid area."""

    windows: Windows
    pixels: IntArray  # This is (window, 2): a row and a column, relative to the window.


class CandidateGenerator(Protocol):
    """A pure function from a class index and a random key to a candidate window."""

    @property
    def class_names(self) -> Sequence[str | None]:
        """The name of each class that is sampled equally often, or `[None]` for a sampler without classes."""

    @property
    def label_pixel_count(self) -> int:
        """The number of label pixels that are read for each candidate."""

    def generate_candidates(self, class_indices: IntArray, random_keys: IntArray) -> Candidates:
        """Return one candidate for each pair of an index into `class_names` and a random key."""


class UniformCandidates:
    """Generates candidates that are uniform over the area of a domain."""

    class_names = (None,)
    label_pixel_count = 0

    def __init__(self, domain: SamplingDomain) -> None:
        self._domain = domain
        # A mosaic is mostly empty, so only the cells that contain one of its scenes are sampled.
        self._is_mosaic = domain.scenes.footprints is not None and not domain.split
        if self._is_mosaic:
            self._regions = Regions.from_occupied_cells(domain.scenes, _MOSAIC_CELL_SHAPE)
        else:
            self._regions = domain.regions
        self._cumulative_areas = self._regions.areas.cumsum()

    def generate_candidates(self, class_indices: IntArray, random_keys: IntArray) -> Candidates:
        random_table = generate_random_table(random_keys, 5)
        region_bits = random_table[:, 0]
        row_column_bits = random_table[:, 1:3]
        pixel_bits = random_table[:, 3:5]
        area_positions = region_bits % self._cumulative_areas[-1]
        regions = self._regions[np.searchsorted(self._cumulative_areas, area_positions, side="right")]
        if not self._is_mosaic:
            return sample_in_region(self._domain, regions, row_column_bits, pixel_bits)
        scene_pixels = regions.origins + row_column_bits % regions.shapes
        return sample_around_pixel(self._domain, self._domain.regions[regions.scenes], scene_pixels, pixel_bits)


def generate_random_table(random_keys: IntArray, column_count: int) -> IntArray:
    """Return non-negative random integers as (key, column)."""
    column_indices = np.tile(np.arange(column_count), len(random_keys))
    return generate_random_bits(np.repeat(random_keys, column_count), column_indices).reshape(-1, column_count)


def sample_in_region(
    domain: SamplingDomain, regions: Regions, origin_bits: IntArray, pixel_bits: IntArray
) -> Candidates:
    """Return one candidate in each region, entirely inside it if it is large enough. The bits are (region, 2)."""
    shapes = regions.shapes
    origin_counts = np.maximum(shapes - domain.size, 0) + 1
    windows = domain.create_windows(regions, regions.origins + origin_bits % origin_counts)
    return Candidates(windows, pixel_bits % np.minimum(shapes, domain.size))


def sample_around_pixel(
    domain: SamplingDomain, regions: Regions, scene_pixels: IntArray, pixel_bits: IntArray
) -> Candidates:
    """Return one candidate in each region that has its (row, column) of `scene_pixels` at a random position."""
    min_origins = regions.origins
    max_origins = np.maximum(regions.ends - domain.size, min_origins)
    origins = (scene_pixels - pixel_bits % domain.size).clip(min_origins, max_origins)
    return Candidates(domain.create_windows(regions, origins), scene_pixels - origins)
