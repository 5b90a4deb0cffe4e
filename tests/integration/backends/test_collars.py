"""Black or white collars that no tag declares are rejected, and natural extremes are accepted."""

import json
import re

import numpy as np
import pytest

import geoload
from geoload.cli import info
from geoload.errors import AmbiguousSourceError
from geoload.inspection.check import check_source
from geoload.inspection.preview import write_preview
from geoload.tileset.export.store_writer import write_store
from tests.support.imagery import create_noise, write_raster
from tests.support.reference import read_masked, run_gdal
from tests.support.sample_data import get_sample_path
from tests.support.samples import read_scene
from tests.support.untagged_fill import (
    create_footprint,
    create_rgb_image,
    create_terrain,
    get_suggested_nodata,
    write_nodata_config,
)


def create_disk_mask(size, center_row, center_column, radius):
    rows, columns = np.indices((size, size))
    return np.hypot(rows - center_row, columns - center_column) < radius


@pytest.fixture
def collared_path(tmp_path):
    return write_raster(tmp_path / "a.tif", create_rgb_image(64) * create_footprint(64))


@pytest.mark.parametrize("fill_value", [0, 255])
@pytest.mark.parametrize("band_count", [1, 3])
@pytest.mark.parametrize("size", [64, 600])
def test_untagged_collar_is_rejected_until_nodata_is_declared(tmp_path, fill_value, band_count, size):
    footprint = create_footprint(size)
    pixels = np.where(footprint, create_rgb_image(size)[:band_count], np.uint8(fill_value))
    path = write_raster(tmp_path / "a.tif", pixels)
    assert get_suggested_nodata(path) == fill_value
    (message,) = check_source(path).faults
    assert f"`nodata: {fill_value}`" in message
    masked_stats = geoload.open(write_nodata_config(tmp_path, fill_value)).stats()
    np.testing.assert_allclose(masked_stats.mean, pixels[:, footprint].mean(axis=1))
    unmasked_source = write_nodata_config(tmp_path, "none")
    assert geoload.open(unmasked_source).stats().count[0] == size * size
    assert check_source(unmasked_source).faults == []


@pytest.mark.parametrize("collar_width", [256, 300])
def test_collar_that_covers_entire_tiles_is_rejected(tmp_path, collar_width):
    pixels = create_noise((2, 520, 800))
    pixels[:, :, :collar_width] = 0
    assert get_suggested_nodata(write_raster(tmp_path / "a.tif", pixels)) == 0


def test_suggested_nodata_lists_every_fill_value(tmp_path):
    for name, fill_value in (("a", 0), ("b", 255)):
        pixels = np.where(create_footprint(64), create_rgb_image(64), np.uint8(fill_value))
        write_raster(tmp_path / f"images/{name}.tif", pixels)
    assert get_suggested_nodata(tmp_path / "images") == [0, 255]


def test_suggested_nodata_masks_both_collar_and_tagged_value(tmp_path):
    exported_region = create_disk_mask(64, 30, 20, 18) | create_disk_mask(64, 34, 44, 16)
    pixels = create_noise((3, 64, 64), high=3000) * exported_region
    pixels[:, 28:32, 15:25] = 9999
    path = write_raster(tmp_path / "a.tif", pixels, nodata=9999)
    tileset = geoload.open(write_nodata_config(tmp_path, get_suggested_nodata(path)))
    expected_valid_mask = ~np.isin(pixels[0], [0, 9999])
    np.testing.assert_array_equal(read_scene(tileset)["valid"], expected_valid_mask)
    np.testing.assert_allclose(tileset.stats().mean, pixels[:, expected_valid_mask].mean(axis=1))


@pytest.mark.parametrize(("fill_value", "nodata_tag"), [(0, 0), (0, None), (255, 255)])
@pytest.mark.parametrize("quality", [50, 75, 95])
def test_suggested_nodata_masks_jpeg_collar(tmp_path, fill_value, nodata_tag, quality):
    footprint = create_footprint(304)
    pixels = np.where(footprint, create_rgb_image(304), np.uint8(fill_value))
    jpeg_options = {"compress": "jpeg", "photometric": "ycbcr", "jpeg_quality": quality, "tiled": True}
    path = write_raster(tmp_path / "a.tif", pixels, nodata=nodata_tag, **jpeg_options)
    tileset = geoload.open(write_nodata_config(tmp_path, get_suggested_nodata(path)))
    valid_mask = read_scene(tileset)["valid"]
    assert valid_mask[footprint].all()
    assert valid_mask[~footprint].mean() < 0.005
    np.testing.assert_allclose(tileset.stats().std, read_masked(path).data[:, footprint].std(axis=1), rtol=0.05)


def test_suggested_nearblack_command_masks_jpeg_collar(tmp_path):
    footprint = create_footprint(304)
    pixels = create_rgb_image(304) * footprint
    path = write_raster(tmp_path / "a.tif", pixels, nodata=0, compress="jpeg", photometric="ycbcr")
    (message,) = check_source(path).faults
    command = re.search("`(nearblack .*) NEW OLD`", message)[1]
    run_gdal(*command.split(), tmp_path / "masked.tif", path)
    valid_mask = read_scene(geoload.open(tmp_path / "masked.tif"), "zscore")["valid"]
    assert valid_mask[~footprint].mean() < 0.002
    assert valid_mask[footprint].mean() > 0.95


def create_natural_scenes(size):
    """Return, by description, the pixels of scenes whose black or white regions are data."""
    terrain = create_terrain(size, seed=3)
    image = create_rgb_image(size)
    _, columns = np.indices((size, size))
    is_left = columns < size // 3
    dark_water = create_noise(image.shape, "uint8", high=5) - 1
    water_without_blue = image * np.array([1, 1, 0], "uint8")[:, None, None]
    heights = (300 + 50 * terrain).round()
    is_corner = create_disk_mask(size, 0, 0, size / 2)
    white = np.uint8(255)
    return {
        "sea beside a cliff": np.where(is_left, 0, heights)[None].astype("int16"),
        "sea beside a float cliff": np.where(is_left, 0, heights)[None].astype("float32"),
        "sea around islands": (200 * terrain).clip(0)[None].astype("uint16"),
        "dark water": np.where(is_left, dark_water, image),
        "a narrow river": np.where(columns < 10, dark_water, image),
        "water that is black in one band": np.where(is_left, water_without_blue, image),
        "water that fades to black": (image * (terrain + 0.5).clip(0, 1)).astype("uint8"),
        "saturated snow": (image + 150 * terrain.clip(0)).clip(0, 255).astype("uint8"),
        "a cloud on the edge": np.where(create_disk_mask(size, 0, size / 2, size / 3), white, image),
        "a cloud in a corner": np.where(is_corner, white, image),
        "a cloud across a partial tile": np.where(create_disk_mask(size, size, size, size / 12), white, image),
        "a cloud of 16 bits": np.where(is_corner, np.uint16(65535), create_noise(image.shape)),
        "entirely black": np.zeros_like(image),
        "entirely white": np.full_like(image, white),
    }


@pytest.mark.parametrize("size", [64, 560])
def test_natural_extremes_are_accepted(tmp_path, size, subtests):
    for index, (description, pixels) in enumerate(create_natural_scenes(size).items()):
        with subtests.test(description):
            stats = geoload.open(write_raster(tmp_path / f"{index}.tif", pixels)).stats()
            np.testing.assert_allclose(stats.mean, pixels.mean(axis=(1, 2), dtype="float64"))


def test_dark_water_beside_tagged_collar_is_accepted(tmp_path):
    pixels = create_rgb_image(256)
    pixels[:, :, :140] = create_noise((3, 256, 140), "uint8", high=6)
    footprint = create_footprint(256)
    stats = geoload.open(write_raster(tmp_path / "a.tif", pixels * footprint, nodata=0)).stats()
    assert stats.count[0] == footprint.sum()


def test_every_collar_in_real_imagery_is_reported(copy_shipped_config):
    (message,) = check_source(copy_shipped_config("stac_planet_disaster", "nodata: 0", "")).faults
    assert len(re.findall("'[^']*2017[^']*'", message)) == 5


def test_only_format_samples_with_collar_are_rejected():
    rejected_names = []
    for path in sorted(get_sample_path("formats").glob("*/*.tif")):
        if path.name in ("cint16.tif", "cog_cmap.tif"):
            continue
        if any("counts as" in message for message in check_source(path).faults):
            rejected_names.append(path.name)
    assert rejected_names == ["rgbsmall_LERC_tiled_separate.tif", "no_crs.tif", "worldsinus.tif", "cog_gcps.tif"]


def test_collar_prevents_writing_store_and_serving(tmp_path, collared_path, serve_source):
    with pytest.raises(AmbiguousSourceError):
        write_store(geoload.open(collared_path), tmp_path / "store")
    assert not (tmp_path / "store").exists()
    with pytest.raises(AmbiguousSourceError):
        serve_source(collared_path)


def test_store_with_collar_opens_and_check_reports_it(tmp_path, collared_path):
    write_store(geoload.open(write_nodata_config(tmp_path, "none")), tmp_path / "store")
    assert geoload.open(tmp_path / "store").stats().count[0] == 64 * 64
    (message,) = check_source(tmp_path / "store").faults
    assert "black collar" in message


def test_info_and_preview_accept_source_that_training_rejects(tmp_path, collared_path, capsys):
    info.run_info([str(collared_path)], as_json=True)
    report = json.loads(capsys.readouterr().out)
    assert report["layers"]["image"]["stats"]["min"] == [0, 0, 0]
    assert "`nodata: 0`" in report["notes"][-1]
    write_preview(geoload.open(collared_path), tmp_path / "preview.png", count=1, size=None, bands=None)
    assert get_suggested_nodata(collared_path) == 0
