"""The order of a shuffled epoch."""

import numpy as np

from geoload.sampling.order import ShuffledOrder


def shuffle_indices(random_key, sample_count):
    return ShuffledOrder(random_key, sample_count).get_indices(np.arange(sample_count))


def test_order_is_permutation():
    for sample_count in (1, 2, 63, 64, 65, 5000):
        assert sorted(shuffle_indices(7, sample_count)) == list(range(sample_count))


def test_all_permutations_are_equally_likely():
    orders = [shuffle_indices(random_key, 4) for random_key in range(24_000)]
    _, counts = np.unique(orders, axis=0, return_counts=True)
    np.testing.assert_allclose(counts, [1000] * 24, rtol=0.12)
