"""Reading a small, decimated copy of one band of a raster."""

import numpy as np
from rasterio.io import DatasetReader

from geoload.executors.byte_budget import decode_budget
from geoload.formats.asset import RasterAsset
from geoload.formats.gdal import call_with_raster
from geoload.utils.types import Array

PROBE_WORKING_BYTES = 32 << 20  # What reading a sample of a file's pixels reserves in the decode budget.
_MAX_PREVIEW_SIDE = 256


def read_preview(asset: RasterAsset, band_number: int) -> Array:
    """Return a decimated (y, x) copy of one band, including its nodata values. A COG serves it from one overview."""

    def read_decimated(raster: DatasetReader) -> Array:
        shape = (min(raster.height, _MAX_PREVIEW_SIDE), min(raster.width, _MAX_PREVIEW_SIDE))
        return np.asarray(raster.read(band_number, out_shape=shape))

    with decode_budget.reserve_bytes(PROBE_WORKING_BYTES):
        return call_with_raster(asset.file, read_decimated, georeferenced=False)
