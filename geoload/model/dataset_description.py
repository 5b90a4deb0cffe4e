"""The JSON description of a dataset, in a store's attributes, over HTTP and in `geoload info --json`.

The names of the fields are stored, and those of the classes are OpenAPI schema names, so neither may change.
"""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, Field

from geoload.model.control_points import ControlPoints
from geoload.model.layer_description import LayerDescription
from geoload.model.scenes import SceneLabels, Scenes
from geoload.model.splits import SplitConflict, Splits
from geoload.model.types import LabelKind
from geoload.utils.types import FloatArray, IntArray

_DTYPE_BY_LABEL_KIND = {"single": np.int64, "multi": np.bool_, "regression": np.float32}


class LabelDescription(BaseModel, defer_build=True):
    """The kind and the class names of the scene labels."""

    kind: LabelKind
    classes: list[str] | None

    def to_labels(self, values: ArrayLike) -> SceneLabels:
        """Return the scene labels that have these `values`, one row for each scene."""
        dtype = _DTYPE_BY_LABEL_KIND[self.kind]
        return SceneLabels(kind=self.kind, classes=self.classes, values=np.array(values, dtype))


class SplitsJson(BaseModel, defer_build=True):
    """The splits and their regions. `remedy` says how to fix a split that is empty."""

    names: list[str]
    regions: list[tuple[int, int, int, int, int, int]]  # split, scene, top, left, bottom, right
    remedy: str

    @classmethod
    def from_splits(cls, splits: Splits) -> Self:
        return cls.model_construct(**splits.to_json())

    def to_splits(self) -> Splits:
        return Splits.from_json(dict(self))


class SplitDescription(BaseModel, defer_build=True):
    """The properties of the splits other than their regions. The defaults describe a store of format 1."""

    format: int = 1  # the version of the algorithm that applies fractions
    key_prefixes: dict[str, str] = {}  # maps a prefix of a scene id to its replacement in the hashed text
    conflict: SplitConflict | None = None
    training_directory: str | None = None  # the name of the training directory beside validation or test data
    moved_splits: list[str] = []  # the splits that had other regions in checkpoints of format 1


class Description(BaseModel, defer_build=True):
    """A dataset's metadata, without the tables that have one row for each scene."""

    name: str
    version: str
    scene_count: int
    default_size: tuple[int, int]
    layers: dict[str, LayerDescription]
    label: LabelDescription | None
    footprints: list[tuple[int, int, int, int]] | None  # of a mosaic: top, left, bottom, right
    declares_splits: bool
    notes: list[str]
    control_points: dict[int, ControlPoints] = {}  # by scene index, for scenes with only GCPs or RPCs
    format_1_versions: list[str] = []  # the versions that checkpoints of format 1 recorded for this data
    split_details: SplitDescription = Field(default_factory=SplitDescription)

    def to_scenes(
        self, ids: list[str], crs: list[str | None], shapes: IntArray, transforms: FloatArray, labels: ArrayLike
    ) -> Scenes:
        """Combine this description with the columns that have one row for each scene."""
        return Scenes(
            ids=ids,
            crs=crs,
            shapes=shapes,
            transforms=transforms,
            labels=self.label.to_labels(labels) if self.label else None,
            footprints=np.array(self.footprints) if self.footprints else None,
            control_points=self.control_points,
        )
