"""Regions: rectangles of scenes that differ in size, such as those that belong to a split."""

from dataclasses import dataclass

import numpy as np

from geoload.model.boxes import BOTTOM_RIGHT, TOP_LEFT, get_box_shapes
from geoload.model.scenes import Scenes
from geoload.utils.arrays import expand_counts
from geoload.utils.types import Array, IntArray, Shape


@dataclass(frozen=True, eq=False)
class Regions:
    """Rectangles of scenes, stored as columns."""

    scenes: IntArray  # (region,): scene indices in ascending order
    boxes: IntArray  # a box table in scene pixels

    @classmethod
    def from_scenes(cls, scenes: Scenes) -> "Regions":
        """Create one region for each scene, which covers all of it."""
        boxes = np.hstack([np.zeros_like(scenes.shapes), scenes.shapes])
        return cls(np.arange(len(scenes)), boxes)

    @classmethod
    def from_occupied_cells(cls, scenes: Scenes, size: Shape) -> "Regions":
        """Partition the scenes into cells of `size`.

        A mosaic has only the cells that overlap its footprints, each shrunk to the bounding box of that overlap.
        """
        if scenes.footprints is None:
            cells, _ = cls.from_scenes(scenes).partition_into_cells(size)
            return cells
        footprints = cls(np.zeros(len(scenes.footprints), np.int64), scenes.footprints)
        overlaps, _ = footprints.partition_into_cells(size)
        cell_positions, cell_indices = np.unique(overlaps.origins // size, axis=0, return_inverse=True)
        cell_count = len(cell_positions)
        origins = np.full((cell_count, 2), np.iinfo(np.int64).max)
        ends = np.zeros((cell_count, 2), np.int64)
        np.minimum.at(origins, cell_indices.ravel(), overlaps.origins)
        np.maximum.at(ends, cell_indices.ravel(), overlaps.ends)
        return cls(np.zeros(cell_count, np.int64), np.hstack([origins, ends]))

    def __len__(self) -> int:
        return len(self.scenes)

    def __getitem__(self, selection: Array) -> "Regions":
        return Regions(self.scenes[selection], self.boxes[selection])

    @property
    def origins(self) -> IntArray:
        """The top and left of each region, with shape (region, 2)."""
        return self.boxes[:, TOP_LEFT]

    @property
    def ends(self) -> IntArray:
        """The exclusive bottom and right of each region, with shape (region, 2)."""
        return self.boxes[:, BOTTOM_RIGHT]

    @property
    def shapes(self) -> IntArray:
        """The height and width of each region, with shape (region, 2)."""
        return get_box_shapes(self.boxes)

    @property
    def areas(self) -> IntArray:
        """The number of pixels in each region."""
        areas: IntArray = self.shapes.prod(axis=1)
        return areas

    def partition_into_cells(self, size: Shape) -> tuple["Regions", IntArray]:
        """Divide the regions along a regular grid of cells of `size` that starts at each scene's pixel (0, 0).

        Return the parts, and the index of the region that each belongs to.
        """
        first_cells = self.origins // size
        cell_counts = (self.ends - 1) // size - first_cells + 1  # (region, 2): rows and columns
        region_indices, cell_indices = expand_counts(cell_counts.prod(axis=1))
        _, column_counts = cell_counts.T
        cell_offsets = np.stack(np.divmod(cell_indices, column_counts[region_indices]), axis=1)
        cell_origins = (first_cells[region_indices] + cell_offsets) * size
        parents = self[region_indices]
        origins = np.maximum(cell_origins, parents.origins)
        ends = np.minimum(cell_origins + size, parents.ends)
        return Regions(parents.scenes, np.hstack([origins, ends])), region_indices
