"""TIFF files with several pages, with inexact offsets, or larger than a scene may be."""

import os
import struct

import numpy as np
import pytest
import rasterio
import tifffile
from affine import Affine
from rasterio.windows import Window

import geoload
from examples.range_server import run_range_server
from tests.support.imagery import TRANSFORM, create_noise, write_layers_config, write_raster
from tests.support.samples import read_scene

PIXELS = create_noise((5, 40, 30))


def write_pages(path, pixels, **options):
    tifffile.imwrite(path, pixels, photometric="minisblack", **options)
    return path


def test_pages_are_rejected_unless_the_config_sets_pages(tmp_path):
    path = write_pages(tmp_path / "a.tif", PIXELS)
    with pytest.raises(geoload.ConfigError, match=r"a\.tif: has 5 pages.*`pages: bands`.*`pages: first`") as caught:
        geoload.open(path)
    assert caught.value.key == ("layers", "image", "pages")
    tileset = geoload.open(write_layers_config(tmp_path, image={"files": "a.tif", "pages": "first"}))
    np.testing.assert_array_equal(read_scene(tileset)["image"], PIXELS[:1])


@pytest.mark.parametrize("keys", [{}, {"pages": "bands"}])
def test_array_with_its_bands_last_is_rejected(tmp_path, keys):
    write_pages(tmp_path / "a.tif", create_noise((64, 64, 13)))
    with pytest.raises(geoload.LayoutError, match=r"64 pages of 64 x 13 px.*transpose"):
        geoload.open(write_layers_config(tmp_path, image={"files": "a.tif", **keys}))


def test_pages_are_read_as_bands(tmp_path, open_with_backend):
    pixels = PIXELS.copy()
    pixels[3, :5] = 65000
    write_pages(tmp_path / "a.tif", pixels, extratags=[(42113, "s", 0, "65000", True)])
    write_raster(tmp_path / "b.tif", pixels, nodata=65000)
    layer = {"files": "*.tif", "pages": "bands", "bands": [*"abcde"], "exclude": ["b"]}
    tileset = open_with_backend(write_layers_config(tmp_path, image=layer))
    for scene in (0, 1):
        np.testing.assert_array_equal(read_scene(tileset, scene=scene)["image"], pixels[[0, 2, 3, 4]] % 65000)


def test_pages_of_several_bands_skip_their_overviews(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        for page in (PIXELS[:2], PIXELS[2:4]):
            writer.write(page, planarconfig="separate", photometric="minisblack")
            writer.write(page[:, ::2, ::2], planarconfig="separate", photometric="minisblack", subfiletype=1)
    tileset = geoload.open(write_layers_config(tmp_path, image={"files": "a.tif", "pages": "bands"}))
    np.testing.assert_array_equal(read_scene(tileset)["image"], PIXELS[:4])


def test_remote_pages_are_not_read_as_bands(tmp_path):
    write_pages(tmp_path / "a.tif", PIXELS)
    with run_range_server(tmp_path) as server, pytest.raises(geoload.SourceError, match="reads only local files"):
        geoload.open(write_layers_config(tmp_path, image={"files": f"{server.url}/a.tif", "pages": "bands"}))


def test_pages_that_differ_are_not_read_as_bands(tmp_path):
    write_pages(tmp_path / "a.tif", PIXELS[0])
    write_pages(tmp_path / "a.tif", PIXELS[1].astype("float32"), append=True)
    with pytest.raises(geoload.LayoutError, match=r"page 2 has .*float32"):
        geoload.open(write_layers_config(tmp_path, image={"files": "a.tif", "pages": "bands"}))


@pytest.mark.filterwarnings("error::geoload.GeoloadWarning")
def test_thumbnail_is_not_a_page(tmp_path):
    write_pages(tmp_path / "a.tif", PIXELS[0])
    path = write_pages(tmp_path / "a.tif", PIXELS[0, ::4, ::4], append=True)
    np.testing.assert_array_equal(read_scene(geoload.open(path))["image"], PIXELS[:1])


def overstate_last_strip(path, extra_bytes):
    with tifffile.TiffFile(path, mode="r+") as file:
        tag = file.pages[0].tags["StripByteCounts"]
        tag.overwrite([*tag.value[:-1], tag.value[-1] + extra_bytes])


@pytest.mark.parametrize("profile", [{"blockysize": 16}, {"blockysize": 40}, {"blockysize": 16, "interleave": "band"}])
def test_overstated_last_strip_is_read_unless_pixels_are_missing(tmp_path, profile):
    path = write_raster(tmp_path / "a.tif", PIXELS, **profile)
    overstate_last_strip(path, 2400)
    np.testing.assert_array_equal(read_scene(geoload.open(path))["image"], PIXELS)
    os.truncate(path, path.stat().st_size - 1)
    with pytest.raises(geoload.SourceError, match="is truncated"):
        geoload.open(path)


def test_next_directory_offset_at_the_end_of_the_file_is_ignored(tmp_path):
    path = write_raster(tmp_path / "a.tif", PIXELS)
    content = bytearray(path.read_bytes())
    (directory_offset,) = struct.unpack_from("<I", content, 4)
    (entry_count,) = struct.unpack_from("<H", content, directory_offset)
    next_pointer_offset = directory_offset + 2 + 12 * entry_count
    struct.pack_into("<I", content, next_pointer_offset, len(content))
    path.write_bytes(content)
    np.testing.assert_array_equal(read_scene(geoload.open(path))["image"], PIXELS)
    struct.pack_into("<I", content, next_pointer_offset, len(content) + 100)
    path.write_bytes(content)
    with pytest.raises(geoload.SourceError, match="is truncated"):
        geoload.open(path)


def write_national_map(path, transform, labels):
    """Write a sparse file of 384,000 x 416,000 px, with `labels` at row 200,000 and column 300,000."""
    path.parent.mkdir()
    layout = {"tiled": True, "blockxsize": 2048, "blockysize": 2048, "sparse_ok": True, "compress": "deflate"}
    profile = {"dtype": "uint8", "crs": "EPSG:32633", "transform": transform, "bigtiff": "yes"}
    with rasterio.open(path, "w", "GTiff", 416_000, 384_000, 1, **layout, **profile) as file:
        file.write(labels, window=Window(300_000, 200_000, 30, 40))


@pytest.mark.parametrize("files", ["map/a.tif", "map/{scene}.tif"])
def test_labels_are_read_from_a_file_beyond_the_scene_limit(tmp_path, open_with_backend, files):
    labels = create_noise((1, 40, 30), "uint8", high=9)
    write_raster(tmp_path / "a.tif", PIXELS)
    write_national_map(tmp_path / "map/a.tif", TRANSFORM @ Affine.translation(-300_000, -200_000), labels)
    tileset = open_with_backend(write_layers_config(tmp_path, image={"files": "a.tif"}, mask={"files": files}))
    np.testing.assert_array_equal(read_scene(tileset)["mask"], labels[0])


def test_limit_applies_to_the_part_that_overlaps_the_scene(tmp_path):
    write_raster(tmp_path / "a.tif", PIXELS)
    write_national_map(
        tmp_path / "map/a.tif", TRANSFORM @ Affine.scale(1e-5), create_noise((1, 40, 30), "uint8", high=9)
    )
    with pytest.raises(geoload.SourceError, match=r"declares 1 x 384,000 x 416,000 values over scene 'a'"):
        geoload.open(write_layers_config(tmp_path, image={"files": "a.tif"}, mask={"files": "map/a.tif"}))
