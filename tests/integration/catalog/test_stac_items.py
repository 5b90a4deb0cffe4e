"""The bands, scale, offset and nodata of STAC items, in the forms that the large catalogs publish."""

import numpy as np
import pytest

import geoload
from geoload.errors import AmbiguousSourceError
from geoload.inspection.init.generator import generate_config
from tests.support.catalogs import open_layers, read_physical_image
from tests.support.imagery import write_layers_config
from tests.support.samples import assert_matches_masked
from tests.support.stac_items import create_item, write_asset, write_search

ITEM_BANDS = [{"name": "red", "raster:scale": 0.5, "nodata": 7}, {"name": "nir", "raster:scale": 0.25, "nodata": 7}]
EARTH_SEARCH_BAND = {"raster:bands": [{"nodata": 0, "scale": 1e-4, "offset": -0.1}]}
LANDSAT_BAND_NUMBERS = {
    "LE07": {"blue": 1, "green": 2, "red": 3, "nir08": 4, "swir16": 5, "lwir": 6, "swir22": 7},
    "LC08": {"coastal": 1, "blue": 2, "green": 3, "red": 4, "nir08": 5, "swir16": 6, "swir22": 7, "lwir11": 10},
}


def open_search(directory, items, **layer):
    write_search(directory, items)
    return open_layers(directory, image={"stac": "search.json", **layer})


def open_earth_search_item(directory, is_offset_applied, file_name, values, **layer):
    assets = {"red": write_asset(directory, file_name, [values], **EARTH_SEARCH_BAND)}
    item = create_item("a", assets, **{"earthsearch:boa_offset_applied": is_offset_applied})
    return open_search(directory, [item], **layer)


def open_generated_config(directory, items):
    """Return the tileset of the config that `geoload init` generates for `items`."""
    write_search(directory, items)
    path = directory / "config.yaml"
    path.write_text(generate_config(str(directory), path, lambda *_: None).format_yaml())
    return geoload.open(path)


def write_landsat_item(directory, satellite):
    """Write the assets of an item as USGS publishes it, without `raster:bands`, and return the item.

    Its second pixel is cloudy, and its third is nodata.
    """
    item_id = f"{satellite}_L2SP_204031_20170106_20200905_02_T1"
    assets = {"qa_pixel": write_asset(directory, f"{item_id}_QA_PIXEL.TIF", [[64, 8, 64]])}
    for common_name, band_number in sorted(LANDSAT_BAND_NUMBERS[satellite].items()):
        product_code = "ST" if common_name.startswith("lwir") else "SR"
        file_name = f"{item_id}_{product_code}_B{band_number}.TIF"
        first_value = 20000 if common_name == "red" else 10000
        fields = {"eo:bands": [{"name": f"B{band_number}", "common_name": common_name}]}
        assets[common_name] = write_asset(directory, file_name, [[first_value, 10000, 0]], **fields)
    return create_item(item_id, assets, platform=f"LANDSAT_{satellite[-1]}", **{"landsat:correction": "L2SP"})


def read_physical_row(tileset, scene_index=0):
    """Return the (C,W) physical values of a scene's only row."""
    return read_physical_image(tileset, scene_index)[:, 0]


def test_item_properties_are_the_defaults_of_assets(tmp_path, open_with_backend):
    assets = {
        "red": write_asset(tmp_path, "red.tif", [[1400, -9999]], "int16"),
        "nir": write_asset(tmp_path, "nir.tif", [[1400, -9999]], "int16", **{"raster:offset": 0}),
    }
    write_search(tmp_path, [create_item("a", assets, **{"nodata": -9999, "raster:scale": 1e-4, "raster:offset": -0.1})])
    tileset = open_with_backend(write_layers_config(tmp_path, image={"stac": "search.json", "assets": ["red", "nir"]}))
    assert_matches_masked(read_physical_row(tileset), [[0.04, 0], [0.14, 0]])
    np.testing.assert_allclose(tileset.stats().mean, [0.04, 0.14])


def test_item_bands_describe_a_multiband_asset(tmp_path):
    assets = {"data": write_asset(tmp_path, "data.tif", [[8, 7], [8, 7]])}
    tileset = open_search(tmp_path, [create_item("a", assets, bands=ITEM_BANDS)])
    assert tileset.layers["image"].bands == ["red", "nir"]
    assert read_physical_row(tileset).tolist() == [[4, 0], [2, 0]]


def test_item_bands_are_matched_to_single_band_assets_by_name(tmp_path):
    assets = {key: write_asset(tmp_path, f"{key}.tif", [[8, 7]]) for key in ("nir", "red", "other")}
    items = [create_item("a", assets, bands=ITEM_BANDS)]
    assert read_physical_row(open_search(tmp_path, items, assets=["nir", "red"])).tolist() == [[2, 0], [4, 0]]
    with pytest.raises(AmbiguousSourceError, match="Set `scale`"):
        open_search(tmp_path, items, assets="other")
    assert read_physical_row(open_search(tmp_path, items, assets="other", scale=2)).tolist() == [[16, 0]]


@pytest.mark.parametrize(
    ("is_offset_applied", "file_name", "values"),
    [
        (False, "B04.tif", [200, 3000]),
        (False, "B04.tif", [1200, 4000]),
        (True, "B04.tif", [200, 3000]),
        (True, "B04.jp2", [1200, 4000]),
        (False, "B04.jp2", [1200, 4000]),
    ],
)
def test_earth_search_offset_is_applied_exactly_once(tmp_path, is_offset_applied, file_name, values):
    tileset = open_earth_search_item(tmp_path, is_offset_applied, file_name, values)
    assert_matches_masked(read_physical_row(tileset), [[0.02, 0.3]])


def test_false_earth_search_flag_without_dark_pixels_is_ambiguous(tmp_path):
    with pytest.raises(AmbiguousSourceError, match=r"boa_offset_applied: false.*`offset: 0`"):
        open_earth_search_item(tmp_path, False, "B04.tif", [2500, 4000])
    tileset = open_earth_search_item(tmp_path, False, "B04.tif", [2500, 4000], offset=0)
    assert_matches_masked(read_physical_row(tileset), [[0.25, 0.4]])


@pytest.mark.parametrize(
    ("satellites", "bands"), [(["LC08"], ["B4", "B3", "B2"]), (["LE07", "LC08"], ["red", "green", "blue"])]
)
def test_landsat_assets_are_selected_by_common_name(tmp_path, satellites, bands):
    items = [write_landsat_item(tmp_path, satellite) for satellite in satellites]
    tileset = open_search(tmp_path, items, assets=["red", "green", "blue"], preset="landsat-c2-l2")
    assert tileset.layers["image"].bands == bands
    for scene_index in range(len(items)):
        assert_matches_masked(read_physical_row(tileset, scene_index), [[0.35, 0, 0], [0.075, 0, 0], [0.075, 0, 0]])


@pytest.mark.parametrize(
    ("satellites", "bands"),
    [
        (["LC08"], ["B1", "B2", "B3", "B4", "B5", "B6", "B7", "B10"]),
        (["LE07", "LC08"], ["blue", "green", "red", "nir08", "swir16", "swir22", "lwir11"]),
    ],
)
def test_generated_config_reads_landsat_items(tmp_path, satellites, bands):
    tileset = open_generated_config(tmp_path, [write_landsat_item(tmp_path, satellite) for satellite in satellites])
    assert tileset.layers["image"].bands == bands
    assert_matches_masked(read_physical_row(tileset)[[0, -1]], [[0.075, 0, 0], [183.1802, 0, 0]])


def test_generated_config_selects_the_finest_resolution_of_each_asset(tmp_path):
    row_by_key = {"B02_20m": [1, 1], "B02_10m": [1200] * 2, "B11_20m": [1400] * 2, "B8A_20m": [1300] * 2}
    row_by_key |= {"SCL_20m": [4, 9], "SCL_60m": [9, 9], "TCI_10m": [1, 1], "AOT_10m": [1, 1]}
    assets = {key: write_asset(tmp_path, f"{key}.tif", [row]) for key, row in row_by_key.items()}
    item = create_item("S2B_MSIL2A_20250302T095029_N0511_R079_T33UXP", assets, **{"processing:version": "05.11"})
    tileset = open_generated_config(tmp_path, [item])
    assert tileset.layers["image"].bands == ["B02", "B8A", "B11"]
    assert_matches_masked(read_physical_row(tileset), [[0.02, 0], [0.03, 0], [0.04, 0]])
