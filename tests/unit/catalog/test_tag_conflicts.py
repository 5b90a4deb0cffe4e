"""Tags that only some of a layer's files have, and nodata tags that would mask a class."""

import numpy as np
import pytest

import geoload
from tests.support.catalogs import assert_ambiguous, create_row_pixels, open_layers, read_flattened_scenes
from tests.support.imagery import write_layers_config, write_raster
from tests.support.samples import read_scene


def write_labeled_scenes(directory, label_rows, dtype="uint8", **mask_settings):
    """Write a scene for each row of labels, whose file has a nodata tag of 0. Return the path of the config."""
    for index, labels in enumerate(label_rows):
        write_raster(directory / f"images/{index}.tif", create_row_pixels([1] * len(labels)))
        write_raster(directory / f"labels/{index}.tif", create_row_pixels(labels, dtype=dtype), nodata=0)
    mask = {"files": "labels/{scene}.tif", **mask_settings}
    return write_layers_config(directory, image={"files": "images/{scene}.tif"}, mask=mask)


@pytest.mark.parametrize(
    ("tags", "key", "value", "expected"),
    [
        ({"scales": [0.5]}, "scale", 0.5, [4, 2]),
        ({"offsets": [-1]}, "offset", -1, [7, 3]),
        ({"nodata": 8}, "nodata", 8, [0, 4]),
        ({"nodata": 8}, "nodata", "none", [8, 4]),
    ],
)
def test_tag_that_one_scene_lacks_is_ambiguous_until_configured(tmp_path, tags, key, value, expected):
    write_raster(tmp_path / "a.tif", create_row_pixels([8, 4]), **tags)
    write_raster(tmp_path / "b.tif", create_row_pixels([8, 4]))
    assert_ambiguous(tmp_path, key, rf"b\.tif: .*a\.tif .*`{key}: ")
    tileset = open_layers(tmp_path, image={"files": "*.tif", key: value})
    assert read_flattened_scenes(tileset) == [expected, expected]


def test_configured_scale_does_not_resolve_a_missing_offset(tmp_path):
    write_raster(tmp_path / "a.tif", create_row_pixels([8]), scales=[0.5], offsets=[-1])
    write_raster(tmp_path / "b.tif", create_row_pixels([8]))
    config_path = write_layers_config(tmp_path, image={"files": "*.tif", "scale": 0.5})
    assert_ambiguous(config_path, "offset", "declares no offset")


def test_scenes_may_declare_different_scales_and_offsets(tmp_path):
    write_raster(tmp_path / "a.tif", create_row_pixels([10]), scales=[0.5], offsets=[-1])
    write_raster(tmp_path / "b.tif", create_row_pixels([16]), scales=[0.25])
    assert read_flattened_scenes(geoload.open(tmp_path)) == [[4], [4]]


@pytest.mark.parametrize(("dtype", "tag"), [("uint16", 9), ("float32", np.nan), ("float32", -3.4028235e38)])
def test_nodata_tag_that_would_mask_no_pixel_is_not_required(tmp_path, dtype, tag):
    write_raster(tmp_path / "a.tif", create_row_pixels([tag, 4], dtype=dtype), nodata=tag)
    write_raster(tmp_path / "b.tif", create_row_pixels([8, 4], dtype=dtype))
    assert read_flattened_scenes(geoload.open(tmp_path)) == [[0, 4], [8, 4]]


def test_tag_of_an_excluded_band_is_not_required(tmp_path):
    pixels = create_row_pixels([8], [8])
    write_raster(tmp_path / "a.tif", pixels, scales=[1, 0.5])
    write_raster(tmp_path / "b.tif", pixels)
    tileset = open_layers(tmp_path, image={"files": "*.tif", "exclude": "2"})
    assert read_flattened_scenes(tileset) == [[8], [8]]


@pytest.mark.parametrize("dtype", ["uint8", "int64"])
@pytest.mark.parametrize("settings", [{}, {"ignore": [255]}, {"classes": {1: "building"}}])
def test_labels_that_a_nodata_tag_reduces_to_one_class_are_ambiguous(tmp_path, dtype, settings):
    assert_ambiguous(write_labeled_scenes(tmp_path, [[0, 1]], dtype, **settings), "nodata", "at most one class")


@pytest.mark.parametrize(
    ("label_rows", "settings", "expected"),
    [
        ([[0, 1]], {"nodata": "none"}, [0, 1]),
        ([[0, 1]], {"nodata": 0}, [-100, 1]),
        ([[0, 1]], {"ignore": [0]}, [-100, 1]),
        ([[0, 1]], {"classes": ["land", "water"]}, [0, 1]),
        ([[0, 1], [2, 0]], {}, [-100, 1]),
        ([[1, 1]], {}, [1, 1]),
    ],
)
def test_labels_with_a_nodata_tag_of_zero_load_if_unambiguous(tmp_path, label_rows, settings, expected):
    tileset = geoload.open(write_labeled_scenes(tmp_path, label_rows, **settings))
    assert read_scene(tileset)["mask"].tolist() == [expected]
