"""The public samplers. Each is a frozen description, which `bind_domain` applies to a dataset."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, override

import numpy as np

from geoload.model.points import LabeledPoints
from geoload.model.scenes import Scenes
from geoload.model.windows import validate_window_shape
from geoload.sampling.bound_samplers import BoundSampler, GridWindows
from geoload.sampling.candidates import CandidateGenerator, UniformCandidates
from geoload.sampling.domain import SamplingDomain
from geoload.sampling.random_windows import RandomWindows
from geoload.sampling.window_filter import WindowFilter
from geoload.utils.types import PathLike, Shape
from geoload.utils.validation import validate_int


@dataclass(frozen=True)
class Sampler(ABC):
    """The base class of samplers, which decide where the windows of a `TileDataset` lie.

    The arguments of a sampler are validated when a dataset is created with it.

    Attributes:
        min_valid: The fraction of a window, from 0 to 1, that must be valid on some date.
        min_labelled: The number of pixels in a window that must be labeled.
        is_random: Whether the windows depend on the seed and the epoch.
    """

    min_valid: float = field(default=0, kw_only=True)
    min_labelled: int = field(default=0, kw_only=True)
    is_random = False

    @abstractmethod
    def bind_domain(self, domain: SamplingDomain) -> BoundSampler:
        """Return the windows of this sampler in `domain`. `TileDataset` calls this once."""

    def read_points(self, scenes: Scenes) -> LabeledPoints | None:
        """Return the points that `bind_domain` requires in its domain, or None if it requires none."""
        return None

    def get_fingerprint(self) -> dict[str, Any]:
        """Return the kind and parameters of this sampler as JSON values, for a checkpoint."""
        return {"min_valid": float(self.min_valid), "min_labelled": int(self.min_labelled)}

    def _create_filter(self, domain: SamplingDomain) -> WindowFilter:
        return WindowFilter(domain, self.min_valid, self.min_labelled)


@dataclass(frozen=True)
class GridTiles(Sampler):
    """The default sampler: windows on a regular grid, scene by scene and row by row, padded at the edges.

    With a threshold, every window is tested when the dataset is created, which fills the cache.

    Args:
        stride: The distance between windows in pixels, as one number or (rows, columns). The default is their size.
        min_valid: The fraction of a window, from 0 to 1, that must be valid on some date.
        min_labelled: The number of pixels in a window that must be labeled.

    Raises:
        ArgumentError: From `TileDataset`, if an argument is invalid or no window meets the thresholds.

    Example:
        >>> dataset = geoload.TileDataset("imagery/", size=256, sampler=geoload.GridTiles(128, min_valid=0.5))
    """

    stride: int | Shape | None = None

    @override
    def get_fingerprint(self) -> dict[str, Any]:
        stride = self._validate_stride()
        return {"kind": "grid", "stride": None if stride is None else list(stride), **super().get_fingerprint()}

    @override
    def bind_domain(self, domain: SamplingDomain) -> BoundSampler:
        grid_windows = GridWindows(domain, self._validate_stride())
        return self._create_filter(domain).filter_sampler(grid_windows)

    def _validate_stride(self) -> Shape | None:
        return None if self.stride is None else validate_window_shape("stride", self.stride)


@dataclass(frozen=True)
class RandomCrops(Sampler):
    """Random windows that are uniform over the valid area, and differ in each epoch.

    A crop stays inside any scene, or block of a split, that is large enough. It is drawn again until it meets the
    thresholds.

    Args:
        length: The number of samples in an epoch.
        min_valid: The fraction of a window, from 0 to 1, that must be valid on some date.
        min_labelled: The number of pixels in a window that must be labeled.

    Raises:
        ArgumentError: From `TileDataset`, if an argument is invalid or none of 16,384 trial crops meets the thresholds.

    Example:
        >>> dataset = geoload.TileDataset("imagery/", size=224, sampler=geoload.RandomCrops(10_000))
    """

    length: int
    is_random = True

    @override
    def get_fingerprint(self) -> dict[str, Any]:
        return {"kind": "random", "length": int(self.length), **super().get_fingerprint()}

    @override
    def bind_domain(self, domain: SamplingDomain) -> BoundSampler:
        sample_count = validate_int("The length of RandomCrops", self.length)
        return RandomWindows(sample_count, UniformCandidates(domain), self._create_filter(domain))


@dataclass(frozen=True)
class BalancedCrops(Sampler):
    """Random windows that show each class equally often, and differ in each epoch.

    Each sample draws a class, and then one of its pixels in `mask`, which may lie anywhere in the crop. Without a
    mask, it draws a class and then a scene with that label. All labels are read once, when the dataset is created.
    Only labels under valid imagery count, and of a time series only those of the first date.

    Args:
        length: The number of samples in an epoch.
        classes: The classes to draw, by name or number. The default is all.
        min_valid: The fraction of a window, from 0 to 1, that must be valid on some date.
        min_labelled: The number of pixels in a window that must be labeled.

    Raises:
        ArgumentError: From `TileDataset`, if an argument is invalid, the source has no classes, a class does not
            occur, or none of 16,384 trial crops of a class meets the thresholds.

    Example:
        >>> dataset = geoload.TileDataset("floods.yaml", sampler=geoload.BalancedCrops(10_000, ["dry", "wet"]))
    """

    length: int
    classes: Sequence[str | int] | None = None
    is_random = True

    @override
    def get_fingerprint(self) -> dict[str, Any]:
        classes = [self.classes] if isinstance(self.classes, str) else self.classes
        class_names = sorted(map(str, classes or ()))
        return {"kind": "balanced", "length": int(self.length), "classes": class_names, **super().get_fingerprint()}

    @override
    def bind_domain(self, domain: SamplingDomain) -> BoundSampler:
        sample_count = validate_int("The length of BalancedCrops", self.length)
        return RandomWindows(sample_count, self._create_generator(domain), self._create_filter(domain))

    def _create_generator(self, domain: SamplingDomain) -> CandidateGenerator:
        # The other samplers do not need this module.
        from geoload.sampling.balancing import PixelClassCandidates, SceneLabelCandidates

        for mask_field in domain.reader.mask_fields.values():
            if mask_field.backend.layer.kind == "classes":
                return PixelClassCandidates(domain, mask_field.backend, self.classes)
        return SceneLabelCandidates(domain, self.classes)


@dataclass(frozen=True)
class PointCrops(Sampler):
    """One window centered on each point of a file, in each scene that holds the point. It needs the `vector` extra.

    Samples follow the file's order, and then the scenes'. They gain the key `point_index`, which is the point's row
    or feature, from 0. A column `label` supplies the samples' `label`, in place of any scene label. A line or polygon
    counts as one point on it. Points outside every scene are omitted with a warning.

    Args:
        file: A vector file, or a `.csv`, `.tsv` or `.txt` table with the columns `lon` and `lat`, or `longitude` and
            `latitude`.
        classes: The class names of the `label` column, in the order of their indices. By default, names that are all
            among the scenes' classes keep those indices, and others are sorted.
        min_valid: The fraction of a window, from 0 to 1, that must be valid on some date.
        min_labelled: The number of pixels in a window that must be labeled.

    Raises:
        ArgumentError: From `TileDataset`, if an argument is invalid or no window meets the thresholds.
        SourceError: From `TileDataset`, if the file cannot be read or none of its points lies in the data.

    Example:
        >>> dataset = geoload.TileDataset("imagery/", size=33, sampler=geoload.PointCrops("plots.csv"))
    """

    file: PathLike
    classes: Sequence[str] | None = field(default=None, kw_only=True)

    @override
    def get_fingerprint(self) -> dict[str, Any]:
        return {"kind": "points", **super().get_fingerprint()}  # A checkpoint compares the windows, not the path.

    @override
    def read_points(self, scenes: Scenes) -> LabeledPoints:
        from geoload.sampling.points import read_labeled_points  # This module needs the `vector` extra.

        return read_labeled_points(self.file, self.classes, scenes.labels)

    @override
    def bind_domain(self, domain: SamplingDomain) -> BoundSampler:
        from geoload.sampling.points import create_point_windows

        assert domain.points
        window_filter = self._create_filter(domain)
        point_windows = create_point_windows(domain.points, domain)
        if not window_filter.has_thresholds:
            return point_windows
        # Reading scene by scene decodes each tile once.
        accepted_indices = window_filter.find_accepted_indices(point_windows, point_windows.sort_by_scene())
        return point_windows.select_samples(np.sort(accepted_indices))
