"""The pixels, validity and georeferencing of the samples that every backend returns."""

import pickle

import numpy as np
import pytest
import rasterio
from affine import Affine

import geoload
from tests.support.imagery import create_coordinate_pixels, create_noise, write_raster
from tests.support.reference import crop_with_padding
from tests.support.samples import assert_same_bits, read_scene


@pytest.mark.parametrize("shape", [(5, 600, 600), (7, 7, 7), (3, 300, 5)])
@pytest.mark.parametrize("interleave", ["pixel", "band"])
def test_sample_has_axis_order_of_file(tmp_path, open_backend, shape, interleave):
    pixels = create_coordinate_pixels(*shape)
    tileset = open_backend(write_raster(tmp_path / "a.tif", pixels, interleave=interleave))
    np.testing.assert_array_equal(read_scene(tileset)["image"], pixels)
    dataset = geoload.TileDataset(tileset, size=shape[1:], normalize="raw")
    np.testing.assert_array_equal(dataset[0]["image"], pixels)
    batch = next(iter(geoload.TileStream(dataset, batch_size=1)))
    np.testing.assert_array_equal(batch["image"][0], pixels)


def test_sample_has_documented_keys(imagery_directory, open_backend):
    sample = open_backend(imagery_directory).read("b", 3, -4, 20, 30)
    assert {key: (array.dtype.name, array.shape) for key, array in sample.items()} == {
        "image": ("float32", (3, 20, 30)),
        "valid": ("bool", (20, 30)),
        "scene": ("int64", ()),
        "origin": ("int64", (2,)),
        "transform": ("float64", (6,)),
    }
    assert sample["scene"] == 1
    assert sample["origin"].tolist() == [3, -4]


def test_grid_and_window_transform_match_rasterio(tmp_path, open_backend):
    sheared_transform = Affine(8.1, 3.3, 500.7, 2.9, -9.2, 70.1)
    path = write_raster(tmp_path / "a.tif", create_noise((1, 30, 40)), transform=sheared_transform)
    tileset = open_backend(path)
    grid = tileset.scenes[0].grid
    with rasterio.open(path) as raster:
        assert (grid.crs, grid.transform, (grid.height, grid.width)) == (raster.crs, raster.transform, raster.shape)
        expected = raster.window_transform(((7, 12), (11, 16)))
    np.testing.assert_allclose(tileset.read("a", 7, 11, 5, 5)["transform"], expected[:6], rtol=1e-14)


def test_stored_zeros_are_valid_and_padding_is_invalid(tmp_path, open_backend):
    tileset = open_backend(write_raster(tmp_path / "a.tif", np.zeros((2, 10, 12), "uint8")))
    sample = tileset.read("a", -2, 5, 16, 16, "raw")
    np.testing.assert_array_equal(sample["valid"], crop_with_padding(np.ones((10, 12), bool), -2, 5, 16, 16))
    assert not sample["image"].any()


def test_uint16_values_above_int16_range_are_preserved(tmp_path, open_backend):
    pixels = np.array([[[32767, 32768, 65535]]], "uint16")
    tileset = open_backend(write_raster(tmp_path / "a.tif", pixels))
    assert read_scene(tileset)["image"].tolist() == pixels.tolist()


def test_bands_are_selected_by_name_and_none_gives_zeros(imagery_directory, open_backend):
    tileset = open_backend(imagery_directory)
    all_bands = read_scene(tileset, "zscore")
    selected_bands = read_scene(tileset, "zscore", bands=["b8a", None, "B2", "B02"])
    np.testing.assert_array_equal(selected_bands["image"][[0, 2, 3]], all_bands["image"][[2, 0, 0]])
    assert not selected_bands["image"][1].any()
    assert all_bands["valid"][0, 0]
    assert not read_scene(tileset, bands=["B02", None])["valid"][0, 0]


def test_series_labels_and_splits_equal_those_of_files(labeled_series_config, open_backend, tmp_path):
    actual = geoload.TileDataset(open_backend(labeled_series_config), split="val", size=200)
    expected = geoload.TileDataset(
        geoload.open(labeled_series_config, cache=tmp_path / "reference"), split="val", size=200
    )
    assert len(actual) == len(expected) > 0
    for index in range(len(expected)):
        assert_same_bits(actual[index], expected[index])


def test_unpickled_tileset_returns_same_sample(imagery_directory, open_backend):
    tileset = open_backend(imagery_directory)
    expected = read_scene(tileset, "zscore")
    assert_same_bits(read_scene(pickle.loads(pickle.dumps(tileset)), "zscore"), expected)


def test_invalid_argument_error_states_correction(imagery_directory, open_backend):
    tileset = open_backend(imagery_directory)
    valid_arguments = {"scene_id": "a", "row": 0, "col": 0, "height": 8, "width": 8}
    ones = dict.fromkeys(["B02", "B03", "B8A"], 1.0)
    for invalid_arguments, message in [
        ({"scene_id": "c"}, "no scene with id 'c'.*a, b"),
        ({"row": 0.5}, "row is 0.5"),
        ({"height": 0}, "height or width is 0"),
        ({"bands": ["B8"]}, "no band 'B8'.*Did you mean 'B8A'"),
        ({"bands": "B02"}, "Pass a list"),
        ({"bands": []}, "at least one name"),
        ({"normalize": "zscores"}, "Did you mean 'zscore'"),
        ({"normalize": None}, "normalize is None"),
        ({"normalize": {"mean": [1, 2, 3], "std": [1, 1, 1]}}, "each band by name"),
        ({"normalize": {"mean": {"B02": 1}, "std": ones}}, "no number for band 'B03'"),
        ({"normalize": {"mean": ones, "std": ones | {"B03": 0}}}, "std above 0"),
        ({"normalize": {"means": ones, "std": ones}}, "Did you mean 'mean'"),
        ({"normalize": "missing.json"}, "missing.json: cannot be read"),
    ]:
        with pytest.raises(geoload.GeoloadError, match=message):
            tileset.read(**valid_arguments | invalid_arguments)
    with pytest.raises(geoload.GeoloadError, match="no layer 'radar'"):
        tileset.stats("radar")
