"""The statistics and the normalized values that every backend returns."""

import json

import numpy as np
import pytest

import geoload
from tests.support.imagery import TRANSFORM, create_noise, write_raster
from tests.support.samples import assert_same_bits, read_scene

NORMALIZATION_MODES = ["zscore", "minmax", "percentile", "none", "raw"]
NODATA = -9999


def test_version_stats_and_samples_equal_those_of_files(imagery_directory, open_backend, tmp_path, subtests):
    actual = open_backend(imagery_directory)
    expected = geoload.open(imagery_directory, cache=tmp_path / "reference")
    assert actual.version == expected.version
    assert_same_bits(vars(actual.stats()), vars(expected.stats()))
    for mode in NORMALIZATION_MODES:
        with subtests.test(mode):
            assert_same_bits(actual.read("a", -3, 190, 310, 77, mode), expected.read("a", -3, 190, 310, 77, mode))


def write_scaled_scenes(directory):
    """Write two scenes with different scales. Return raw and physical (scene, band, y, x) values, NaN for nodata."""
    raw_scenes = []
    physical_scenes = []
    for index, (scales, offsets) in enumerate([([1e-4, -2], [0, 5]), ([2e-4, 3], [-0.1, 0])]):
        pixels = create_noise((2, 280, 300), "int16", seed=index)
        pixels[index, :90] = NODATA
        write_raster(directory / f"{index}.tif", pixels, nodata=NODATA, scales=scales, offsets=offsets)
        raw_values = np.where(pixels == NODATA, np.nan, pixels)
        raw_scenes.append(raw_values)
        physical_scenes.append(raw_values * np.reshape(scales, (2, 1, 1)) + np.reshape(offsets, (2, 1, 1)))
    return np.stack(raw_scenes), np.stack(physical_scenes)


def test_normalization_uses_valid_pixels_in_physical_units(tmp_path, open_backend, subtests):
    raw_values, physical_values = write_scaled_scenes(tmp_path)
    per_band = {"axis": (0, 2, 3), "keepdims": True}
    minimum = np.nanmin(physical_values, **per_band)
    maximum = np.nanmax(physical_values, **per_band)
    low_percentile, high_percentile = np.nanpercentile(physical_values, [2, 98], **per_band)
    expected_by_mode = {
        "zscore": (physical_values - np.nanmean(physical_values, **per_band)) / np.nanstd(physical_values, **per_band),
        "minmax": (physical_values - minimum) / (maximum - minimum),
        "percentile": (physical_values - low_percentile) / (high_percentile - low_percentile),
        "none": physical_values,
        "raw": raw_values,
    }
    tileset = open_backend(tmp_path)
    for mode in NORMALIZATION_MODES:
        with subtests.test(mode):
            for scene_index, expected in enumerate(expected_by_mode[mode]):
                actual = read_scene(tileset, mode, scene_index)["image"]
                np.testing.assert_allclose(actual, np.nan_to_num(expected), rtol=1e-6, atol=2e-6)


def test_saved_normalization_supplies_bands_and_parameters(imagery_directory, tmp_path, open_backend):
    training_dataset = geoload.TileDataset(imagery_directory, bands=["B8A", "B02"])
    assert training_dataset.normalization["pixel_size"] == [TRANSFORM.a, -TRANSFORM.e]
    saved_path = tmp_path / "normalization.json"
    saved_path.write_text(json.dumps(training_dataset.normalization))
    first_scene = open_backend(imagery_directory / "a.tif")
    for normalization in (training_dataset.normalization, saved_path):
        assert_same_bits(geoload.TileDataset(first_scene, normalize=normalization)[1], training_dataset[1])


def test_provided_parameters_require_units_for_scaled_layer(tmp_path, open_backend):
    tileset = open_backend(write_raster(tmp_path / "a.tif", np.full((1, 2, 2), 3000, "uint16"), scales=[1e-4]))
    with pytest.raises(geoload.GeoloadError, match="needs `units`"):
        read_scene(tileset, {"mean": {"1": 1000}, "std": {"1": 500}})
    for mean, std, units in [(1000, 500, "raw"), (0.1, 0.05, "physical")]:
        sample = read_scene(tileset, {"mean": {1: mean}, "std": {1: std}, "units": units})
        np.testing.assert_allclose(sample["image"], 4, rtol=1e-6)
