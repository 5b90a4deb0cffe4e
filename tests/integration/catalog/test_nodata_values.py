"""Nodata values from the config, the files' tags and the presets."""

import pytest

from tests.support.catalogs import create_row_pixels, open_layers
from tests.support.imagery import write_layers_config, write_raster
from tests.support.samples import read_scene


@pytest.mark.parametrize(
    ("nodata", "expected"),
    [
        (0, [[0, 0, 7, 8], [0, 0, 7, 8]]),
        ([0, 7], [[0, 0, 0, 8], [0, 0, 0, 8]]),
        ("none", [[9999, 0, 7, 8], [9999, 0, 7, 8]]),
        (["none", 7], [[9999, 0, 0, 8], [9999, 0, 0, 8]]),
        ({"a": [7, 8], "b": "none"}, [[0, 0, 0, 0], [9999, 0, 7, 8]]),
    ],
)
@pytest.mark.parametrize("dtype", ["uint16", "int64", "float32"])
def test_configured_nodata_adds_to_the_tag_unless_none_clears_it(tmp_path, dtype, nodata, expected):
    values = [9999, 0, 7, 8]
    write_raster(tmp_path / "a.tif", create_row_pixels(values, values, dtype=dtype), nodata=9999)
    tileset = open_layers(tmp_path, image={"files": "a.tif", "bands": ["a", "b"], "nodata": nodata})
    assert read_scene(tileset)["image"][:, 0].tolist() == expected


def test_tag_and_configured_value_are_both_masked(tmp_path, open_with_backend):
    write_raster(tmp_path / "a.tif", create_row_pixels([9999, 0, 10, 20]), nodata=9999)
    tileset = open_with_backend(write_layers_config(tmp_path, image={"files": "a.tif", "nodata": 0}))
    assert read_scene(tileset)["valid"].tolist() == [[False, False, True, True]]
    assert tileset.stats().mean.tolist() == [15]


@pytest.mark.parametrize("preset", ["sentinel-2-l1c", "sentinel-2-l2a"])
@pytest.mark.parametrize("tag", [None, 0])
def test_saturated_sentinel_2_values_are_masked(tmp_path, preset, tag):
    write_raster(tmp_path / "a.tif", create_row_pixels([0, 65535, 20000, 500]), nodata=tag)
    layer = {"files": "a.tif", "bands": "B02", "preset": preset, "offset": 0, "quality": "none"}
    tileset = open_layers(tmp_path, image=layer)
    assert read_scene(tileset)["valid"].tolist() == [[False, False, True, True]]
    unmasked_tileset = open_layers(tmp_path, image=layer | {"nodata": "none"})
    assert read_scene(unmasked_tileset)["valid"].all()


def test_class_takes_precedence_over_the_tag_of_64_bit_labels(tmp_path):
    write_raster(tmp_path / "a.tif", create_row_pixels([1, 2], dtype="uint8"))
    write_raster(tmp_path / "labels.tif", create_row_pixels([0, 1], dtype="int64"), nodata=0)
    mask = {"files": "labels.tif", "classes": ["land", "water"]}
    tileset = open_layers(tmp_path, image={"files": "a.tif"}, mask=mask)
    assert read_scene(tileset)["mask"].tolist() == [[0, 1]]
