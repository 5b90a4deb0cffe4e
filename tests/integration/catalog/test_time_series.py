"""A source with several layers and dates, read through datasets, stores and DataLoader workers."""

import numpy as np
import pytest
import xarray
from torch.utils.data import DataLoader

import geoload
from geoload.tileset.export.store_writer import write_store
from tests.support.catalogs import get_first_pixel, write_constant_rasters
from tests.support.imagery import write_layers_config
from tests.support.samples import assert_same_bits, read_scene

SECONDS_PER_DAY = 86400


@pytest.fixture
def config_path(tmp_path):
    """Return a config whose image values are 10 * time_index + band_index. Scene `long` has 5 dates and `short` 2."""
    for scene_id, date_count in (("long", 5), ("short", 2)):
        for time_index, band_index in np.ndindex(date_count, 3):
            name = f"{scene_id}/B{band_index}_1970-01-0{time_index + 1}.tif"
            write_constant_rasters(tmp_path, {name: 10 * time_index + band_index}, nodata=99)
        write_constant_rasters(tmp_path / "s1", {f"{scene_id}_1970-02-01.tif": 200, f"{scene_id}_1970-02-02.tif": 201})
        write_constant_rasters(tmp_path / "mask", {f"{scene_id}.tif": 1})
    write_constant_rasters(tmp_path, {"dem.tif": 77})
    return write_layers_config(
        tmp_path,
        image={"files": "{scene}/{band}_{time}.tif", "bands": ["B0", "B1", "B2"]},
        s1={"files": "s1/{scene}_{time}.tif"},
        dem={"files": "dem.tif"},
        mask={"files": "mask/{scene}.tif"},
    )


def test_steps_selects_evenly_spaced_dates_and_pads_short_series(config_path, open_with_backend):
    tileset = open_with_backend(config_path)
    message = r"'short' has 2 dates and 'long' has 5; it lacks 1970-01-03.*steps=N"
    with pytest.raises(geoload.LayoutError, match=message):
        geoload.TileDataset(tileset)
    assert get_first_pixel(read_scene(tileset, scene=1)) == [[0, 1, 2], [10, 11, 12]]
    (batch,) = geoload.TileStream(geoload.TileDataset(tileset, steps=3, normalize="raw"), batch_size=2)
    assert get_first_pixel(batch) == [[[0, 1, 2], [20, 21, 22], [40, 41, 42]], [[0, 1, 2], [10, 11, 12], [0, 0, 0]]]
    assert get_first_pixel(batch, "valid") == [[True] * 3, [True, True, False]]
    np.testing.assert_array_equal(batch["time"] / SECONDS_PER_DAY, [[0, 2, 4], [0, 1, np.nan]])
    np.testing.assert_array_equal(batch["s1_time"] / SECONDS_PER_DAY, [[31, 32, np.nan]] * 2)
    assert get_first_pixel(batch, "dem") == [[77], [77]]
    assert get_first_pixel(batch, "mask") == [1, 1]


def test_bands_stack_across_layers(config_path, open_with_backend):
    tileset = open_with_backend(config_path)
    dataset = geoload.TileDataset(tileset, steps=3, bands=["dem.1", None, "B2"], normalize="raw", layers=[])
    assert get_first_pixel(dataset[1]) == [[77, 0, 2], [77, 0, 12], [0, 0, 0]]
    assert set(dataset[1]) == {"image", "valid", "time", "scene", "origin", "transform"}
    for bands, message in (
        (["B1", "s1.1"], "different dates"),
        (["mask.1"], "holds labels"),
        (["dem.x"], "no band 'x'"),
    ):
        with pytest.raises(geoload.GeoloadError, match=message):
            geoload.TileDataset(tileset, steps=2, bands=bands)


def test_saved_normalization_covers_every_layer(config_path, tmp_path):
    dataset = geoload.TileDataset(config_path, steps=2, bands=["B1", "dem.1"], normalize="minmax")
    expected = dataset[0]
    write_constant_rasters(tmp_path, {"s1/short_1970-02-01.tif": 9000, "short/B1_1970-01-01.tif": 9000}, nodata=99)
    actual = geoload.TileDataset(config_path, steps=2, normalize=dataset.normalization)[0]
    assert_same_bits(actual, expected)


def test_store_preserves_every_layer_and_date(config_path, tmp_path):
    tileset = geoload.open(config_path)
    store_path = tmp_path / "store"
    options = {"steps": 3, "bands": ["B2", "dem.1"]}
    for values in ("packed", "float32"):
        write_store(tileset, store_path, values=values)
        actual = geoload.TileDataset(store_path, **options)[1]
        expected = geoload.TileDataset(tileset, **options)[1]
        assert_same_bits(actual, expected)
    write_store(tileset, store_path)
    store = xarray.open_zarr(store_path, chunks=None)
    assert store.image.sel(band="B1")[:, 0, 0].values.tolist() == [1, 11, 21, 31, 41, 1, 11]
    assert store.image_time[store.tile_frame].dt.day.values.tolist() == [1, 2, 3, 4, 5, 1, 2]
    assert store.tile_scene.values.tolist() == [0] * 5 + [1] * 2
    assert store.dem.dims[0] == "dem_tile"


def test_worker_fills_an_empty_cache_for_every_layer(config_path, tmp_path):
    def create_dataset(cache_name):
        return geoload.TileDataset(geoload.open(config_path, cache=tmp_path / cache_name), steps=2, normalize="raw")

    (actual,) = DataLoader(create_dataset("worker_cache"), batch_size=2, num_workers=1)
    (expected,) = geoload.TileStream(create_dataset("stream_cache"), batch_size=2)
    assert_same_bits(actual, expected)
