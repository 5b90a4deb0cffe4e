"""A truncated, corrupt or oversized file is rejected with an error that names it."""

import os

import numpy as np
import pytest
import rasterio

import geoload
from tests.support.imagery import create_noise, write_raster

PIXELS = create_noise((5, 40, 40))


@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>", b'<VRTDataset rasterXSize="1" rasterYSize="1"/>'])
def test_file_without_a_tiff_signature_is_rejected(tmp_path, content):
    write_raster(tmp_path / "a.tif", PIXELS)
    (tmp_path / "b.tif").write_bytes(content)
    with pytest.raises(geoload.SourceError, match=r"b\.tif: is not a TIFF"):
        geoload.open(tmp_path)


@pytest.mark.parametrize(
    "profile", [{}, {"tiled": True, "compress": "deflate"}, {"bigtiff": "yes", "endianness": "big"}]
)
def test_tiff_truncated_at_any_offset_is_rejected_on_open(tmp_path, profile):
    path = write_raster(tmp_path / "a.tif", PIXELS, mask=np.tri(40, dtype=bool), **profile)
    with rasterio.open(path, "r+") as raster:
        raster.nodata = 3  # This moves the tags to the end of the file, where GDAL does not detect their truncation.
    content = path.read_bytes()
    lengths_in_data = range(5, len(content), 997)
    lengths_in_tags = range(len(content) - 60, len(content) - 1, 7)
    for length in [*lengths_in_data, *lengths_in_tags]:
        path.write_bytes(content[:length])
        with pytest.raises(geoload.SourceError, match=r"a\.tif: is truncated"):
            geoload.open(path)


def test_truncated_jpeg_2000_file_is_rejected(tmp_path):
    path = tmp_path / "a.jp2"
    with rasterio.open(path, "w", "JP2OpenJPEG", 64, 64, 1, dtype="uint16", reversible=True) as raster:
        raster.write(create_noise((1, 64, 64)))
    content = path.read_bytes()
    for length in (20, len(content) // 2, len(content) - 1):
        path.write_bytes(content[:length])
        with pytest.raises(geoload.SourceError, match=r"a\.jp2: is truncated"):
            geoload.open(tmp_path)


@pytest.mark.parametrize("sidecar", ["a.tif.msk", "a.tif.aux.xml"])
@pytest.mark.parametrize("retained_fraction", [0, 0.2, 0.95])
def test_truncated_sidecar_is_rejected(tmp_path, sidecar, retained_fraction):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
        write_raster(tmp_path / "a.tif", PIXELS, mask=np.tri(40, dtype=bool))
    (tmp_path / "a.tif.aux.xml").write_text('<PAMDataset><PAMRasterBand band="1"/></PAMDataset>')
    geoload.open(tmp_path)
    os.truncate(tmp_path / sidecar, int((tmp_path / sidecar).stat().st_size * retained_fraction))
    with pytest.raises(geoload.SourceError, match=f"{sidecar}: is"):
        geoload.open(tmp_path)


def test_error_for_corrupt_pixels_names_the_file(tmp_path):
    path = write_raster(tmp_path / "a.tif", PIXELS, compress="deflate")
    with rasterio.open(path) as raster:
        strip_offset = int(raster.get_tag_item("BLOCK_OFFSET_0_1", "TIFF", 1))
    with path.open("r+b") as file:
        file.seek(strip_offset)
        file.write(b"\xff" * 100)
    with pytest.raises(geoload.SourceError, match=r"a\.tif: GDAL cannot read it"):
        geoload.TileDataset(path)


def test_sparse_file_above_the_size_limit_is_rejected(tmp_path):
    layout = {"tiled": True, "blockxsize": 16384, "blockysize": 16384, "sparse_ok": True}
    rasterio.open(tmp_path / "a.tif", "w", "GTiff", 2**20, 2**20, 1, dtype="uint8", **layout).close()
    with pytest.raises(geoload.SourceError, match="declares 1 x 1,048,576 x 1,048,576"):
        geoload.open(tmp_path)
