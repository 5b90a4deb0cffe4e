"""The readers of the small keys of a sample, whose values are computed from the request without reading pixels."""

from abc import ABC, abstractmethod
from typing import override

import numpy as np

from geoload.batching.augmentation import apply_d4_to_transforms
from geoload.batching.dates import DateSelection
from geoload.batching.field_reader import BatchArrays, BatchRequest
from geoload.batching.fields import FieldSpec, FieldSpecs
from geoload.model.scenes import IGNORE_INDEX, SceneLabels, Scenes
from geoload.utils.types import Array, Shape


class MetadataReader(ABC):
    """A `FieldReader` whose plan is the values themselves. A subclass defines `key`, `spec` and `plan_read`."""

    key: str
    spec: FieldSpec

    def get_specs(self, size: Shape) -> FieldSpecs:
        return {self.key: self.spec}

    @abstractmethod
    def plan_read(self, request: BatchRequest) -> Array:
        """Return the values of all samples of `request`, with the shape (sample, *spec.shape)."""

    def read_into(self, plan: Array, rows: slice, batch: BatchArrays) -> None:
        batch[self.key][:] = plan[rows]


class SceneIndexReader(MetadataReader):
    """Reads the index of a sample's scene."""

    key = "scene"
    spec = FieldSpec((), np.int64, ())

    @override
    def plan_read(self, request: BatchRequest) -> Array:
        return request.windows.scene_indices


class OriginReader(MetadataReader):
    """Reads the row and column of a sample's window in its scene, before augmentation."""

    key = "origin"
    spec = FieldSpec((2,), np.int64, ("yx",))

    @override
    def plan_read(self, request: BatchRequest) -> Array:
        return request.windows.origins


class TransformReader(MetadataReader):
    """Reads the affine from a sample's augmented pixels to the ground, in rasterio's order."""

    key = "transform"
    spec = FieldSpec((6,), np.float64, ("coefficient",))

    def __init__(self, scenes: Scenes) -> None:
        self._scenes = scenes

    @override
    def plan_read(self, request: BatchRequest) -> Array:
        if request.warps:
            source_transforms = self._scenes.compute_window_transforms(request.warps.source_windows)
            return (source_transforms.reshape(-1, 2, 3) @ request.warps.compute_matrices()).reshape(-1, 6)
        transforms = self._scenes.compute_window_transforms(request.windows)
        if request.d4_codes is None:
            return transforms
        return apply_d4_to_transforms(transforms, request.d4_codes, request.windows.size)


class TimeReader(MetadataReader):
    """Reads the POSIX seconds of each date of a time series, with NaN for padding."""

    def __init__(self, key: str, dates: DateSelection) -> None:
        self.key = key
        self.spec = FieldSpec((dates.step_count,), np.float64, ("time",))
        self._dates = dates

    @override
    def plan_read(self, request: BatchRequest) -> Array:
        return self._dates.get_times(request.windows.scene_indices)


class SceneLabelReader(MetadataReader):
    """Reads the label of a sample's scene: a class index, a multi-hot vector or a regression value."""

    key = "label"

    def __init__(self, labels: SceneLabels) -> None:
        self._values = labels.values
        match labels.kind:
            case "single":
                self.spec = FieldSpec((), np.int64, (), filler_value=IGNORE_INDEX)
            case "multi":
                self.spec = FieldSpec(labels.values.shape[1:], np.float32, ("class",), filler_value=0)
            case "regression":
                self.spec = FieldSpec((), np.float32, (), filler_value=np.nan)

    @override
    def plan_read(self, request: BatchRequest) -> Array:
        return self._values[request.windows.scene_indices]


class PointLabelReader(SceneLabelReader):
    """Reads the label of the point that a sample is centered on. Its labels have one row for each point."""

    @override
    def plan_read(self, request: BatchRequest) -> Array:
        assert request.point_indices is not None
        return self._values[request.point_indices]


class PointIndexReader(MetadataReader):
    """Reads the row, in its file, of the point that a sample is centered on."""

    key = "point_index"
    spec = FieldSpec((), np.int64, ())

    @override
    def plan_read(self, request: BatchRequest) -> Array:
        assert request.point_indices is not None
        return request.point_indices
