"""Connected components of scenes that overlap or share a group. A component's label is its lowest scene index."""

from collections.abc import Iterable, Iterator

import numpy as np

from geoload.model.scenes import Scenes
from geoload.splits.overlaps import Pairs, find_representatives, iter_overlapping_pairs
from geoload.utils.types import IntArray


def label_components(scene_count: int, edges: Iterable[Pairs]) -> IntArray:
    """Return for each scene the lowest scene index that `edges` connect it to."""
    roots = np.arange(scene_count)
    for pairs in edges:
        _merge_components(roots, pairs)
    return roots


def label_overlap_components(scenes: Scenes) -> IntArray:
    """Return for each scene the lowest scene index that a chain of overlaps connects it to."""
    return label_components(len(scenes), iter_overlap_edges(scenes, np.arange(len(scenes))))


def iter_overlap_edges(scenes: Scenes, members: IntArray) -> Iterator[Pairs]:
    """Yield enough pairs to connect all `members` that overlap. Scenes that share a grid need one pair each."""
    has_crs = np.array([scenes.crs[scene] is not None for scene in members], np.bool_)
    georeferenced_scenes = members[has_crs]
    representatives = find_representatives(scenes, georeferenced_scenes)
    yield Pairs(georeferenced_scenes, representatives)
    distinct_scenes = np.unique(representatives)
    roots = np.arange(len(distinct_scenes))  # A pair that is already connected need not be projected.
    distinct_grids = scenes.select_grids(distinct_scenes)
    for pairs in iter_overlapping_pairs(distinct_grids, lambda candidates: candidates.compare_unequal(roots)):
        _merge_components(roots, pairs)
        yield pairs.map_indices(distinct_scenes)


def _merge_components(roots: IntArray, pairs: Pairs) -> None:
    """Update `roots`, the component label of each item, so that both items of each pair have the same label."""
    while True:
        pairs = pairs.select_pairs(pairs.compare_unequal(roots))
        if not len(pairs.firsts):
            return
        first_roots, second_roots = pairs.map_indices(roots)
        np.minimum.at(roots, np.maximum(first_roots, second_roots), np.minimum(first_roots, second_roots))
        _compress_paths(roots)


def _compress_paths(parents: IntArray) -> None:
    """Replace the parent of each item by the root of its tree."""
    grandparents = parents[parents]
    while (grandparents != parents).any():
        parents[:] = grandparents
        grandparents = parents[parents]
