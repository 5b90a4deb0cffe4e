"""Band statistics are computed from the valid values only."""

import numpy as np
import pytest

import geoload
from geoload.backends.statistics import band_stats
from geoload.tileset.export.store_writer import write_store
from tests.support.imagery import create_noise, write_raster, write_yaml_config
from tests.support.samples import assert_same_bits, read_scene

TILE_PIXEL_COUNT = 256 * 256


def test_statistics_exclude_nodata_and_do_not_overflow(tmp_path):
    stats = geoload.open(write_raster(tmp_path / "a.tif", np.array([[[1, 3, 9]]], "uint8"), nodata=9)).stats()
    assert (stats.mean, stats.std, stats.min, stats.max, stats.count) == (2, 1, 1, 3, 2)
    bright_path = write_raster(tmp_path / "b.tif", np.full((1, 300, 300), 60000, "uint16"))
    assert geoload.open(bright_path).stats().mean == 60000


def test_small_standard_deviation_is_accurate_for_a_large_mean(tmp_path):
    pixels = 1e9 + np.random.default_rng(0).normal(size=(1, 600, 600))
    stats = geoload.open(write_raster(tmp_path / "a.tif", pixels)).stats()
    np.testing.assert_allclose(stats.std, pixels.std(), rtol=1e-7)


@pytest.mark.parametrize("normalize", ["zscore", "minmax", "percentile"])
def test_constant_and_empty_bands_are_normalized_to_zero(tmp_path, normalize):
    pixels = create_noise((3, 600, 300), "float32")
    pixels[0] = 0.1
    pixels[1] = np.nan
    sample = read_scene(geoload.open(write_raster(tmp_path / "a.tif", pixels)), normalize)
    assert sample["valid"].all()
    assert not sample["image"][:2].any()
    assert sample["image"][2].std() > 0.2


def test_source_without_a_valid_pixel_is_rejected(tmp_path):
    path = write_raster(tmp_path / "a.tif", np.zeros((2, 5, 5), "uint8"), nodata=0)
    with pytest.raises(geoload.GeoloadError, match="masked or nodata"):
        geoload.TileDataset(path)


def test_sampled_statistics_do_not_depend_on_what_is_cached(tmp_path, monkeypatch, cache_directory):
    monkeypatch.setattr(band_stats, "EXACT_PIXELS", 4 * TILE_PIXEL_COUNT)
    pixels = create_noise((1, 2048, 2048))
    path = write_raster(tmp_path / "a.tif", pixels)
    uncached_stats = geoload.open(path).stats()
    assert uncached_stats.count == 4 * TILE_PIXEL_COUNT
    assert not any(cache_directory.glob("packs/*"))
    np.testing.assert_allclose(uncached_stats.mean, pixels.mean(), rtol=0.01)

    cached_tileset = geoload.open(path, cache=tmp_path / "filled")
    cached_tileset.get_backend().files.fill_cache()
    write_store(geoload.open(path, cache=tmp_path / "third"), tmp_path / "store")
    for tileset in (cached_tileset, geoload.open(tmp_path / "store")):
        assert_same_bits(vars(tileset.stats()), vars(uncached_stats))
    assert geoload.open(write_yaml_config(tmp_path, "{files: a.tif}", "stats: exact")).stats().count == pixels.size


def test_statistics_sample_grows_until_it_contains_valid_pixels(tmp_path, monkeypatch):
    monkeypatch.setattr(band_stats, "EXACT_PIXELS", TILE_PIXEL_COUNT)
    pixels = np.zeros((1, 2048, 2048), "uint8")
    pixels[0, 1000:1010, 5:15] = 42
    assert geoload.open(write_raster(tmp_path / "a.tif", pixels, nodata=0)).stats().mean == 42
