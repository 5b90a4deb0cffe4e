"""A spatial index that finds the regions under some boxes."""

import numpy as np

from geoload.model.boxes import BOTTOM_RIGHT, TOP_LEFT, intersect_box_tables
from geoload.model.regions import Regions
from geoload.utils.arrays import expand_counts
from geoload.utils.types import IntArray


class RegionIndex:
    """Lists the regions in each cell of a regular grid. A query of at most `max_query_side` touches four cells."""

    def __init__(self, regions: Regions, max_query_side: int) -> None:
        # With cells of the regions' mean area, there are about as many entries as regions.
        cell_side = max(max_query_side, int(np.sqrt(regions.areas.mean())))
        self._cell_size = (cell_side, cell_side)
        self._boxes = regions.boxes
        self._grid_shape = regions.ends.max(axis=0) // cell_side + 1
        parts, region_indices = regions.partition_into_cells(self._cell_size)
        cell_keys = self._get_cell_keys(parts)
        order = np.argsort(cell_keys, kind="stable")
        self._cell_keys = cell_keys[order]
        self._region_indices = region_indices[order]

    def intersect_boxes(self, scene_indices: IntArray, boxes: IntArray) -> IntArray:
        """Return the intersections (query, box, 4) of each of `boxes` with the regions of its scene.

        Each query is padded with empty boxes, and has at least one box.
        """
        grid_box = np.concatenate([[0, 0], self._grid_shape * self._cell_size])
        queries = Regions(scene_indices, intersect_box_tables(boxes, grid_box))
        query_parts, query_indices = queries.partition_into_cells(self._cell_size)
        cell_keys = self._get_cell_keys(query_parts)
        first_entries = np.searchsorted(self._cell_keys, cell_keys, side="left")
        entry_counts = np.searchsorted(self._cell_keys, cell_keys, side="right") - first_entries
        part_indices, entry_offsets = expand_counts(entry_counts)
        region_indices = self._region_indices[first_entries[part_indices] + entry_offsets]

        # A region may be in several cells of one query.
        pairs = np.unique(query_indices[part_indices] * len(self._boxes) + region_indices)
        query_indices, region_indices = np.divmod(pairs, len(self._boxes))
        overlaps = intersect_box_tables(boxes[query_indices], self._boxes[region_indices])
        has_area = (overlaps[:, BOTTOM_RIGHT] > overlaps[:, TOP_LEFT]).all(axis=1)
        box_counts = np.bincount(query_indices[has_area], minlength=len(boxes))
        result = np.zeros((len(boxes), int(box_counts.max(initial=1)), 4), np.int64)
        result[expand_counts(box_counts)] = overlaps[has_area]
        return result

    def _get_cell_keys(self, parts: Regions) -> IntArray:
        """Return a number that identifies the scene and the cell of each of `parts`."""
        cell_rows, cell_columns = (parts.origins // self._cell_size).T
        row_count, column_count = self._grid_shape
        keys: IntArray = (parts.scenes * row_count + cell_rows) * column_count + cell_columns
        return keys
