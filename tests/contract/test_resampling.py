"""Every backend gives the same bits for zoomed and rotated windows, although their tiles differ."""

import numpy as np

import geoload
from tests.support.random_sources import write_random_source
from tests.support.samples import assert_same_bits
from tests.support.streams import read_single_batch


def test_resampled_views_are_equal_through_all_backends(tmp_path, open_all_backends):
    source = write_random_source(tmp_path, np.random.default_rng(0), "uint16", (300, 530), 3, 2, split_block=128)
    augment = geoload.RandomAffine(scale=(0.3, 2), degrees=180, flips=True)
    options = {"size": (40, 70), "split": "train", "steps": 3, "views": 2, "sampler": geoload.RandomCrops(12)}
    expected = read_single_batch(geoload.TileDataset(source.config, augment=augment, **options))
    assert 0 < expected["valid"].float().mean() < 2 / 3  # The third date is padding.
    for tileset in open_all_backends(source.config, compression="lz4").values():
        assert_same_bits(read_single_batch(geoload.TileDataset(tileset, augment=augment, **options)), expected)
