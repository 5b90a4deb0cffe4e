"""Converting a file of raw pixels to a Cloud Optimized GeoTIFF (COG) that records which job produced it."""

import json
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
import rasterio.shutil
from rasterio._err import CPLE_BaseError
from rasterio.dtypes import dtype_rev, typename_fwd
from rasterio.env import get_gdal_config, set_gdal_config
from rasterio.errors import RasterioError
from rasterio.io import DatasetReader

from geoload.errors import SourceError
from geoload.executors.byte_budget import decode_budget
from geoload.formats.gdal import HEADER_WORKING_BYTES, call_with_raster, create_gdal_environment
from geoload.formats.source_file import SourceFile
from geoload.formats.truncation import check_raster_complete
from geoload.model.grid import Grid
from geoload.utils.resources import count_usable_cores
from geoload.utils.types import Shape

_JOB_TAG = "GEOLOAD_PREDICTION"  # Its value is the job hash, a space, and the map's shape.
_BLOCK_CACHE_BYTES = 96 << 20  # GDAL's default is 5% of the machine's memory.


@dataclass(frozen=True, kw_only=True)
class MapBands:
    """The bands of a map. `class_names` and the RGB `class_colors` are empty unless it is a map of classes."""

    dtype: str
    nodata: float
    band_names: list[str]
    class_names: list[str]
    class_colors: list[tuple[int, ...]]

    @property
    def pixel_bytes(self) -> int:
        """The size of one pixel in all bands."""
        return len(self.band_names) * np.dtype(self.dtype).itemsize


def write_cog(raw_path: Path, output_path: Path, grid: Grid, bands: MapBands, job_hash: str) -> None:
    """Convert the (y, x, band) values in `raw_path` to a COG. Raise `OSError` if that fails.

    GDAL writes the class names to an `.aux.xml` beside `output_path`. A `.vrt` is left beside `raw_path`.
    """
    vrt_path = raw_path.with_suffix(".vrt")
    vrt_path.write_bytes(tostring(_create_vrt(raw_path.name, grid, bands, job_hash), "utf-8"))
    options = {"COMPRESS": "DEFLATE", "LEVEL": 1, "BIGTIFF": "IF_SAFER", "NUM_THREADS": count_usable_cores()}
    if bands.class_names:
        options |= {"RESAMPLING": "NEAREST"}
    else:
        options |= {"RESAMPLING": "AVERAGE", "PREDICTOR": "YES"}
    with decode_budget.reserve_bytes(_BLOCK_CACHE_BYTES), create_gdal_environment(GDAL_PAM_ENABLED="YES"):
        previous_cache_bytes = get_gdal_config("GDAL_CACHEMAX")
        set_gdal_config("GDAL_CACHEMAX", min(previous_cache_bytes, _BLOCK_CACHE_BYTES))
        try:
            rasterio.shutil.copy(vrt_path, output_path, driver="COG", **options)
            check_raster_complete(str(output_path))  # rasterio misses errors on GDAL's threads.
        except (RasterioError, CPLE_BaseError, SourceError) as error:
            raise OSError(str(error)) from error
        finally:
            set_gdal_config("GDAL_CACHEMAX", previous_cache_bytes)


def read_job_hash(path: Path) -> str | None:
    """Return the `job_hash` with which `write_cog` wrote `path`, or None for any other file."""

    def read_tag_and_shape(raster: DatasetReader) -> tuple[str, Shape]:
        return str(raster.tags().get(_JOB_TAG, "")), raster.shape

    try:
        with decode_budget.reserve_bytes(HEADER_WORKING_BYTES):
            file = SourceFile.from_address(str(path))
            check_raster_complete(file.address)
            tag, shape = call_with_raster(file, read_tag_and_shape, georeferenced=False)
    except SourceError:
        return None
    job_hash, _, recorded_shape = tag.partition(" ")
    return job_hash if recorded_shape == str(shape) else None  # GDAL's programs copy the tag to cropped outputs.


def _create_vrt(raw_filename: str, grid: Grid, bands: MapBands, job_hash: str) -> Element:
    """Return a VRT that describes the raw file, which must be in the VRT's directory."""
    root = Element("VRTDataset", rasterXSize=str(grid.width), rasterYSize=str(grid.height))
    _add_element(_add_element(root, "Metadata"), "MDI", f"{job_hash} {grid.box.shape}", key=_JOB_TAG)
    _add_georeferencing(root, grid)
    gdal_type = typename_fwd[dtype_rev[bands.dtype]]
    item_bytes = np.dtype(bands.dtype).itemsize
    for band_index, band_name in enumerate(bands.band_names):
        band = _add_element(root, "VRTRasterBand", dataType=gdal_type, band=band_index + 1, subClass="VRTRawRasterBand")
        _add_element(band, "SourceFilename", raw_filename, relativeToVRT=1)
        _add_element(band, "ImageOffset", band_index * item_bytes)
        _add_element(band, "PixelOffset", bands.pixel_bytes)
        _add_element(band, "LineOffset", bands.pixel_bytes * grid.width)
        _add_element(band, "Description", band_name)
        _add_element(band, "NoDataValue", bands.nodata)
        if bands.class_names:
            _add_classes(band, bands)
    return root


def _add_georeferencing(root: Element, grid: Grid) -> None:
    if grid.crs:
        _add_element(root, "SRS", grid.crs)
    if grid.is_georeferenced:
        _add_element(root, "GeoTransform", ", ".join(map(repr, grid.transform.to_gdal())))
    control_points = grid.control_points
    if control_points and control_points.rpcs:
        metadata = _add_element(root, "Metadata", domain="RPC")
        for key, text in json.loads(control_points.rpcs).items():
            _add_element(metadata, "MDI", text, key=key)
    elif control_points:
        gcp_list = _add_element(root, "GCPList", Projection=control_points.crs or "")
        for index, (column, row, x, y, z) in enumerate(control_points.decode_points().tolist()):
            _add_element(gcp_list, "GCP", Id=index + 1, Pixel=column, Line=row, X=x, Y=y, Z=z)


def _add_classes(band: Element, bands: MapBands) -> None:
    """Add the color table, and the class names both as band metadata and as GDAL's category names."""
    _add_element(band, "ColorInterp", "Palette")
    metadata = _add_element(band, "Metadata")
    categories = _add_element(band, "CategoryNames")
    color_table = _add_element(band, "ColorTable")
    for class_index, (name, (red, green, blue)) in enumerate(zip(bands.class_names, bands.class_colors, strict=True)):
        _add_element(metadata, "MDI", name, key=f"CLASS_{class_index}")
        _add_element(categories, "Category", name)
        _add_element(color_table, "Entry", c1=red, c2=green, c3=blue, c4=255)


def _add_element(parent: Element, tag: str, text: object = "", **attributes: object) -> Element:
    element = SubElement(parent, tag, {key: str(value) for key, value in attributes.items()})
    element.text = str(text)
    return element
