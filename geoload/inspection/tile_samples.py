"""Deterministic samples of tiles, so that reports and previews need not read all of them."""

import numpy as np

from geoload.kernels.random_bits import permute_indices
from geoload.utils.types import IntArray


def sample_indices(total_count: int, max_count: int) -> IntArray:
    """Return up to `max_count` distinct pseudorandom indices below `total_count`, in ascending order."""
    return np.sort(permute_indices(0, total_count, np.arange(min(total_count, max_count))))
