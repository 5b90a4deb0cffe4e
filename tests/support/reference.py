"""Expected values that are computed without geoload, by rasterio, GDAL's programs and NumPy."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import rasterio

from tests.support.imagery import write_raster
from tests.support.sample_data import skip_unless_in_ci


def run_gdal(program, *arguments):
    """Run one of GDAL's programs, and return its standard output."""
    if not shutil.which(program):
        skip_unless_in_ci(f"{program} is not installed")
    command = [program, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"GDAL_PAM_ENABLED": "NO"})
    assert result.returncode == 0, result.stderr
    return result.stdout


def read_masked(path):
    with rasterio.open(path) as raster:
        return raster.read(masked=True)


def _write_nodata_raster(directory, grid, band_count, nodata):
    pixels = np.full((band_count, grid.height, grid.width), nodata, "float64")
    return write_raster(Path(directory, "expected.tif"), pixels, crs=grid.crs, transform=grid.transform, nodata=nodata)


def run_gdalwarp(path, grid, resampling="bilinear", *options):
    """Return a file warped onto `grid` as float64, masked where it has no data. Integers are not rounded."""
    with tempfile.TemporaryDirectory() as directory, rasterio.open(path) as source:
        output_path = _write_nodata_raster(directory, grid, source.count, np.nan)
        run_gdal("gdalwarp", "-et", 0, "-ovr", "NONE", "-wt", "Float64", "-r", resampling, *options, path, output_path)
        return read_masked(output_path)


def run_gdal_rasterize(path, grid, *options):
    """Return a vector file rasterized onto `grid`, with -100 where there is no feature."""
    with tempfile.TemporaryDirectory() as directory:
        output_path = _write_nodata_raster(directory, grid, 1, -100)
        run_gdal("gdal_rasterize", *options, path, output_path)
        return read_masked(output_path).data[0]


def crop_with_padding(array, top, left, height, width):
    """Return a window of the last two axes, with zeros where it lies outside the array."""
    array_height, array_width = array.shape[-2:]
    rows = np.arange(top, top + height)[:, None]
    columns = np.arange(left, left + width)
    is_inside = (rows >= 0) & (rows < array_height) & (columns >= 0) & (columns < array_width)
    values = array[..., rows.clip(0, array_height - 1), columns.clip(0, array_width - 1)]
    return np.where(is_inside, values, array.dtype.type(0))
