"""Vectorized grouping and expansion of indices."""

import numpy as np

from geoload.utils.types import Array, IntArray


def expand_counts(counts: IntArray) -> tuple[IntArray, IntArray]:
    """Return the group index and the index within the group of each item, for groups of `counts` items.

    For example, `[2, 0, 1]` gives `[0, 0, 2]` and `[0, 1, 0]`.
    """
    group_indices = np.repeat(np.arange(len(counts)), counts)
    group_starts = counts.cumsum() - counts
    return group_indices, np.arange(len(group_indices)) - group_starts[group_indices]


def group_indices_by_key(keys: Array) -> list[tuple[int, IntArray]]:
    """Return each distinct key in ascending order, with the ascending indices at which it occurs."""
    order = np.argsort(keys, kind="stable")
    distinct_keys, group_starts = np.unique(keys[order], return_index=True)
    return list(zip(distinct_keys.tolist(), np.split(order, group_starts[1:]), strict=False))
