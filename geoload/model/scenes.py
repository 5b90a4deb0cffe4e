"""Scenes: the images of a dataset, each with an id, a grid and optionally a label."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import overload

import numpy as np
from affine import Affine

from geoload.errors import ArgumentError
from geoload.model.boxes import BOTTOM, LEFT, RIGHT, TOP
from geoload.model.control_points import ControlPoints
from geoload.model.grid import Grid
from geoload.model.types import LabelKind
from geoload.model.windows import Windows
from geoload.utils.formatting import format_count, format_suggestion
from geoload.utils.types import Array, FloatArray, IntArray, Shape

IGNORE_INDEX = -100  # the class of unlabeled data, and the default `ignore_index` of PyTorch's losses
_MAX_CHIP_SIDE = 512
_DEFAULT_WINDOW_SIZE = (256, 256)
_PIXEL_SIZE_TOLERANCE = 0.01

# The columns of `Scenes.transforms`. Each slice selects a coefficient for x and the same one for y.
_PER_COLUMN = slice(0, None, 3)
_PER_ROW = slice(1, None, 3)
_TRANSLATION = slice(2, None, 3)


@dataclass(frozen=True, kw_only=True)
class Scene:
    """One image of a dataset.

    Attributes:
        id: The name by which `TileSet.read` selects the scene.
        grid: The size and georeferencing that all its layers share.
    """

    id: str
    grid: Grid


@dataclass(frozen=True, kw_only=True, eq=False)
class SceneLabels:
    """One label for each scene."""

    kind: LabelKind
    classes: list[str] | None
    values: Array  # single: int64 (scene,); multi: bool (scene, class); regression: float32 (scene,)

    def format_label(self, scene_index: int) -> str:
        """Return a scene's class names or value, for display."""
        label = self.values[scene_index]
        if self.kind == "regression":
            return f"{label:g}"
        if self.kind == "multi":
            class_indices = np.flatnonzero(label).tolist()
        elif label == IGNORE_INDEX:
            class_indices = []
        else:
            class_indices = [label]
        names = [self.classes[index] if self.classes else str(index) for index in class_indices]
        return "; ".join(names) or "no label"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Scenes(Sequence[Scene]):
    """A sequence of scenes, stored as columns so that a batch indexes them without a Python loop."""

    ids: list[str]
    crs: list[str | None]
    shapes: IntArray  # (scene, 2): height, width
    transforms: FloatArray  # (scene, 6): a, b, c, d, e, f in rasterio's order
    labels: SceneLabels | None = None
    footprints: IntArray | None = None  # If this is one mosaic, a box table of the images in it.
    control_points: dict[int, ControlPoints] = field(default_factory=dict)  # by scene index, for scenes that have any

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"<{format_count(len(self), 'scene')}: {self.ids[0]!r} to {self.ids[-1]!r}>"

    @overload
    def __getitem__(self, index: int) -> Scene: ...
    @overload
    def __getitem__(self, index: slice) -> list[Scene]: ...
    def __getitem__(self, index: int | slice) -> Scene | list[Scene]:
        if isinstance(index, slice):
            return [self[scene_index] for scene_index in range(len(self))[index]]
        index = int(index)  # A batch's `scene` is a tensor.
        height, width = self.shapes[index].tolist()
        transform = Affine(*self.transforms[index].tolist())
        control_points = self.control_points.get(index % len(self))
        grid = Grid(crs=self.crs[index], transform=transform, height=height, width=width, control_points=control_points)
        return Scene(id=self.ids[index], grid=grid)

    def select_grids(self, indices: IntArray) -> "Scenes":
        """Return the ids and grids of the scenes at `indices`, without labels."""
        index_list = indices.tolist()
        return Scenes(
            ids=[self.ids[index] for index in index_list],
            crs=[self.crs[index] for index in index_list],
            shapes=self.shapes[indices],
            transforms=self.transforms[indices],
            control_points={
                new_index: self.control_points[old_index]
                for new_index, old_index in enumerate(index_list)
                if old_index in self.control_points
            },
        )

    def get_index(self, scene_id: str) -> int:
        """Return the index of a scene. Raise `ArgumentError` if no scene has `scene_id`."""
        if not isinstance(scene_id, str) or scene_id not in self._index_by_id:
            raise ArgumentError(f"There is no scene with id {scene_id!r}. {format_suggestion(scene_id, self.ids)}")
        return self._index_by_id[scene_id]

    @cached_property
    def chip_size(self) -> Shape | None:
        """The height and width of the scenes if all have the same, of at most 512 px, and otherwise None."""
        height, width = self.shapes[0].tolist()
        if max(height, width) <= _MAX_CHIP_SIDE and (self.shapes == self.shapes[0]).all():
            return height, width
        return None

    @property
    def default_size(self) -> Shape:
        """The size of a sample if the user gives none."""
        return self.chip_size or _DEFAULT_WINDOW_SIZE

    def compute_corners(self, scene_indices: IntArray, boxes: Array) -> FloatArray:
        """Return the corners (box, corner, xy) of a box table in each scene's CRS, clockwise from the top left."""
        rows = boxes[:, [TOP, TOP, BOTTOM, BOTTOM]]
        columns = boxes[:, [LEFT, RIGHT, RIGHT, LEFT]]
        a, b, c, d, e, f = self.transforms[scene_indices].T[..., None]
        return np.stack([a * columns + b * rows + c, d * columns + e * rows + f], axis=-1)

    def compute_window_transforms(self, windows: Windows) -> FloatArray:
        """Return the affine transform (window, 6) from each window's pixels to its scene's CRS."""
        transforms: FloatArray = self.transforms.take(windows.scene_indices, axis=0)
        column_shifts = transforms[:, _PER_COLUMN] * windows.columns[:, None]
        row_shifts = transforms[:, _PER_ROW] * windows.rows[:, None]
        transforms[:, _TRANSLATION] += column_shifts + row_shifts
        return transforms

    def get_window_grid(self, window: Windows) -> Grid:
        """Return the grid of the first window."""
        transform = Affine(*self.compute_window_transforms(window)[0].tolist())
        height, width = window.size
        return Grid(crs=self.crs[window.scene_indices[0]], transform=transform, height=height, width=width)

    def compute_pixel_sizes(self) -> FloatArray:
        """Return the width and height (scene, 2) of each scene's pixels, in the units of its CRS."""
        a, b, _, d, e, _ = self.transforms.T
        return np.stack([np.hypot(a, d), np.hypot(b, e)], axis=1)

    @cached_property
    def pixel_size(self) -> tuple[float, float] | None:
        """The width and height of a pixel in CRS units, if all scenes are georeferenced and agree within 1%."""
        sizes = self.compute_pixel_sizes()
        if None in self.crs or not np.allclose(sizes, sizes[0], rtol=_PIXEL_SIZE_TOLERANCE, atol=0):
            return None
        width, height = sizes[0].tolist()
        return width, height

    @cached_property
    def _index_by_id(self) -> dict[str, int]:
        return {scene_id: index for index, scene_id in enumerate(self.ids)}


def factorize_crs(crs: Sequence[str | None]) -> tuple[list[str | None], IntArray]:
    """Return the distinct values of `crs` in order of first occurrence, and the index of each item among them."""
    index_by_crs = {name: index for index, name in enumerate(dict.fromkeys(crs))}
    return list(index_by_crs), np.array([index_by_crs[name] for name in crs], np.int64)
