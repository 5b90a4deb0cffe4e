"""Splits detect overlaps of scenes that have only control points, or that use different longitude ranges."""

import numpy as np
import pytest
from affine import Affine
from rasterio import warp

import geoload
from tests.support.control_points import create_gcps, parametrize_control_point_models
from tests.support.imagery import create_noise, write_layers_config, write_raster

PIXELS = create_noise((1, 40, 40))
HALVES = {"train": 0.5, "val": 0.5}


def list_splits_by_scene(directory, split=HALVES):
    """Return the set of split indices of each scene in `directory`."""
    splits = geoload.open(write_layers_config(directory, image={"files": "*.tif"}, split=split)).splits
    scene_indices = splits.regions.scenes
    return [set(splits.split_indices[scene_indices == scene].tolist()) for scene in np.unique(scene_indices)]


def assert_pairs_share_a_split(splits):
    assert all(len(scene_splits) == 1 for scene_splits in splits)
    assert splits[0::2] == splits[1::2]
    assert set.union(*splits) == {0, 1}


@parametrize_control_point_models
@pytest.mark.parametrize("block", [1024, 16])
def test_overlapping_scenes_with_control_points_share_a_split(tmp_path, create_profile, block):
    for index in range(16):
        write_raster(tmp_path / f"{index}.tif", PIXELS, **create_profile(index // 2 * 1000 + index % 2 * 20))
    assert_pairs_share_a_split(list_splits_by_scene(tmp_path, HALVES | {"block": block}))


def test_adjacent_chips_with_control_points_are_divided(tmp_path):
    for index in range(8):
        write_raster(tmp_path / f"{index}.tif", PIXELS, **create_gcps(index * 40))
    assert set.union(*list_splits_by_scene(tmp_path)) == {0, 1}


def test_listed_splits_that_overlap_by_control_points_are_rejected(tmp_path):
    write_raster(tmp_path / "a.tif", PIXELS, **create_gcps())
    write_raster(tmp_path / "b.tif", PIXELS, **create_gcps(20))
    (tmp_path / "t.csv").write_text("scene,split\na,train\nb,val\n")
    with pytest.raises(geoload.GeoloadError, match="The splits leak"):
        geoload.TileDataset(write_layers_config(tmp_path, image={"files": "*.tif"}, scenes="t.csv"), split="train")


@pytest.mark.parametrize(("crs", "pixel_size"), [("EPSG:4326", 0.001), ("EPSG:32616", 100)])
def test_scenes_with_longitudes_beyond_180_share_a_split_with_overlapping_scenes(tmp_path, crs, pixel_size):
    for index, latitude in enumerate(np.arange(30.0, 38)):
        (x,), (y,) = warp.transform("EPSG:4326", crs, [-89.99], [latitude])
        wrapped_transform = Affine(0.001, 0, 270, 0, -0.001, latitude)
        write_raster(tmp_path / f"{index}a.tif", PIXELS, crs="EPSG:4326", transform=wrapped_transform)
        write_raster(tmp_path / f"{index}b.tif", PIXELS, crs=crs, transform=Affine(pixel_size, 0, x, 0, -pixel_size, y))
    assert_pairs_share_a_split(list_splits_by_scene(tmp_path))
