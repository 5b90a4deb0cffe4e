"""The join of quality files to dates, and the reports of quality files that are absent or unreadable."""

import pytest
from affine import Affine

import geoload
from examples.range_server import run_range_server
from tests.support.catalogs import assert_ambiguous, create_row_pixels, open_layers, read_flattened_scenes
from tests.support.imagery import TRANSFORM, write_layers_config, write_raster
from tests.support.samples import read_scene

SENTINEL_2_LAYER = {"preset": "sentinel-2-l2a", "bands": "B02", "offset": 0}


def assert_quality_must_be_disabled(directory, layer, message):
    """Assert that `layer` is ambiguous, and that it opens with all pixels valid after `quality: none` is added."""
    assert_ambiguous(write_layers_config(directory, image=layer), "quality", message)
    tileset = open_layers(directory, image=layer | {"quality": "none"})
    assert read_scene(tileset)["valid"].all()


def test_each_quality_file_masks_only_its_date(tmp_path, open_with_backend):
    for day in (1, 2, 3):
        write_raster(tmp_path / f"a_2020-01-0{day}.tif", create_row_pixels([day] * 4))
    coarse_profile = {"transform": TRANSFORM @ Affine.scale(2), "nodata": 0}
    write_raster(tmp_path / "q/a_2020-01-01.tif", create_row_pixels([0, 4], dtype="uint8"), **coarse_profile)
    write_raster(tmp_path / "q/a_2020-01-02.tif", create_row_pixels([1, 7], dtype="uint8"), **coarse_profile)
    write_raster(tmp_path / "m/a.tif", create_row_pixels([1] * 4, dtype="uint8"))
    quality = {"files": "q/{scene}_{time}.tif", "bits": [2], "drop": [1]}
    layers = {"image": {"files": "{scene}_{time}.tif", "quality": quality}, "mask": {"files": "m/{scene}.tif"}}
    with pytest.raises(geoload.SourceError, match="no file for its quality mask on 2020-01-03"):
        open_layers(tmp_path, **layers)
    quality["optional"] = True
    tileset = open_with_backend(write_layers_config(tmp_path, **layers))
    sample = read_scene(tileset)
    assert sample["image"][:, 0, 0].tolist() == [[1, 1, 0, 0], [0] * 4, [3] * 4]
    assert sample["mask"].tolist() == [[1] * 4]
    assert tileset.stats().count.tolist() == [6]
    assert read_scene(tileset, steps=1)["mask"].tolist() == [[1, 1, -100, -100]]


def test_quality_file_without_a_time_of_day_masks_that_day(tmp_path):
    write_raster(tmp_path / "a_20200101T101010.tif", create_row_pixels([5, 5]))
    write_raster(tmp_path / "quality/a_20200101.tif", create_row_pixels([1, 0]))
    quality = {"files": "quality/{scene}_{time}.tif", "drop": 1, "optional": True}
    tileset = open_layers(tmp_path, image={"files": "{scene}_{time}.tif", "quality": quality})
    assert read_flattened_scenes(tileset) == [[0, 5]]


def test_optional_quality_file_that_matches_no_date_causes_a_warning(tmp_path):
    write_raster(tmp_path / "a_20200101T101010.tif", create_row_pixels([1]))
    write_raster(tmp_path / "q/a_20200102.tif", create_row_pixels([1]))
    quality = {"files": "q/{scene}_{time}.tif", "drop": 1, "optional": True}
    with pytest.warns(geoload.GeoloadWarning, match="mask nothing"):
        open_layers(tmp_path, image={"files": "{scene}_{time}.tif", "quality": quality})


def test_preset_without_its_quality_band_is_ambiguous(tmp_path):
    write_raster(tmp_path / "B02.tif", create_row_pixels([500]))
    assert_quality_must_be_disabled(tmp_path, {"files": "{band}.tif", **SENTINEL_2_LAYER}, "SCL.*`quality: none`")


@pytest.mark.parametrize("settings", [{}, {"quality": {"band": "SCL", "drop": [9], "optional": True}}])
def test_quality_file_with_status_403_is_not_treated_as_absent(tmp_path, settings):
    write_raster(tmp_path / "B02.tif", create_row_pixels([500]))
    write_raster(tmp_path / "SCL.tif", create_row_pixels([9]))
    with run_range_server(tmp_path) as server:
        server.get_error_status = lambda handler: 403 if "SCL" in handler.path else None
        layer = {"files": f"{server.url}/{{band}}.tif", **SENTINEL_2_LAYER, **settings}
        assert_quality_must_be_disabled(tmp_path, layer, r"SCL\.tif: .* 403.*ListBucket.*`quality: none`")
