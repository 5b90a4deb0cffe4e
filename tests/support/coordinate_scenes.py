"""Scenes whose pixel values are their coordinates, so that the samples of two splits reveal any overlap."""

from collections import Counter

import numpy as np
from affine import Affine
from rasterio import warp

import geoload
from tests.support.imagery import TRANSFORM, write_raster

FRACTIONS = {"train": 0.5, "val": 0.25, "test": 0.25}
ROW_MULTIPLIER = 10_000  # A location id is `row * ROW_MULTIPLIER + column`.


def write_coordinate_scene(path, shape, transform=TRANSFORM, crs="EPSG:32633"):
    """Write a scene whose two bands are the row and column of each pixel's center on the grid of `TRANSFORM`."""
    rows, columns = np.indices(shape).reshape(2, -1) + 0.5
    xs, ys = warp.transform(crs, "EPSG:32633", *(transform @ (columns, rows)))
    reference_columns, reference_rows = ~TRANSFORM @ (np.array(xs), np.array(ys))
    pixels = np.floor([reference_rows, reference_columns]).reshape(2, *shape).astype("int32")
    return write_raster(path, pixels, transform=transform, crs=crs)


def write_scene_in_next_zone(path, shape, origin, pixel_size):
    """Write a coordinate scene in UTM zone 32, whose top left corner is at `origin` in zone 33."""
    origin_x, origin_y = origin
    (x,), (y,) = warp.transform("EPSG:32633", "EPSG:32632", [origin_x], [origin_y])
    write_coordinate_scene(path, shape, Affine(pixel_size, 0, x, 0, -pixel_size, y), "EPSG:32632")


def count_locations(source, split, **options):
    """Return how often the split's valid pixels show each location id. Assert that invalid pixels are 0."""
    dataset = geoload.TileDataset(source, split=split, normalize="raw", **options)
    counts = Counter()
    for batch in geoload.TileStream(dataset, batch_size=16):
        assert not batch["image"].sum(dim=1)[~batch["valid"]].any()
        rows, columns = batch["image"].long().unbind(dim=1)
        counts.update((rows * ROW_MULTIPLIER + columns)[batch["valid"]].tolist())
    return counts


def get_scene_ids(source, split):
    dataset = geoload.TileDataset(source, split=split)
    return {dataset.tileset.scenes[sample["scene"]].id for sample in dataset}


def assert_nonempty_and_disjoint(collections):
    assert all(collections)
    assert sum(map(len, collections)) == len(set().union(*collections))
