"""Means and standard deviations from a paper or a model card, in the units that `units` states."""

import numpy as np
import pytest

import geoload
from tests.support.imagery import create_noise, write_layers_config, write_raster
from tests.support.samples import read_scene

BANDS = ["B02", "B03", "B04"]
HARMONIZED = create_noise((3, 8, 8), high=3000)  # reflectance x 10000
PUBLISHED = {"mean": dict.fromkeys(BANDS, 1400), "std": dict.fromkeys(BANDS, 1050)}
EXPECTED = (HARMONIZED - 1400.0) / 1050
REFLECTANCE_UNITS = {"scale": 0.0001, "offset": 0}


def write_sentinel_2(directory, offsets):
    for index, offset in enumerate(offsets):
        tags = {"descriptions": BANDS, "scales": [0.0001] * 3, "offsets": [-offset / 10_000] * 3}
        write_raster(directory / f"{index}.tif", HARMONIZED + offset, **tags)
    return directory


@pytest.mark.parametrize("offsets", [[1000], [0, 1000]])
def test_units_convert_parameters_to_physical_units(tmp_path, open_with_backend, offsets):
    tileset = open_with_backend(write_sentinel_2(tmp_path, offsets))
    with pytest.raises(geoload.ArgumentError, match=r'"units": \{"scale": 0.0001, "offset": 0\}'):
        geoload.TileDataset(tileset, normalize=PUBLISHED | {"units": "raw"})
    with pytest.raises(geoload.ArgumentError, match=r'flat.*"units": \{"scale": 0.0001, "offset": 0\}'):
        geoload.TileDataset(tileset, normalize=PUBLISHED | {"units": "physical"})
    saved = geoload.TileDataset(tileset, normalize=PUBLISHED | {"units": REFLECTANCE_UNITS}).normalization
    saved_raw = geoload.TileDataset(tileset, normalize="raw").normalization
    for scene_index, offset in enumerate(offsets):
        np.testing.assert_allclose(read_scene(tileset, saved, scene_index)["image"], EXPECTED, atol=1e-5)
        np.testing.assert_array_equal(read_scene(tileset, saved_raw, scene_index)["image"], HARMONIZED + offset)


def test_raw_parameters_that_were_saved_without_an_offset_are_rejected_with_one(tmp_path):
    dataset = geoload.TileDataset(write_sentinel_2(tmp_path / "old", [0]), normalize=PUBLISHED | {"units": "raw"})
    np.testing.assert_allclose(dataset[0]["image"], EXPECTED, atol=1e-5)
    tileset = geoload.open(write_sentinel_2(tmp_path / "new", [1000]))
    with pytest.raises(geoload.ArgumentError, match=r'"units": \{"scale": 0.0001, "offset": 0.0\}'):
        read_scene(tileset, dataset.normalization)
    actual = read_scene(tileset, dataset.normalization | {"units": REFLECTANCE_UNITS})["image"]
    np.testing.assert_allclose(actual, EXPECTED, atol=1e-5)


def test_a_released_normalization_in_raw_units_keeps_its_result(tmp_path):
    saved = PUBLISHED | {"bands": BANDS, "units": "raw", "source_numbers": "scaled", "pixel_size": [10.0, 10.0]}
    tileset = geoload.open(write_sentinel_2(tmp_path, [0, 1000]))
    for normalize in (saved, geoload.TileDataset(tileset, normalize=saved).normalization):
        np.testing.assert_allclose(read_scene(tileset, normalize, 1)["image"], EXPECTED + 1000 / 1050, atol=1e-5)


def test_landsat_accepts_only_raw_means_in_its_encoding(tmp_path):
    pixels = HARMONIZED + 8000
    tileset = geoload.open(
        write_raster(tmp_path / "a.tif", pixels, descriptions=BANDS, scales=[2.75e-5] * 3, offsets=[-0.2] * 3)
    )
    collection_2 = PUBLISHED | {"mean": dict.fromkeys(BANDS, 9500), "units": "raw"}
    np.testing.assert_allclose(read_scene(tileset, collection_2)["image"], (pixels - 9500.0) / 1050, atol=1e-5)
    with pytest.raises(geoload.ArgumentError, match="may or may not include"):
        read_scene(tileset, PUBLISHED | {"units": "raw"})


def test_units_can_differ_by_band(tmp_path):
    write_sentinel_2(tmp_path, [1000])
    tileset = geoload.open(
        write_layers_config(tmp_path, image={"files": "0.tif", "derive": {"NDGI": "(B03 - B04) / (B03 + B04)"}})
    )
    parameters = {"mean": PUBLISHED["mean"] | {"NDGI": 0.1}, "std": PUBLISHED["std"] | {"NDGI": 0.4}}
    with pytest.raises(geoload.ArgumentError, match="in NDGI, z-scores"):
        read_scene(tileset, parameters | {"units": REFLECTANCE_UNITS})
    units = {"scale": dict.fromkeys(BANDS, 0.0001) | {"NDGI": 1}, "offset": 0}
    _, green, red = HARMONIZED.astype(float)
    expected = [*EXPECTED, ((green - red) / (green + red) - 0.1) / 0.4]
    np.testing.assert_allclose(read_scene(tileset, parameters | {"units": units})["image"], expected, atol=1e-4)


@pytest.mark.parametrize("units", [{"scale": 0.0001}, {"scale": 0, "offset": 0}, {"scale": "1e-4", "offset": 0}, 1e-4])
def test_malformed_units_are_rejected(tmp_path, units):
    with pytest.raises(geoload.ArgumentError, match="units"):
        read_scene(geoload.open(write_sentinel_2(tmp_path, [0])), PUBLISHED | {"units": units})
