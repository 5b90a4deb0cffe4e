"""A store is a self-contained Zarr group, and a store with corrupt or missing files is rejected."""

import json
import shutil

import numpy as np
import pytest
import rasterio
import xarray
import zarr

import geoload
from geoload.tileset.export.store_writer import write_store
from tests.support.format_1_store import convert_to_format_1
from tests.support.imagery import create_noise, write_raster
from tests.support.reference import crop_with_padding
from tests.support.samples import assert_same_bits, read_scene
from tests.support.storage import override_store_policy
from tests.support.stored_files import CORRUPTIONS


@pytest.fixture
def store(tmp_path, monkeypatch):
    """Return an unused path, and limit the shard size so that a store of `imagery` has several shards."""
    override_store_policy(monkeypatch, max_shard_bytes=1_200_000)
    return tmp_path / "output" / "tiles.zarr"


@pytest.mark.parametrize("compression", ["none", "lz4", "zstd"])
def test_zarr_and_xarray_read_the_source_pixels(imagery_directory, store, compression):
    assert write_store(geoload.open(imagery_directory), store, compression=compression) == 10
    group = zarr.open_group(store, mode="r")
    xarray_dataset = xarray.open_zarr(store, chunks=None)
    assert xarray_dataset.image.dims == ("tile", "band", "y", "x")
    assert list(xarray_dataset.band.values) == ["B02", "B03", "B8A"]
    for tile in range(10):
        scene_id = group["scene"][:][group["tile_scene"][tile]]
        with rasterio.open(imagery_directory / f"{scene_id}.tif") as file:
            expected = crop_with_padding(file.read(), *group["tile_origin"][tile], 256, 256)
        np.testing.assert_array_equal(group["image"][tile], expected, strict=True)
        np.testing.assert_array_equal(xarray_dataset.image.sel(band="B03")[tile], expected[1])
        np.testing.assert_array_equal(np.unpackbits(group["image_valid"][tile], -1, bitorder="little"), expected != 0)
        np.testing.assert_array_equal(group["image_summary"][tile, :, 0], (expected != 0).sum(axis=(1, 2)))


@pytest.mark.parametrize("compression", ["none", "lz4", "zstd"])
def test_shards_written_by_zarr_are_accepted_only_in_format_1(tmp_path, store, compression):
    path = write_raster(tmp_path / "a.tif", create_noise((2, 256, 1536)))
    write_store(geoload.open(path), store, compression=compression)
    pixels = create_noise((2, 256, 1536), seed=1)
    pixels[:, :, :256] = 0  # zarr omits chunks that hold only the fill value.
    zarr.open_array(store / "image", mode="r+")[:] = np.stack(np.split(pixels, 6, axis=2))
    with pytest.raises(geoload.SourceError, match="a write by another program"):
        read_scene(geoload.open(store))
    convert_to_format_1(store)
    zarr.open_array(store / "image", mode="r+")[:] = np.stack(np.split(pixels, 6, axis=2))
    np.testing.assert_array_equal(read_scene(geoload.open(store))["image"], pixels)


@pytest.mark.parametrize("values", ["float32", "float16"])
@pytest.mark.parametrize("normalize", ["zscore", "percentile"])
def test_float_stores_hold_normalized_values(imagery_directory, store, serve_source, values, normalize):
    def read_sample(tileset):
        return tileset.read("a", -9, 0, 265, 300, normalize, bands=["B8A", None, "B02"])

    source = geoload.open(imagery_directory)
    write_store(source, store, values=values, normalize=normalize, compression="lz4")
    expected = read_sample(source)
    expected["image"] = expected["image"].astype(values).astype("float32")
    np.testing.assert_array_equal(zarr.open(store, mode="r")["image"][0, 2], expected["image"][0, 9:, :256])
    for tileset in (geoload.open(store), geoload.open(serve_source(store))):
        assert_same_bits(read_sample(tileset), expected)
        assert_same_bits(vars(tileset.stats()), vars(source.stats()))
        geoload.TileDataset(tileset, normalize=geoload.TileDataset(source, normalize=normalize).normalization)
        for incompatible_normalization in ("raw", geoload.TileDataset(source, normalize="minmax").normalization):
            with pytest.raises(geoload.GeoloadError, match=f"already normalized by '{normalize}'"):
                read_scene(tileset, incompatible_normalization)


def test_every_finite_float16_is_read_exactly(tmp_path, store):
    float16_values = np.arange(2**16, dtype="uint16").view("float16").reshape(1, 256, 256)
    pixels = np.where(np.isfinite(float16_values), float16_values, 1).astype("float32")
    write_store(geoload.open(write_raster(tmp_path / "a.tif", pixels)), store, values="float16", normalize="raw")
    np.testing.assert_array_equal(read_scene(geoload.open(store))["image"], pixels)


def test_float16_overflow_is_rejected(tmp_path, store):
    tileset = geoload.open(write_raster(tmp_path / "a.tif", np.full((1, 4, 4), 65535, "uint16")))
    with pytest.raises(geoload.GeoloadError, match=r"'a'.*float16 ends at 65504"):
        write_store(tileset, store, values="float16", normalize="raw")


def test_store_is_self_contained_and_can_be_the_source_of_another(
    imagery_directory, store, tmp_path, cache_directory, open_with_backend
):
    expected = read_scene(geoload.open(imagery_directory), "percentile")
    write_store(open_with_backend(imagery_directory), store, compression="zstd")
    shutil.rmtree(imagery_directory)
    shutil.rmtree(cache_directory)
    assert_same_bits(read_scene(geoload.open(store.rename(tmp_path / "moved")), "percentile"), expected)


@pytest.mark.parametrize("compression", ["none", "lz4"])
@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_shard_is_rejected_with_its_path(imagery_directory, store, corruption, compression):
    write_store(geoload.open(imagery_directory), store, compression=compression)
    CORRUPTIONS[corruption](store / "image" / "c.1.0.0.0")
    with pytest.raises(geoload.SourceError, match=r"image/c\.1\.0\.0\.0: .*Restore"):
        read_scene(geoload.open(store))


@pytest.mark.parametrize(
    "key", ["scene_transform/c.0.0", "image_offset/zarr.json", "image/zarr.json", "image_valid/c.0.0.0.0"]
)
def test_store_with_a_missing_file_is_rejected_and_repaired(imagery_directory, store, key):
    write_store(geoload.open(imagery_directory), store)
    (store / key).unlink()
    with pytest.raises(geoload.SourceError, match="Restore"):
        read_scene(geoload.open(store))
    write_store(geoload.open(imagery_directory), store)
    assert_same_bits(read_scene(geoload.open(store)), read_scene(geoload.open(imagery_directory)))


@pytest.mark.parametrize(
    ("key", "old_text", "new_text", "message"),
    [("image/zarr.json", '"y", "x"', '"x", "y"', "has axes"), ("zarr.json", '"format": 2', '"format": 3', "Upgrade")],
)
def test_transposed_axes_or_a_newer_format_are_rejected(imagery_directory, store, key, old_text, new_text, message):
    write_store(geoload.open(imagery_directory), store)
    (store / key).write_text(json.dumps(json.loads((store / key).read_text())).replace(old_text, new_text))
    with pytest.raises(geoload.GeoloadError, match=message):
        geoload.open(store)
