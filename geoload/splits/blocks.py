"""Assignment of large scenes to splits in blocks, such that overlapping scenes agree on the split of each location.

Where scenes overlap, the first scene's pixel grid defines the blocks. That scene is their owner, and later scenes
inherit the blocks, projected to their pixels.
"""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from geoload.errors import ConfigError
from geoload.model.boxes import BOTTOM_RIGHT, TOP_LEFT, Box
from geoload.model.grid import Grid
from geoload.model.regions import Regions
from geoload.model.scenes import Scenes
from geoload.model.splits import SPLIT_TABLE_BOX
from geoload.raster.grid_geometry import (
    PIXEL_TOLERANCE,
    find_covered_box,
    get_corner_points,
    project_box,
    transform_pixel_points,
)
from geoload.splits.assign import (
    EXCLUDED,
    UNASSIGNED,
    Assignment,
    assign_by_fractions,
    assign_by_lists,
    iter_area_coverages,
)
from geoload.splits.overlap_index import OverlapIndex
from geoload.splits.overlaps import select_distinct_grids
from geoload.splits.rules import SplitRules

MAX_BLOCK_COUNT = 1_000_000
_ROUND_TRIP_TOLERANCE_PIXELS = 0.1

type _BoxesByBlock = dict[tuple[int, int], list[Box]]  # The key is the block's top left corner.


@dataclass
class _Unit:
    """Boxes that refer to one unit share its split. The other fields serve `assign_by_fractions`."""

    split_index: int
    key: str = ""
    name: str = ""
    pixel_count: int = 0


class _Region(NamedTuple):
    scene: int
    box: Box
    unit: _Unit


class _ProjectedRegion(NamedTuple):
    """An owner's region in the pixels of another grid."""

    outer_box: Box  # It contains every pixel that touches the region.
    inner_box: Box | None  # It contains only pixels that lie completely inside the region.
    unit: _Unit


def assign_blocks(scenes: Scenes, keys: list[str], rules: SplitRules) -> Assignment:
    """Assign the blocks of `scenes` to splits. A listed scene is not divided."""
    _check_block_count(scenes, rules.block)
    return _BlockAssigner(scenes, keys, rules).assign_scenes()


class _BlockAssigner:
    """Visits the unlisted scenes in order. Each inherits from the owners that it overlaps, and owns the remainder."""

    def __init__(self, scenes: Scenes, keys: list[str], rules: SplitRules) -> None:
        self._scenes = scenes
        self._keys = keys
        self._rules = rules
        self._block_shape = (rules.block, rules.block)
        self._listed_splits = assign_by_lists(scenes, rules)
        self._blocks = Regions.from_occupied_cells(scenes, self._block_shape)
        self._owners = OverlapIndex(scenes)
        self._regions_by_owner: dict[int, list[_Region]] = {}
        self._inherited_regions: list[_Region] = []
        self._unassigned_units: list[_Unit] = []
        # The dates of one location usually share a grid.
        self._project_regions = functools.lru_cache(maxsize=256)(
            functools.partial(_project_regions, scenes, self._regions_by_owner)
        )

    def assign_scenes(self) -> Assignment:
        self._add_listed_scenes()
        for scene in np.flatnonzero(self._listed_splits < 0).tolist():
            self._add_unlisted_scene(scene)
        self._apply_fractions()
        owned_regions = [region for regions in self._regions_by_owner.values() for region in regions]
        regions = sorted(self._inherited_regions + owned_regions, key=lambda region: (region.scene, region.box))
        rows = [(unit.split_index, scene, *box) for scene, box, unit in regions]
        table = np.array(rows, np.int64).reshape(-1, SPLIT_TABLE_BOX.stop)
        return Assignment(table, len(self._unassigned_units))

    def _add_listed_scenes(self) -> None:
        listed_scenes = np.flatnonzero(self._listed_splits >= 0)
        for scene in select_distinct_grids(self._scenes, listed_scenes).tolist():
            self._owners.add_scene(scene)
        for scene in listed_scenes.tolist():
            unit = _Unit(self._listed_splits[scene])
            self._regions_by_owner[scene] = [_Region(scene, self._scenes[scene].grid.box, unit)]

    def _add_unlisted_scene(self, scene: int) -> None:
        grid = self._scenes[scene].grid
        block_size = self._rules.block
        foreign_boxes = self._inherit_regions(scene, grid)
        regions: list[_Region] = []
        start, stop = np.searchsorted(self._blocks.scenes, [scene, scene + 1])
        for block in map(Box._make, self._blocks.boxes[start:stop].tolist()):
            corner = (block.top - block.top % block_size, block.left - block.left % block_size)
            owned_boxes = _subtract_boxes([block], foreign_boxes.get(corner, []))
            area_regions, remaining_boxes = _assign_by_areas(scene, owned_boxes, grid, self._rules)
            regions += area_regions
            if remaining_boxes and self._rules.fractions:
                unit = self._add_unassigned_unit(scene, block, remaining_boxes)
                regions += [_Region(scene, box, unit) for box in remaining_boxes]
        if regions:
            self._regions_by_owner[scene] = regions
            self._owners.add_scene(scene)

    def _inherit_regions(self, scene: int, grid: Grid) -> _BoxesByBlock:
        """Record the regions that `scene` inherits, and return the boxes of it that other scenes own."""
        foreign_boxes: _BoxesByBlock = {}
        for owner in self._owners.find_overlaps(scene):
            # A list names every scene of its split, so an unlisted scene loses the overlap and inherits nothing.
            is_inheritable = self._listed_splits[owner] < 0
            for outer_box, inner_box, unit in self._project_regions(owner, grid):
                for block in outer_box.list_cells(self._block_shape):
                    foreign_boxes.setdefault(block.top_left, []).append(outer_box)
                if inner_box and is_inheritable:
                    self._inherited_regions.append(_Region(scene, inner_box, unit))
        return foreign_boxes

    def _add_unassigned_unit(self, scene: int, block: Box, boxes: list[Box]) -> _Unit:
        origin = f"{block.top} {block.left}"
        unit = _Unit(
            UNASSIGNED,
            key=f"{self._keys[scene]} {origin}",
            name=f"{self._scenes.ids[scene]} {origin}",
            pixel_count=sum(box.area for box in boxes),
        )
        self._unassigned_units.append(unit)
        return unit

    def _apply_fractions(self) -> None:
        units = self._unassigned_units
        if not units:
            return
        keys = [unit.key for unit in units]
        names = [unit.name for unit in units]
        sizes = np.array([unit.pixel_count for unit in units])
        split_indices = assign_by_fractions(keys, names, sizes, np.zeros_like(sizes), self._rules)
        for unit, split_index in zip(units, split_indices, strict=True):
            unit.split_index = split_index


def _check_block_count(scenes: Scenes, block_size: int) -> None:
    """Raise `ConfigError` if a `block_size` below the default gives more than `MAX_BLOCK_COUNT` blocks."""
    boxes = scenes.footprints
    if boxes is None:
        boxes = Regions.from_scenes(scenes).boxes
    first_blocks = boxes[:, TOP_LEFT] // block_size
    last_blocks = (boxes[:, BOTTOM_RIGHT] - 1) // block_size
    block_count = int((last_blocks - first_blocks + 1).prod(axis=1).sum())
    if block_size < SplitRules.block and block_count > MAX_BLOCK_COUNT:
        raise ConfigError(
            f"`split: {{block: {block_size}}}` gives {block_count:,} blocks, and the limit for a `block` below "
            f"{SplitRules.block} is {MAX_BLOCK_COUNT:,}. Increase `block`."
        )


def _assign_by_areas(scene: int, boxes: list[Box], grid: Grid, rules: SplitRules) -> tuple[list[_Region], list[Box]]:
    """Return the regions of `boxes` that the splits' areas cover or touch, and the boxes that remain."""
    regions: list[_Region] = []
    remaining_boxes = boxes
    all_boundary_boxes: list[Box] = []
    for box in boxes:
        for split_index, (interior_boxes, boundary_boxes) in iter_area_coverages(rules, grid, box):
            if interior_boxes and _subtract_boxes(interior_boxes, remaining_boxes):
                file = rules.areas[rules.names[split_index]]
                raise ConfigError(f"{file}: overlaps another split's area. Make the areas disjoint.", path=file)
            regions += [_Region(scene, interior_box, _Unit(split_index)) for interior_box in interior_boxes]
            regions += [_Region(scene, boundary_box, _Unit(EXCLUDED)) for boundary_box in boundary_boxes]
            remaining_boxes = _subtract_boxes(remaining_boxes, interior_boxes)
            all_boundary_boxes += boundary_boxes
    return regions, _subtract_boxes(remaining_boxes, all_boundary_boxes)


def _project_regions(
    scenes: Scenes, regions_by_owner: dict[int, list[_Region]], owner: int, grid: Grid
) -> list[_ProjectedRegion]:
    """Return the regions of the scene `owner` that overlap `grid`, in pixels of `grid`."""
    owner_grid = scenes[owner].grid
    covered_box = find_covered_box(owner_grid, grid)
    if covered_box is None:
        return []
    projected_regions = []
    for _, box, unit in regions_by_owner[owner]:
        if not box.intersect(covered_box):
            continue
        outer_box = project_box(box, owner_grid, grid)
        if outer_box:
            projected_regions.append(_ProjectedRegion(outer_box, _find_inner_box(box, owner_grid, grid), unit))
    return projected_regions


def _find_inner_box(box: Box, owner_grid: Grid, grid: Grid) -> Box | None:
    """Return a box of pixels of `grid` that lies completely inside `box` of `owner_grid`, or None if none is found."""
    xs, ys = np.sort(transform_pixel_points(get_corner_points(box), owner_grid, grid), axis=0).T
    _, left, right, _ = xs
    _, top, bottom, _ = ys
    inner_box = Box(
        math.ceil(top - PIXEL_TOLERANCE),
        math.ceil(left - PIXEL_TOLERANCE),
        math.floor(bottom + PIXEL_TOLERANCE),
        math.floor(right + PIXEL_TOLERANCE),
    ).intersect(grid.box)
    if inner_box is None:
        return None
    # Under a large rotation, the box between the two middle corners on each axis extends beyond `box`.
    corners = transform_pixel_points(get_corner_points(inner_box), grid, owner_grid)
    lower_limits = np.array([box.left, box.top]) - _ROUND_TRIP_TOLERANCE_PIXELS
    upper_limits = np.array([box.right, box.bottom]) + _ROUND_TRIP_TOLERANCE_PIXELS
    if (corners > lower_limits).all() and (corners < upper_limits).all():
        return inner_box
    return None


def _subtract_boxes(boxes: list[Box], removed_boxes: list[Box]) -> list[Box]:
    """Return boxes that cover the pixels of `boxes` outside all of `removed_boxes`."""
    for removed_box in removed_boxes:
        boxes = [part for box in boxes for part in box.subtract(removed_box)]
    return boxes
