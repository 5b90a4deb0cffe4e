"""The whole tiles that every backend supplies to statistics, caches, export and the service."""

import numpy as np

import geoload
from geoload.tileset.export.virtual_store import VirtualStore
from tests.support.imagery import create_noise, write_raster
from tests.support.reference import crop_with_padding


def test_read_groups_cover_each_tile_once_with_its_values_and_validity(tmp_path, open_backend):
    pixels = create_noise((2, 300, 520))
    pixels[0, :40] = 0
    pixels[:, 100:120, 200:] = 0
    backend = open_backend(write_raster(tmp_path / "a.tif", pixels, nodata=0)).get_backend()
    all_tile_indices = np.arange(len(backend.tiling))
    read_groups = backend.group_tiles_by_read(all_tile_indices)
    np.testing.assert_array_equal(np.sort(np.concatenate(read_groups)), all_tile_indices)
    for tile_indices in read_groups:
        windows = backend.tiling.get_windows(tile_indices)
        expected = np.stack([crop_with_padding(pixels, *origin, *windows.size) for origin in windows.origins])
        with backend.read_tile_batch(tile_indices) as tile_batch:
            np.testing.assert_array_equal(tile_batch.values, expected, strict=True)
            np.testing.assert_array_equal(tile_batch.valid_mask, expected != 0, strict=True)
        np.testing.assert_array_equal(backend.read_validity(tile_indices), expected.any(axis=1), strict=True)


def test_virtual_store_has_same_chunks_as_that_of_files(imagery_directory, open_backend, tmp_path):
    tilesets = [open_backend(imagery_directory), geoload.open(imagery_directory, cache=tmp_path / "reference")]
    actual, expected = (VirtualStore(tileset, tileset.describe_dataset()) for tileset in tilesets)
    for tile_index in range(len(tilesets[1].get_backend().tiling)):
        for array_name in ("image", "image_valid"):
            key = f"{array_name}/c.{tile_index}.0.0.0"
            assert actual.read_file(key) == expected.read_file(key), key
