"""Assignment of undivided scenes to splits, such that scenes that overlap or share a group are never in two."""

from collections.abc import Iterable
from itertools import chain

import numpy as np

from geoload.model.regions import Regions
from geoload.model.scenes import Scenes
from geoload.splits.assign import (
    EXCLUDED,
    UNASSIGNED,
    Assignment,
    assign_by_fractions,
    assign_by_lists,
    iter_area_coverages,
)
from geoload.splits.components import iter_overlap_edges, label_components
from geoload.splits.overlaps import Pairs, find_representatives, iter_overlapping_pairs
from geoload.splits.rules import SplitRules
from geoload.utils.arrays import group_indices_by_key
from geoload.utils.types import Array, IntArray


def assign_whole_scenes(scenes: Scenes, keys: list[str], rules: SplitRules) -> Assignment:
    """Assign scenes by lists, then by areas, then by fractions.

    A listed scene always keeps its split. Any other scene is excluded if it overlaps a scene of a different split, or
    shares a group with one.
    """
    split_by_scene = assign_by_lists(scenes, rules)
    is_listed = split_by_scene >= 0
    if rules.areas:
        _apply_areas(split_by_scene, scenes, rules)
    if rules.groups:
        _exclude_group_conflicts(split_by_scene, is_listed, rules)
    split_by_scene[_find_overlap_conflicts(scenes, split_by_scene, is_listed)] = EXCLUDED
    unit_count = 0
    if rules.fractions:
        unit_count = _apply_fractions(split_by_scene, scenes, keys, rules)
    regions = Regions.from_scenes(scenes)
    return Assignment(np.column_stack([split_by_scene, regions.scenes, regions.boxes]), unit_count)


def is_whole_scene(regions: Regions, scenes: Scenes) -> Array:
    """Return a boolean array that is True for each region that covers its entire scene."""
    scene_boxes = Regions.from_scenes(scenes).boxes
    return np.asarray((regions.boxes == scene_boxes[regions.scenes]).all(axis=1))


def _apply_areas(split_by_scene: IntArray, scenes: Scenes, rules: SplitRules) -> None:
    """Assign each unassigned scene that lies inside exactly one area, and exclude any other that touches an area."""
    for scene in np.flatnonzero(split_by_scene == UNASSIGNED).tolist():
        grid = scenes[scene].grid
        for split_index, coverage in iter_area_coverages(rules, grid, grid.box):
            if coverage.interior_boxes == [grid.box] and split_by_scene[scene] == UNASSIGNED:
                split_by_scene[scene] = split_index
            elif coverage.interior_boxes or coverage.boundary_boxes:
                split_by_scene[scene] = EXCLUDED


def _exclude_group_conflicts(split_by_scene: IntArray, is_listed: Array, rules: SplitRules) -> None:
    """Exclude each unlisted scene that is not in the split of its group. Lists take precedence over areas."""
    components = label_components(len(split_by_scene), [_get_group_edges(rules, rules.groups)])
    for _, members in group_indices_by_key(components):
        deciding_members = members[is_listed[members]]
        if not len(deciding_members):
            deciding_members = members
        group_split = split_by_scene[deciding_members].max()
        if group_split >= 0:
            is_conflicting = ~is_listed[members] & (split_by_scene[members] != group_split)
            split_by_scene[members[is_conflicting]] = EXCLUDED


def _find_overlap_conflicts(scenes: Scenes, split_by_scene: IntArray, is_listed: Array) -> Array:
    """Return a boolean array that is True for each unlisted scene that overlaps a scene of a different split."""
    is_conflicting = np.zeros(len(scenes), np.bool_)
    is_assigned = split_by_scene >= 0
    if is_listed.all() or not is_assigned.any():
        return is_conflicting
    georeferenced_scenes = np.flatnonzero([crs is not None for crs in scenes.crs])
    representatives = find_representatives(scenes, georeferenced_scenes, split_by_scene, is_listed)
    distinct_scenes = np.unique(representatives)
    distinct_grids = scenes.select_grids(distinct_scenes)
    distinct_splits = split_by_scene[distinct_scenes]
    for pairs in iter_overlapping_pairs(distinct_grids, lambda candidates: candidates.compare_unequal(distinct_splits)):
        firsts, seconds = pairs.map_indices(distinct_scenes)
        is_conflicting[firsts[is_assigned[seconds]]] = True
        is_conflicting[seconds[is_assigned[firsts]]] = True
    is_conflicting[georeferenced_scenes] = is_conflicting[representatives]
    return is_conflicting & ~is_listed


def _apply_fractions(split_by_scene: IntArray, scenes: Scenes, keys: list[str], rules: SplitRules) -> int:
    """Assign the unassigned scenes by fractions, stratified by single labels. Return the number of units."""
    unassigned_scenes = np.flatnonzero(split_by_scene == UNASSIGNED)
    grouped_scenes = rules.groups.keys() & unassigned_scenes.tolist()
    edges = chain(iter_overlap_edges(scenes, unassigned_scenes), [_get_group_edges(rules, grouped_scenes)])
    components = label_components(len(scenes), edges)[unassigned_scenes]
    first_scenes, unit_indices, sizes = np.unique(components, return_inverse=True, return_counts=True)
    labels = np.zeros_like(first_scenes)
    if scenes.labels and scenes.labels.kind == "single":
        labels = scenes.labels.values[first_scenes]
    unit_keys = [keys[scene] for scene in first_scenes]
    unit_names = [scenes.ids[scene] for scene in first_scenes]
    split_by_unit = assign_by_fractions(unit_keys, unit_names, sizes, labels, rules)
    split_by_scene[unassigned_scenes] = split_by_unit[unit_indices]
    return len(first_scenes)


def _get_group_edges(rules: SplitRules, grouped_scenes: Iterable[int]) -> Pairs:
    """Pair each of `grouped_scenes` with the first scene of its group, where listed scenes come first."""
    members = sorted(grouped_scenes, key=lambda scene: (scene not in rules.listed, scene))
    first_scene_by_group: dict[str, int] = {}
    first_scenes = [first_scene_by_group.setdefault(rules.groups[scene], scene) for scene in members]
    return Pairs(np.array(members, np.int64), np.array(first_scenes, np.int64))
