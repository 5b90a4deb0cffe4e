"""Samplers that are bound to a domain. None holds a Python object for each window."""

from abc import ABC, abstractmethod
from typing import Self, override

import numpy as np

from geoload.model.tiling import Tiling
from geoload.model.windows import Windows
from geoload.sampling.domain import SamplingDomain
from geoload.utils.types import IntArray, Shape


class BoundSampler(ABC):
    """A pure function from a random key and a sample index to a window. It is picklable and thread-safe."""

    @abstractmethod
    def __len__(self) -> int:
        """Return the number of samples in an epoch."""

    @abstractmethod
    def get_windows(self, random_keys: IntArray, sample_indices: IntArray) -> Windows:
        """Return one window for each pair of random key and sample index. A key stands for a seed and an epoch."""

    def get_point_indices(self, sample_indices: IntArray) -> IntArray | None:
        """Return the row of each sample's point in `SamplingDomain.points`, or None if the sampler uses no points."""
        return None

    def sort_by_location(self, random_key: int) -> IntArray | None:
        """Return an epoch's sample indices, ordered so that neighbors tend to read the same shard.

        None means that the indices have that order already, or that finding it would require reading pixels.
        """
        return None


class GridWindows(BoundSampler):
    """The windows of `GridTiles`, region by region and row by row."""

    def __init__(self, domain: SamplingDomain, stride: Shape | None) -> None:
        self._domain = domain
        self._regions = domain.regions
        self._tiling = Tiling(self._regions if domain.split else domain.scenes, domain.size, stride)

    @override
    def __len__(self) -> int:
        return len(self._tiling)

    @override
    def get_windows(self, random_keys: IntArray, sample_indices: IntArray) -> Windows:
        windows_in_regions = self._tiling.get_windows(sample_indices)  # The tiling treats each region as a scene.
        regions = self._regions[windows_in_regions.scene_indices]
        return self._domain.create_windows(regions, regions.origins + windows_in_regions.origins)


class PointWindows(BoundSampler):
    """The windows of `PointCrops`, in the order of the points file."""

    def __init__(self, windows: Windows, point_indices: IntArray) -> None:
        self.windows = windows
        self._point_indices = point_indices

    @override
    def __len__(self) -> int:
        return len(self.windows)

    @override
    def get_windows(self, random_keys: IntArray, sample_indices: IntArray) -> Windows:
        return self.windows[sample_indices]

    @override
    def get_point_indices(self, sample_indices: IntArray) -> IntArray:
        return self._point_indices[sample_indices]

    @override
    def sort_by_location(self, random_key: int) -> IntArray:
        return self.sort_by_scene()

    def sort_by_scene(self) -> IntArray:
        """Return the sample indices scene by scene, and in the file's order within each scene."""
        return np.argsort(self.windows.scene_indices, kind="stable")

    def select_samples(self, sample_indices: IntArray) -> Self:
        """Return a sampler that has only these samples."""
        return type(self)(self.windows[sample_indices], self._point_indices[sample_indices])


class SubsetWindows(BoundSampler):
    """The samples of another bound sampler that have the given indices."""

    def __init__(self, bound_sampler: BoundSampler, selected_indices: IntArray) -> None:
        self._bound_sampler = bound_sampler
        self._selected_indices = selected_indices

    @override
    def __len__(self) -> int:
        return len(self._selected_indices)

    @override
    def get_windows(self, random_keys: IntArray, sample_indices: IntArray) -> Windows:
        return self._bound_sampler.get_windows(random_keys, self._selected_indices[sample_indices])

    @override
    def get_point_indices(self, sample_indices: IntArray) -> IntArray | None:
        return self._bound_sampler.get_point_indices(self._selected_indices[sample_indices])
