"""Band names, scaling and dates from the fields of STAC items, local and over HTTP."""

import json

import numpy as np
import pytest

import geoload
from examples.range_server import run_range_server
from tests.support.file_servers import create_stac_item
from tests.support.imagery import create_noise, write_layers_config, write_raster
from tests.support.sample_data import get_sample_path
from tests.support.samples import assert_matches_masked, assert_same_bits, read_scene

NODATA = 3
SCALE = 1e-4


def write_feature_collection(path, items):
    path.write_text(json.dumps({"type": "FeatureCollection", "features": items}))
    return path


def create_band_fields(version, band_name, offset):
    """Return the fields that describe a single-band asset in the given version of STAC."""
    if version == "1.0.0":
        raster_band = {"nodata": NODATA, "scale": SCALE, "offset": offset}
        return {"eo:bands": [{"name": band_name}], "raster:bands": [raster_band]}
    return {"bands": [{"name": band_name, "raster:offset": offset}], "nodata": NODATA, "raster:scale": SCALE}


def write_search_result(directory, version, extra_properties):
    """Write two dates of one scene with different raw values and equal reflectance. Return the layer's config.

    Of the three pixels, the first is valid, the second is nodata and the third is a cloud.
    """
    items = []
    for day, raw_value, offset in [(1, 500, 0), (2, 1500, -0.1)]:
        assets = {}
        for key, band_name, values in [("red", "B04", [raw_value, NODATA, raw_value]), ("scl", "SCL", [4, 4, 9])]:
            path = write_raster(directory / f"{day}{key}.tif", np.array([[values]], "uint16"))
            assets[key] = {"href": f"./{path.name}", **create_band_fields(version, band_name, offset)}
        properties = {"datetime": f"1970-01-0{day}T00:00:00Z", "grid:code": "T33", **extra_properties}
        items.append(create_stac_item(f"item{day}", assets, properties, version))
    write_feature_collection(directory / "search.json", items)
    return {"stac": "search.json", "assets": "rouge|red", "preset": "sentinel-2-l2a"}


def test_real_catalog_over_http_equals_local_copy(tmp_path, copy_shipped_config):
    with run_range_server(get_sample_path("real/stac_planet_disaster")) as server:
        layer = {"stac": f"{server.url}/collection.json", "assets": "visual|mosaic", "bands": [*"RGB"], "nodata": 0}
        remote_tileset = geoload.open(write_layers_config(tmp_path, image=layer))
        local_tileset = geoload.open(copy_shipped_config("stac_planet_disaster"))
        for scene_index in range(5):
            actual = read_scene(remote_tileset, "zscore", scene_index)
            expected = read_scene(local_tileset, "zscore", scene_index)
            assert_same_bits(actual, expected)
    with pytest.raises(geoload.SourceError, match=r"raster assets analytic, udm, visual, mosaic.*`geoload init`"):
        geoload.open(get_sample_path("real/stac_planet_disaster/collection.json"))


@pytest.mark.parametrize("version", ["1.0.0", "1.1.0"])
def test_fields_provide_band_names_scaling_and_dates(tmp_path, version):
    layer = write_search_result(tmp_path, version, {}) | {"series_by": "grid:code"}
    tileset = geoload.open(write_layers_config(tmp_path, image=layer))
    sample = read_scene(tileset, "none")
    assert tileset.scenes[0].id == "T33"
    assert tileset.layers["image"].bands == ["B04"]
    assert sample["time"].tolist() == [0, 86400]
    assert_matches_masked(sample["image"].reshape(2, 3), [[0.05, 0, 0]] * 2)


def test_offset_that_catalog_has_applied_is_not_applied_again(tmp_path):
    layer = write_search_result(tmp_path, "1.0.0", {"earthsearch:boa_offset_applied": True})
    tileset = geoload.open(write_layers_config(tmp_path, image=layer))
    assert_matches_masked(read_scene(tileset, "none", 1)["image"].ravel(), [0.15, 0, 0])


def test_misspelled_asset_key_gets_suggestion(tmp_path):
    layer = write_search_result(tmp_path, "1.0.0", {}) | {"assets": "rde"}
    with pytest.raises(geoload.SourceError, match=r"item 'item1' has no asset 'rde'\. Did you mean 'red'"):
        geoload.open(write_layers_config(tmp_path, image=layer))


def test_bands_are_matched_by_name(tmp_path):
    pixels = create_noise((2, 4, 4))
    band_names = ["red", "nir"]
    items = []
    for item_id, band_indices in [("a", [0, 1]), ("b", [1, 0])]:
        write_raster(tmp_path / f"{item_id}.tif", pixels[band_indices])
        asset = {"href": f"{item_id}.tif", "eo:bands": [{"name": band_names[index]} for index in band_indices]}
        items.append(create_stac_item(item_id, {"data": asset}, {"datetime": "2020-01-01T00:00:00Z"}))
    stac_path = write_feature_collection(tmp_path / "items.json", items)
    config_path = write_layers_config(tmp_path, image={"stac": "items.json", "bands": ["nir", "red"]})
    for source, expected in [(stac_path, pixels), (config_path, pixels[::-1])]:
        for scene_index in range(2):
            np.testing.assert_array_equal(read_scene(geoload.open(source), scene=scene_index)["image"], expected)
    with pytest.raises(geoload.LayoutError, match="cannot apply to both orders"):
        geoload.open(write_layers_config(tmp_path, image={"stac": "items.json", "bands": ["B4", "B8"]}))
