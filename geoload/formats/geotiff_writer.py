"""Encoding a small GeoTIFF in memory."""

from rasterio.io import MemoryFile

from geoload.formats.gdal import create_gdal_environment
from geoload.model.grid import Grid
from geoload.utils.types import Array


def encode_geotiff(values: Array, grid: Grid, band_names: list[str], nodata: float) -> bytes:
    """Return an uncompressed, band-interleaved GeoTIFF of `values`, which is (band, y, x) on `grid`."""
    profile = {"count": len(values), "height": grid.height, "width": grid.width, "dtype": values.dtype}
    georeferencing = {"crs": grid.crs, "transform": grid.transform} if grid.is_georeferenced else {}
    with create_gdal_environment(), MemoryFile() as memory_file:
        with memory_file.open("GTiff", nodata=nodata, interleave="band", **profile, **georeferencing) as raster:
            raster.descriptions = band_names
            raster.write(values)
        return bytes(memory_file.getbuffer())
