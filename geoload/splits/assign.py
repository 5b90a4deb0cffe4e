"""Assignment to splits by lists, by areas and by fractions.

A split index is a position in `SplitRules.names`. A unit is what the fractions assign as a whole: a block, or a set
of scenes that overlap or share a group.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from geoload.model.boxes import Box
from geoload.model.grid import Grid
from geoload.model.scenes import Scenes
from geoload.splits.rules import SplitRules
from geoload.utils.arrays import group_indices_by_key
from geoload.utils.hashing import hash_text
from geoload.utils.types import IntArray

if TYPE_CHECKING:
    from geoload.splits.areas import AreaCoverage

# These negative values stand in for a split index.
UNASSIGNED = -1  # The fractions may still assign it.
EXCLUDED = -2  # It is in no split.

_INVERSE_GOLDEN_RATIO = 0.618034  # Its multiples modulo 1 are evenly distributed.


class Assignment(NamedTuple):
    """A split table, whose split indices may be negative, and the number of units that the fractions divided."""

    table: IntArray
    unit_count: int


def assign_by_lists(scenes: Scenes, rules: SplitRules) -> IntArray:
    """Return the split index of each scene, which is `UNASSIGNED` if the scene is not listed."""
    split_by_scene = np.full(len(scenes), UNASSIGNED)
    split_by_scene[list(rules.listed)] = [rules.names.index(name) for name in rules.listed.values()]
    return split_by_scene


def iter_area_coverages(rules: SplitRules, grid: Grid, box: Box) -> Iterator[tuple[int, "AreaCoverage"]]:
    """Yield the index of each split that has an area, and that area's coverage of `box`."""
    for name, file in rules.areas.items():
        from geoload.splits.areas import load_split_area  # It needs the `vector` extra.

        yield rules.names.index(name), load_split_area(file).compute_coverage(grid, box)


def assign_by_fractions(
    keys: list[str], names: list[str], sizes: IntArray, labels: IntArray, rules: SplitRules
) -> IntArray:
    """Return the split index of each unit. The first four arguments have one item for each unit.

    The units of each label are ordered by a seeded hash of their keys, and partitioned where their cumulative size
    reaches each fraction. Units with equal keys are ordered by the hash of their names, which are unique.
    """
    hashes = _hash_texts(keys, rules.seed)
    tie_breakers = hashes
    if len(set(keys)) < len(keys):
        tie_breakers = _hash_texts(names, rules.seed)
    fractions = list(rules.fractions.values())
    thresholds = np.cumsum(fractions) / sum(fractions)
    fraction_by_unit = np.empty(len(names), np.int64)
    for label_index, (_, units) in enumerate(group_indices_by_key(labels)):
        ordered_units = units[np.lexsort([tie_breakers[units], hashes[units]])]
        ordered_sizes = sizes[ordered_units]
        # Each label rounds at a different offset, so that many small labels do not all round in favor of one split.
        rounding_offset = (0.5 + label_index * _INVERSE_GOLDEN_RATIO) % 1
        quantiles = (ordered_sizes.cumsum() - ordered_sizes * rounding_offset) / ordered_sizes.sum()
        fraction_by_unit[ordered_units] = np.searchsorted(thresholds, quantiles).clip(max=len(thresholds) - 1)
    split_by_fraction = np.array([rules.names.index(name) for name in rules.fractions])
    return split_by_fraction[fraction_by_unit]


def _hash_texts(texts: list[str], seed: int) -> IntArray:
    return np.array([hash_text(f"{seed} {text}") for text in texts], np.int64)
