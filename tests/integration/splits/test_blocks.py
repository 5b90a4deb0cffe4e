"""Large scenes are divided into blocks, and no location is in two splits."""

import warnings

import numpy as np
import pytest
import shapely
from affine import Affine

import geoload
from tests.support.coordinate_scenes import (
    FRACTIONS,
    ROW_MULTIPLIER,
    assert_nonempty_and_disjoint,
    count_locations,
    write_coordinate_scene,
    write_scene_in_next_zone,
)
from tests.support.imagery import TRANSFORM, create_noise, write_layers_config, write_raster
from tests.support.split_scenes import SPLITS, write_scene, write_scenes
from tests.support.vector_files import write_features

pytestmark = pytest.mark.filterwarnings("ignore:size is .* has blocks of at most")


def test_blocks_partition_a_scene_for_any_sample_size(tmp_path, open_with_backend):
    write_coordinate_scene(tmp_path / "a.tif", (300, 330))
    tileset = open_with_backend(
        write_layers_config(tmp_path, image={"files": "a.tif"}, split=FRACTIONS | {"block": 64})
    )
    counts_by_split = [count_locations(tileset, split, size=32) for split in SPLITS]
    assert_nonempty_and_disjoint(counts_by_split)
    assert sum(counts.total() for counts in counts_by_split) == 300 * 330
    np.testing.assert_allclose([len(counts) / (300 * 330) for counts in counts_by_split], [0.5, 0.25, 0.25], atol=0.04)
    _, val_counts, _ = counts_by_split
    assert count_locations(tileset, "val", size=100, augment="d4") == val_counts
    assert count_locations(tileset, "val", size=(7, 50)) == val_counts
    for sampler in (geoload.RandomCrops(60), geoload.GridTiles(stride=20)):
        assert count_locations(tileset, "val", size=80, sampler=sampler, augment="flips").keys() <= val_counts.keys()


def test_splits_are_disjoint_across_dates_neighbors_and_zones(tmp_path):
    write_coordinate_scene(tmp_path / "a.tif", (300, 300))
    write_coordinate_scene(tmp_path / "a_later.tif", (300, 300))
    write_coordinate_scene(tmp_path / "b.tif", (300, 300), TRANSFORM @ Affine.translation(217, 33))
    write_coordinate_scene(tmp_path / "c.tif", (100, 100), TRANSFORM @ Affine.translation(-50, 200) @ Affine.scale(3))
    write_scene_in_next_zone(tmp_path / "d.tif", (300, 300), (301_000, 5_000_500), pixel_size=10)
    config = write_layers_config(tmp_path, image={"files": "*.tif"}, split=FRACTIONS | {"block": 100})
    counts_by_split = [count_locations(config, split, size=64) for split in SPLITS]
    assert_nonempty_and_disjoint(counts_by_split)
    assert sum(counts.total() for counts in counts_by_split) > 0.93 * (4 * 300 * 300 + 100 * 100)


def test_small_scene_inherits_the_blocks_of_an_overlapping_large_scene(tmp_path, open_with_backend):
    write_scenes(tmp_path, [f"s{index}" for index in range(10)], first_position=1)
    write_scene(tmp_path / "large.tif", 0, size=64)
    write_scene(tmp_path / "part.tif", 0, transform=TRANSFORM @ Affine.translation(12, 0))
    tileset = open_with_backend(write_layers_config(tmp_path, image={"files": "*.tif"}, split={"block": 16}))
    split_by_corner = {(scene, top, left): split for split, scene, top, left, *_ in tileset.splits.table.tolist()}
    assert len(split_by_corner) == 16 + 2 + 10
    assert [split_by_corner[1, 0, left] for left in (0, 4)] == [split_by_corner[0, 0, left] for left in (0, 16)]


@pytest.mark.parametrize(
    ("polygon", "min_covered_fraction"),
    [(shapely.box(300_500, 4_998_000, 302_000, 4_999_300), 1), (shapely.Point(301_500, 4_998_500).buffer(1200), 0.7)],
)
def test_area_split_contains_only_pixels_inside_its_polygon(tmp_path, polygon, min_covered_fraction):
    write_coordinate_scene(tmp_path / "a.tif", (300, 330))
    write_coordinate_scene(tmp_path / "b.tif", (300, 330))
    write_features(tmp_path / "area.gpkg", [polygon])
    settings = {"train": 0.7, "val": 0.3, "test": {"area": "area.gpkg"}, "block": 128}
    config = write_layers_config(tmp_path, image={"files": "*.tif"}, split=settings)
    counts_by_split = {split: count_locations(config, split, size=64) for split in SPLITS}
    assert_nonempty_and_disjoint(counts_by_split.values())
    for split, counts in counts_by_split.items():
        rows, columns = np.divmod(list(counts), ROW_MULTIPLIER)
        is_inside = shapely.contains_xy(polygon, *(TRANSFORM @ (columns + 0.5, rows + 0.5)))
        assert set(is_inside) == {split == "test"}
    pixel_area = 100
    assert len(counts_by_split["test"]) >= min_covered_fraction * polygon.area / pixel_area


def test_samples_that_are_mostly_padding_emit_a_warning(tmp_path):
    write_raster(tmp_path / "a.tif", create_noise((1, 128, 128)))
    config = write_layers_config(tmp_path, image={"files": "a.tif"}, split=FRACTIONS | {"block": 32})
    with pytest.warns(geoload.GeoloadWarning, match=r"blocks of at most \(32, 32\)"):
        geoload.TileDataset(config, split="train", size=64)
    with pytest.warns(geoload.GeoloadWarning, match=r"scenes have at most \(128, 128\).*resizes nothing"):
        geoload.TileDataset(config, size=256)


def test_only_samples_larger_than_the_blocks_emit_a_warning(tmp_path):
    write_raster(tmp_path / "a.tif", create_noise((1, 300, 300)))
    config = write_layers_config(tmp_path, image={"files": "a.tif"}, split={"block": 64})
    with pytest.warns(geoload.GeoloadWarning, match=r"blocks of at most \(64, 64\) px.*raise `block`"):
        geoload.TileDataset(config, split="train", size=128)
    with warnings.catch_warnings(action="error"):
        geoload.TileDataset(config, split="train", size=64)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, r"'val' is empty. Fractions divide 1 unit.*block: 64"),
        ({"split": {"train": 0.8, "val": 0.1}}, "their sum 1"),
        ({"split": {"train": "80%", "val": "20%"}}, "Write a fraction"),
        ({"split": {"val": {"aera": "x"}}}, "split.val: write each split as"),
        ({"split": {"block": 0}}, "at least 16"),
    ],
)
def test_invalid_or_empty_splits_are_rejected(tmp_path, settings, message):
    write_raster(tmp_path / "a.tif", create_noise((1, 300, 300)))
    config = write_layers_config(tmp_path, image={"files": "a.tif"}, **settings)
    with pytest.raises(geoload.GeoloadError, match=message):
        geoload.TileDataset(config, split="val")
