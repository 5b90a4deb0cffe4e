"""A failed allocation in GDAL is not reported as a corrupt file."""

import resource
from pathlib import Path

import pytest
from rasterio._err import CPLE_AppDefinedError, CPLE_OutOfMemoryError
from rasterio.errors import RasterioIOError
from rasterio.io import DatasetReader

import geoload
from geoload.formats import gdal
from tests.support.imagery import create_noise, write_raster
from tests.support.samples import read_scene


@pytest.mark.parametrize(
    ("cause", "has_limit", "expected_hint"),
    [
        (CPLE_OutOfMemoryError(3, 2, "cannot allocate 1048576 bytes"), False, "Raise the memory limit"),
        (CPLE_AppDefinedError(3, 1, "Failed to decode."), True, "free under `ulimit -v`"),
        (CPLE_AppDefinedError(3, 1, "Failed to decode."), False, "Download or export it again"),
    ],
)
def test_hint_names_a_lack_of_memory(tmp_path, monkeypatch, cause, has_limit, expected_hint):
    class FailingReader(DatasetReader):
        def read(self, *args, **kwargs):
            if has_limit:
                used_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
                monkeypatch.setattr(resource, "getrlimit", lambda _: (used_bytes + 10**7, resource.RLIM_INFINITY))
            raise RasterioIOError("Read failed.") from cause

    tileset = geoload.open(write_raster(tmp_path / "a.tif", create_noise((1, 4, 4))))
    monkeypatch.setattr(gdal, "DatasetReader", FailingReader)
    with pytest.raises(geoload.SourceError, match=expected_hint):
        read_scene(tileset)
