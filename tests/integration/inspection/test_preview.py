"""The PNG that `geoload preview` writes."""

import matplotlib.image
import pytest

import geoload
from geoload.inspection.check import check_source
from geoload.inspection.preview import write_preview
from geoload.tileset.export.store_writer import write_store
from tests.support.imagery import create_noise, write_raster
from tests.support.stored_files import list_packs

MAGENTA = (1, 0, 1)


def write_small_preview(tileset, path):
    write_preview(tileset, path, count=4, size=None, bands=None)
    return path


def test_check_and_preview_work_with_every_backend(tmp_path, copy_shipped_config, open_with_backend):
    tileset = open_with_backend(copy_shipped_config("landsat7_two_dates"))
    report = check_source(tileset)
    assert round(report.layers["image"].valid_share, 3) == 0.866
    assert report.layers["mask"].classes["water"] == 16
    rgba = matplotlib.image.imread(write_small_preview(tileset, tmp_path / "preview.png"))
    is_cloud = (rgba[..., :3] == MAGENTA).all(axis=-1)
    assert is_cloud.mean() > 0.02


def test_preview_treats_names_as_text_and_overwrites_only_a_preview(tmp_path):
    write_raster(tmp_path / "$\\frac{$" / "$a^$.tif", create_noise((2, 9, 9)))  # The names are invalid mathtext.
    store_path = tmp_path / "store"
    write_store(geoload.open(tmp_path / "{label}/*.tif"), store_path, values="float16")
    assert check_source(store_path).faults == []
    preview_path = tmp_path / "preview.png"
    for _ in range(2):
        write_small_preview(geoload.open(store_path), preview_path)
    preview_path.write_bytes(b"user data")
    with pytest.raises(geoload.GeoloadError, match="is not a preview"):
        write_small_preview(geoload.open(store_path), preview_path)


def test_preview_builds_no_pack_and_is_identical_with_a_filled_cache(tmp_path, cache_directory):
    tileset = geoload.open(write_raster(tmp_path / "a.tif", create_noise((3, 600, 600))))
    cold_path = write_small_preview(tileset, tmp_path / "cold.png")
    assert not list_packs(cache_directory)
    tileset.get_backend().files.fill_cache()
    warm_path = write_small_preview(tileset, tmp_path / "warm.png")
    assert list_packs(cache_directory)
    assert cold_path.read_bytes() == warm_path.read_bytes()
