"""Computation of splits from rules. Small scenes are assigned whole, and large scenes in blocks."""

from dataclasses import replace

import numpy as np

from geoload.model.scenes import Scenes
from geoload.model.splits import SPLIT_TABLE_SCENE, SPLIT_TABLE_SPLIT, Splits
from geoload.splits.blocks import assign_blocks
from geoload.splits.components import label_overlap_components
from geoload.splits.keys import compute_keys
from geoload.splits.locations import find_imprecise_overlaps, locate_scenes
from geoload.splits.rules import MIN_BLOCK_SIZE, SplitRules
from geoload.splits.whole_scenes import assign_whole_scenes
from geoload.utils.formatting import format_count
from geoload.utils.types import Array, IntArray


def compute_splits(scenes: Scenes, rules: SplitRules) -> Splits:
    """Return the regions that `rules` assign to each split, ordered by scene."""
    keys = compute_keys(scenes.ids, rules.key_prefixes)
    if rules.format == 1:
        uses_blocks = _find_block_scenes(scenes, rules)
    else:
        scenes = locate_scenes(scenes)
        uses_blocks = _find_block_scenes(scenes, rules) & ~find_imprecise_overlaps(scenes)
    tables = []
    unit_descriptions = []
    for members, assign_members, unit_kind in (
        (np.flatnonzero(~uses_blocks), assign_whole_scenes, "scene or set of overlapping or grouped scenes"),
        (np.flatnonzero(uses_blocks), assign_blocks, f"block of {rules.block:,} px"),
    ):
        if len(members):
            table, unit_count = assign_members(*_select_members(scenes, keys, rules, members))
            table[:, SPLIT_TABLE_SCENE] = members[table[:, SPLIT_TABLE_SCENE]]
            tables.append(table)
            unit_descriptions.append(f"{format_count(unit_count, 'unit')}, each a {unit_kind}")
    table = np.concatenate(tables)
    table = table[np.argsort(table[:, SPLIT_TABLE_SCENE], kind="stable")]
    is_assigned = table[:, SPLIT_TABLE_SPLIT] >= 0
    return Splits(rules.names, table[is_assigned], _format_empty_split_hint(scenes, rules, unit_descriptions))


def has_mixed_sizes(scenes: Scenes, rules: SplitRules) -> bool:
    """Return whether some scenes fit in a block and others could be divided into blocks."""
    is_divisible = _find_divisible_scenes(scenes, rules)
    return bool(is_divisible.any() and not is_divisible.all())


def _allows_blocks(scenes: Scenes, rules: SplitRules) -> bool:
    """Return whether scenes may be divided. A label or a group applies to an entire scene."""
    return not scenes.labels and not rules.groups


def _find_divisible_scenes(scenes: Scenes, rules: SplitRules) -> Array:
    """Return a boolean array that is True for each scene that may be divided and is larger than a block."""
    if not _allows_blocks(scenes, rules):
        return np.zeros(len(scenes), np.bool_)
    return np.asarray(scenes.shapes.max(axis=1) > rules.block)


def _find_block_scenes(scenes: Scenes, rules: SplitRules) -> Array:
    """Return a boolean array that is True for each scene that is divisible, or that overlaps connect to one that is."""
    is_divisible = _find_divisible_scenes(scenes, rules)
    if rules.format == 1 or not has_mixed_sizes(scenes, rules):
        return np.full(len(scenes), is_divisible.any())
    components = label_overlap_components(scenes)
    return np.isin(components, components[is_divisible])


def _select_members(
    scenes: Scenes, keys: list[str], rules: SplitRules, members: IntArray
) -> tuple[Scenes, list[str], SplitRules]:
    """Return `scenes`, `keys` and `rules` restricted to `members`. A proper subset has no labels, groups or mosaic."""
    if len(members) == len(scenes):
        return scenes, keys, rules
    scene_indices = members.tolist()
    listed = {index: rules.listed[scene] for index, scene in enumerate(scene_indices) if scene in rules.listed}
    return scenes.select_grids(members), [keys[scene] for scene in scene_indices], replace(rules, listed=listed)


def _format_empty_split_hint(scenes: Scenes, rules: SplitRules, unit_descriptions: list[str]) -> str:
    """Return the advice that follows the error for a split without regions."""
    if not rules.fractions:
        return "Check the lists and areas under `split` in the config."
    block_hint = ""
    if _allows_blocks(scenes, rules):
        max_block_size = min(rules.block, int(scenes.shapes.max())) // 3
        power_of_two = (1 << max_block_size.bit_length()) // 2  # The largest that is at most `max_block_size`.
        block_hint = f"set `split: {{block: {max(MIN_BLOCK_SIZE, power_of_two)}}}` and no larger a `size`, "
    return (
        f"Fractions divide {', and '.join(unit_descriptions)}. "
        f"In a config, {block_hint}change the fractions, or list each split's scenes."
    )
