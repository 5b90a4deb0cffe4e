"""Detection of leaks: listed scenes of different splits that overlap on one date, or that share a group."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from geoload.model.scenes import Scenes
from geoload.raster.grid_geometry import are_disjoint
from geoload.splits.assign import assign_by_lists
from geoload.splits.locations import locate_scenes
from geoload.splits.overlaps import Pairs, iter_overlapping_pairs, select_distinct_grids
from geoload.splits.rules import SplitRules
from geoload.utils.formatting import format_list
from geoload.utils.types import Array, IntArray

_MAX_REPORTED_PAIRS = 5

type _ScenePair = tuple[int, int]
type _DateLoader = Callable[[], Mapping[int, set[str]]]  # It returns the known dates by scene index.


def find_leak(scenes: Scenes, rules: SplitRules, get_dates: _DateLoader) -> str | None:
    """Return a message that describes a leak, or None. `get_dates` is called only if two splits overlap."""
    split_by_scene = assign_by_lists(scenes, rules)
    pairs = _take_distinct_pairs(_iter_same_date_overlaps(locate_scenes(scenes), split_by_scene, get_dates))
    cause = "overlap, on the same or an unknown date"
    if not pairs:
        pairs = _take_distinct_pairs(_iter_shared_groups(rules))
        cause = "are of one group"
    if not pairs:
        return None
    pair_texts = [" and ".join(f"{scenes.ids[scene]!r} ({rules.listed[scene]})" for scene in pair) for pair in pairs]
    suffix = ", and perhaps more" if len(pairs) == _MAX_REPORTED_PAIRS else ""
    return (
        f"The splits leak: these scenes {cause}: {format_list(pair_texts)}{suffix}. Move each pair into one split, or "
        "set `split: {allow_overlap: true}` in a config to keep published splits as they are."
    )


def _take_distinct_pairs(pairs: Iterator[_ScenePair]) -> list[_ScenePair]:
    """Return the first `_MAX_REPORTED_PAIRS` distinct pairs, sorted."""
    distinct_pairs: set[_ScenePair] = set()
    for pair in pairs:
        distinct_pairs.add((min(pair), max(pair)))
        if len(distinct_pairs) == _MAX_REPORTED_PAIRS:
            break
    return sorted(distinct_pairs)


def _iter_shared_groups(rules: SplitRules) -> Iterator[_ScenePair]:
    """Yield each listed scene whose split differs from that of its group's first scene, after that first scene."""
    first_scene_by_group: dict[str, int] = {}
    for scene in sorted(rules.groups.keys() & rules.listed.keys()):
        first_scene = first_scene_by_group.setdefault(rules.groups[scene], scene)
        if rules.listed[first_scene] != rules.listed[scene]:
            yield first_scene, scene


def _iter_same_date_overlaps(scenes: Scenes, split_by_scene: IntArray, get_dates: _DateLoader) -> Iterator[_ScenePair]:
    """Yield overlapping scenes of different splits that share a date, or of which one has no known date."""
    listed_scenes = np.flatnonzero(split_by_scene >= 0)
    is_exempt = np.zeros(len(scenes), np.bool_)
    if next(_iter_overlaps(scenes, listed_scenes, split_by_scene, is_exempt), None) is None:
        return
    dates_by_scene = get_dates()
    scenes_by_date: dict[str, list[int]] = {}
    for scene in sorted(dates_by_scene):
        for date in dates_by_scene[scene]:
            scenes_by_date.setdefault(date, []).append(scene)
    for members in scenes_by_date.values():
        yield from _iter_overlaps(scenes, np.array(members), split_by_scene, is_exempt)
    if len(dates_by_scene) < len(listed_scenes):
        is_exempt[list(dates_by_scene)] = True
        yield from _iter_overlaps(scenes, listed_scenes, split_by_scene, is_exempt)


def _iter_overlaps(
    scenes: Scenes, members: IntArray, split_by_scene: IntArray, is_exempt: Array
) -> Iterator[_ScenePair]:
    """Yield overlapping `members` of different splits, except pairs for which `is_exempt` is True for both."""
    if len(np.unique(split_by_scene[members])) < 2:
        return
    distinct_scenes = select_distinct_grids(scenes, members, split_by_scene, is_exempt)

    def is_relevant(candidates: Pairs) -> Array:
        pairs = candidates.map_indices(distinct_scenes)
        are_both_exempt = is_exempt[pairs.firsts] & is_exempt[pairs.seconds]
        return np.asarray(pairs.compare_unequal(split_by_scene) & ~are_both_exempt)

    for pairs in iter_overlapping_pairs(scenes.select_grids(distinct_scenes), is_relevant):
        firsts, seconds = pairs.map_indices(distinct_scenes)
        for first_scene, second_scene in zip(firsts.tolist(), seconds.tolist(), strict=True):
            if not are_disjoint(scenes[first_scene].grid, scenes[second_scene].grid):
                yield first_scene, second_scene
