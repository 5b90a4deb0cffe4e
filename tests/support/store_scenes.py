"""Four small scenes whose stores can be told apart by their pixels."""

import numpy as np

import geoload
from tests.support.imagery import create_noise, write_raster
from tests.support.samples import read_scene

SCENE_IDS = "abcd"


def create_pixels(seed):
    """Return (scene, band, y, x), in which a tenth of the values are the nodata value 1."""
    return create_noise((len(SCENE_IDS), 2, 32, 32), seed=seed, high=11)


def write_scenes(directory, seed=0, scene_ids=SCENE_IDS, **profile):
    for scene_id, pixels in zip(scene_ids, create_pixels(seed), strict=False):
        write_raster(directory / f"{scene_id}.tif", pixels, nodata=1, **profile)
    return directory


def assert_pixels_equal(store, seed):
    """Assert that the pixels and the tile summaries of `store` are those of `create_pixels(seed)`."""
    tileset = geoload.open(store)
    scene_indices = np.arange(len(SCENE_IDS))
    actual = [read_scene(tileset, scene=scene)["image"] for scene in scene_indices.tolist()]
    expected = create_pixels(seed)
    np.testing.assert_array_equal(actual, np.where(expected == 1, 0, expected))
    summaries = tileset.get_backend().source.shard_reader.read_summaries(scene_indices)
    valid_counts = summaries[..., 0]
    np.testing.assert_allclose(valid_counts, (expected != 1).sum(axis=(2, 3)))
