"""The shuffle of a remote store that exceeds the local cache."""

import numpy as np
import pytest

from geoload.sampling.order import InterleavedShardShuffle


@pytest.mark.parametrize(
    ("sample_count", "block_length", "cycle_length"), [(1, 1, 1), (100, 7, 4), (64, 64, 8), (1001, 1, 16), (9, 5, 8)]
)
def test_interleaved_shard_shuffle_is_a_permutation(sample_count, block_length, cycle_length):
    shuffle = InterleavedShardShuffle(sample_count, block_length, cycle_length)
    actual = shuffle.get_indices(2**62 + 5, np.arange(sample_count))
    assert sorted(actual) == list(range(sample_count))
