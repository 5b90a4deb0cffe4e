"""The first import of rasterio, which happens on the decoding threads if the headers are cached."""

import shutil

import pytest

import geoload
from tests.support.imagery import create_noise, write_raster
from tests.support.processes import run_python


@pytest.mark.parametrize("scene_count", [1, 8])  # One frame and several chips are decoded by different functions.
def test_decoding_imports_rasterio_through_one_module(tmp_path, cache_directory, scene_count):
    """Threads that import rasterio through different modules can deadlock on the import locks."""
    directory = tmp_path / "chips"
    for index in range(scene_count):
        write_raster(directory / f"{index}.tif", create_noise((1, 16, 16), seed=index))
    geoload.open(directory)
    shutil.rmtree(cache_directory / "packs", ignore_errors=True)
    code = """
import sys, geoload

def report_import(event, arguments):
    if event == "import" and arguments[0] == "rasterio":
        print("geoload.raster.compose" in sys.modules)

files = geoload.open(sys.argv[1]).get_backend().files
sys.addaudithook(report_import)
files.fill_cache(1)
"""
    assert run_python(code, directory) == "True"
