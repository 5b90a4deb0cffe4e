"""The routes that return one tile as a NumPy file, a GeoTIFF, a PNG or a Zarr chunk."""

import io
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
import rasterio
import xarray
import zarr
from PIL import Image

import geoload
from geoload.tileset.export.store_writer import write_store
from tests.support.imagery import MARKUP_BAND_NAMES, create_noise, write_layers_config, write_raster
from tests.support.network import send_request
from tests.support.reference import crop_with_padding, read_masked, run_gdal
from tests.support.service_requests import fetch_npy


@contextmanager
def fetch_geotiff(url):
    with rasterio.MemoryFile(send_request(url).data) as memory_file, memory_file.open() as raster:
        yield raster


@pytest.mark.parametrize(
    ("query", "options"),
    [
        ("", {}),
        ("size=100&bands=b8a,B2&normalize=minmax", {"size": 100, "bands": ["B8A", "B02"], "normalize": "minmax"}),
        ("bands=B03&bands=B02", {"bands": ["B03", "B02"]}),
    ],
)
def test_npy_tile_equals_the_dataset_sample(dataset_url, imagery_directory, query, options):
    actual = fetch_npy(f"{dataset_url}/tiles/7.npy?{query}")
    expected = geoload.TileDataset(imagery_directory, **options)[7]["image"].numpy()
    np.testing.assert_array_equal(actual, expected, strict=True)


def test_geotiff_tile_equals_the_window_from_gdal_translate(dataset_url, imagery_directory, tmp_path):
    expected_path = tmp_path / "expected.tif"
    run_gdal(
        "gdal_translate", "-srcwin", 100, 100, 100, 100, "-b", 3, "-b", 2, imagery_directory / "a.tif", expected_path
    )
    tile_url = f"{dataset_url}/tiles/7.tif?size=100&normalize=raw&bands=B8A,B03"
    with fetch_geotiff(tile_url) as actual, rasterio.open(expected_path) as expected:
        assert actual.crs == expected.crs
        assert actual.transform == expected.transform
        assert actual.descriptions == ("B8A", "B03")
        np.testing.assert_array_equal(actual.read(masked=True).filled(0), expected.read())


def test_geotiff_tile_has_the_normalized_values_and_the_source_mask(dataset_url, imagery_directory):
    with fetch_geotiff(f"{dataset_url}/tiles/0.tif") as raster:
        actual = raster.read(masked=True)
    np.testing.assert_array_equal(actual.filled(0), fetch_npy(f"{dataset_url}/tiles/0.npy"))
    np.testing.assert_array_equal(actual.mask, read_masked(imagery_directory / "a.tif").mask[:, :256, :256])


def test_extra_image_layer_is_served(tmp_path, serve_source):
    expected = create_noise((2, 9, 9), seed=1)
    write_raster(tmp_path / "a.tif", create_noise((3, 9, 9)))
    write_raster(tmp_path / "radar.tif", expected)
    dataset_url = serve_source(write_layers_config(tmp_path, image={"files": "a.tif"}, radar={"files": "radar.tif"}))
    assert np.array_equal(fetch_npy(f"{dataset_url}/tiles/0.npy?layer=radar&normalize=raw"), expected)
    with fetch_geotiff(f"{dataset_url}/tiles/0.tif?layer=radar&normalize=raw") as raster:
        assert np.array_equal(raster.read(), expected)


def test_geotiff_tiles_have_dated_band_names_and_label_nodata(labeled_series_config, serve_source):
    dataset_url = serve_source(labeled_series_config)
    with fetch_geotiff(f"{dataset_url}/tiles/0.tif") as raster:
        assert raster.descriptions[2:4] == (f"{MARKUP_BAND_NAMES[2]} 2020-01-05", f"{MARKUP_BAND_NAMES[0]} 2020-03-07")
    with fetch_geotiff(f"{dataset_url}/tiles/0.tif?layer=mask") as raster:
        assert raster.nodata == -100
        assert raster.read(1)[[0, 0, 30], [0, 250, 30]].tolist() == [0, 1, -100]


@pytest.mark.parametrize("value_format", ["packed", "float32"])
def test_png_tile_has_the_contrast_stretched_pixels(imagery_directory, serve_source, tmp_path, value_format):
    write_store(geoload.open(imagery_directory), tmp_path / "store", values=value_format)
    dataset_url = serve_source(tmp_path / "store")
    pixels = read_masked(imagery_directory / "a.tif")[[2, 1, 2]].filled(0)
    for route, step in (("tiles/0.png", 1), ("scenes/0/map/1/0/0.png", 2)):
        response = send_request(f"{dataset_url}/{route}?bands=B8A,B03,B8A&low=0&high=5100")
        *actual_colors, actual_alpha = np.moveaxis(np.array(Image.open(io.BytesIO(response.data))), -1, 0)
        expected_values = crop_with_padding(pixels[:, ::step, ::step], 0, 0, 256, 256)
        np.testing.assert_allclose(actual_colors, (expected_values / 20).clip(0, 255), atol=0.51)
        np.testing.assert_array_equal(actual_alpha, 255 * expected_values.any(axis=0))


def test_zarr_route_equals_a_store_in_zarr_and_xarray(labeled_series_config, serve_source, tmp_path):
    write_store(geoload.open(labeled_series_config), tmp_path / "store")
    store_only_names = [
        f"{layer_name}_{suffix}" for layer_name in ("image", "mask") for suffix in ("summary", "source", "shard_id")
    ]
    expected = xarray.open_zarr(tmp_path / "store", chunks=None).drop_vars(store_only_names)
    zarr_url = f"{serve_source(labeled_series_config)}/zarr/"
    xarray.testing.assert_equal(xarray.open_zarr(zarr_url, chunks=None), expected)
    assert str(expected.image_time.values[1]).startswith("2020-03-07")
    np.testing.assert_array_equal(zarr.open(zarr_url, mode="r")["image"][3, 1], expected.image[3, 1])


def test_zarr_chunk_that_cannot_be_built_is_an_error_and_not_fill(dataset_url, imagery_directory, cache_directory):
    shutil.rmtree(cache_directory)
    shutil.rmtree(imagery_directory)
    assert send_request(f"{dataset_url}/zarr/image/c.0.0.0.0").status == 500
    with pytest.raises(Exception, match="500"):
        zarr.open_group(f"{dataset_url}/zarr", mode="r")["image"][0]
