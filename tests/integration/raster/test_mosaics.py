"""With `mosaic`, all scenes are composed onto one grid."""

import numpy as np
import pytest
from affine import Affine

import geoload
from geoload.tileset.export.store_writer import write_store
from tests.support.imagery import TRANSFORM, create_noise, write_layers_config, write_raster
from tests.support.raster_profiles import UTM_ZONE_32_PROFILE
from tests.support.reference import read_masked, run_gdal
from tests.support.samples import assert_matches_masked, read_scene


@pytest.fixture
def sparse_mosaic_config(tmp_path):
    """Two overlapping scenes and a distant one, each with nodata in its bottom right corner."""
    origins = {"s10": (100, 50), "s9": (0, 0), "s11": (5000, 4000)}
    for seed, (name, origin) in enumerate(origins.items()):
        pixels = create_noise((2, 190, 180), seed=seed)
        pixels[:, 120:, 90:] = 0
        transform = TRANSFORM @ Affine.translation(*origin)
        write_raster(tmp_path / "in" / f"{name}.tif", pixels, nodata=0, transform=transform)
    return write_layers_config(tmp_path, image={"files": "in"}, mosaic=True)


def test_first_valid_scene_gives_each_pixel(tmp_path, sparse_mosaic_config, open_with_backend):
    reversed_paths = [tmp_path / "in" / f"{name}.tif" for name in ("s11", "s10", "s9")]  # gdalwarp uses the last.
    run_gdal("gdalwarp", *reversed_paths, tmp_path / "expected.tif")
    expected = read_masked(tmp_path / "expected.tif")
    tileset = open_with_backend(sparse_mosaic_config)
    assert len(tileset.scenes) == 1
    assert tileset.scenes[0].grid.transform == TRANSFORM
    assert_matches_masked(read_scene(tileset)["image"], expected)
    np.testing.assert_allclose(tileset.stats().mean, expected.mean(axis=(1, 2)))

    origins = [tuple(sample["origin"].tolist()) for sample in geoload.TileDataset(tileset)]
    assert origins == [(0, 0), (0, 256), (3840, 4864), (3840, 5120), (4096, 4864), (4096, 5120)]
    crop_dataset = geoload.TileDataset(tileset, size=200, sampler=geoload.RandomCrops(60))
    (batch,) = geoload.TileStream(crop_dataset, batch_size=60)
    assert batch["valid"].flatten(1).any(dim=1).all()
    distant_crop_count = (batch["origin"][:, 0] > 3000).sum()
    assert 10 < distant_crop_count < 35


def test_store_of_a_mosaic_has_no_empty_tile(tmp_path, sparse_mosaic_config):
    tile_count = write_store(geoload.open(sparse_mosaic_config), tmp_path / "store")
    assert tile_count == 6


def test_clouds_are_filled_from_a_scene_with_another_crs_and_offset(tmp_path):
    for name, value, center_flag, profile in (("a", 500, 9, {}), ("b", 1700, 4, UTM_ZONE_32_PROFILE)):
        pixels = np.stack([np.full((200, 200), value), np.full((200, 200), 4)]).astype("uint16")
        pixels[1, 80:100, 80:100] = center_flag
        write_raster(tmp_path / f"{name}.tif", pixels, **profile)
    (tmp_path / "scenes.csv").write_text("scene,offset\na,0\nb,-0.1\n")
    layer = {
        "files": "*.tif",
        "bands": ["B4", "Q"],
        "scale": 1e-4,
        "offset": "{offset}",
        "quality": {"band": "Q", "drop": 9},
    }
    tileset = geoload.open(write_layers_config(tmp_path, image=layer, mosaic=True, scenes="scenes.csv"))
    scene = tileset.scenes[0]
    column, row = map(round, ~scene.grid.transform @ (TRANSFORM.c, TRANSFORM.f))
    expected = np.full((1, 200, 200), 0.05)
    expected[:, 80:100, 80:100] = 0.07
    assert_matches_masked(tileset.read(scene.id, row, column, 200, 200, "none")["image"], expected)


def test_labels_come_from_the_scene_that_gives_the_imagery(tmp_path):
    for name, left, image_row, label in (("a", 0, [1, 1, 1, 0], 0), ("b", 2, [2, 2, 2, 2], 1)):
        transform = TRANSFORM @ Affine.translation(left, 0)
        write_raster(tmp_path / f"{name}.tif", np.array([[image_row]], "uint8"), nodata=0, transform=transform)
        write_raster(tmp_path / f"m/{name}.tif", np.full((1, 1, 4), label, "uint8"), transform=transform)
    config_path = write_layers_config(tmp_path, image={"files": "*.tif"}, mask={"files": "m/{scene}.tif"}, mosaic=True)
    sample = read_scene(geoload.open(config_path))
    assert sample["image"].ravel().tolist() == [1, 1, 1, 2, 2, 2]
    assert sample["mask"].ravel().tolist() == [0, 0, 0, 1, 1, 1]
