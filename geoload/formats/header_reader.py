"""Reading the header of a raster file, and rejecting files that cannot be read as imagery."""

import json
import math
import re
from dataclasses import replace

import numpy as np
from rasterio._err import CPLE_BaseError
from rasterio.enums import MaskFlags
from rasterio.io import DatasetReader
from rasterio.transform import RPCTransformer

from geoload.errors import LayoutError, SourceError
from geoload.executors.byte_budget import decode_budget
from geoload.filesystems.urls import is_url
from geoload.formats.alpha import classify_alpha_band
from geoload.formats.crs import normalize_crs
from geoload.formats.gdal import HEADER_WORKING_BYTES, call_with_raster
from geoload.formats.headers import MaskKind, RasterHeader
from geoload.formats.sidecars import check_sidecars, reject_unread_georeferencing
from geoload.formats.source_file import SourceFile
from geoload.formats.tiff_layout import TiffLayout, TiffTag
from geoload.formats.truncation import check_raster_complete
from geoload.model.control_points import encode_points

_MAX_BLOCK_BYTES = 2**33
# A block of more than `_ALWAYS_ALLOWED_BLOCK_BYTES` may be at most `_MAX_COMPRESSION_RATIO` times its file's size.
_ALWAYS_ALLOWED_BLOCK_BYTES = 2**29
_MAX_COMPRESSION_RATIO = 2000
_MAX_ITEM_BYTES = 8
_RPC_SAMPLES_PER_SIDE = 5
_PAGE_DESCRIPTION = re.compile(r"Page (\d+) \((\d+)P x (\d+)L")

_MAX_CACHED_HEADER_COUNT = 1024
_cached_headers: dict[tuple[TiffTag, ...], RasterHeader] = {}  # By the TIFF tags, which exclude the origin.


def read_header(file: SourceFile) -> RasterHeader:
    """Return the header of a raster's first page.

    The chips of a dataset mostly have equal TIFF tags except for their origin. GDAL then opens only the first, and the
    others reuse its header.
    """
    with decode_budget.reserve_bytes(HEADER_WORKING_BYTES):
        layout = check_raster_complete(file.address)
        cache_key = tuple(layout.tags) if layout.tags and layout.origin and not file.sidecars else ()
        cached_header = _cached_headers.get(cache_key)
        if cached_header is not None:
            file.check_unchanged()
            x, y = layout.origin
            a, b, _, d, e, _ = cached_header.transform
            return replace(cached_header, transform=[a, b, x, d, e, y])
        header = _read_header_with_gdal(file, layout)
    if cache_key and _is_reusable(header, layout):
        if len(_cached_headers) >= _MAX_CACHED_HEADER_COUNT:
            _cached_headers.clear()
        _cached_headers[cache_key] = header
    return header


def read_page_headers(file: SourceFile) -> dict[int, RasterHeader]:
    """Return the header of each page of a local TIFF, by its 1-based directory number."""
    first_header = read_header(file)
    headers = {1: first_header}
    if first_header.subdataset_count == 1:
        return headers
    if is_url(file.address):  # For each additional page, GDAL would request dozens of sidecars while holding the GIL.
        raise SourceError(
            f"{file}: has {first_header.subdataset_count} pages, and `pages: bands` reads only local files. "
            "Download it.",
            path=file,
        )
    with decode_budget.reserve_bytes(HEADER_WORKING_BYTES):
        page_layout = TiffLayout(check_raster_complete(file.address).file_size)
        for page_number in call_with_raster(file, _list_page_numbers)[1:]:
            headers[page_number] = call_with_raster(
                file, lambda raster: _create_header(file.path, raster, page_layout), page_number=page_number
            )
    return headers


def _read_header_with_gdal(file: SourceFile, layout: TiffLayout) -> RasterHeader:
    check_sidecars(file, layout.file_size)
    header = call_with_raster(file, lambda raster: _create_header(file.path, raster, layout))
    if header.grid.transform.is_identity and not header.control_points:
        reject_unread_georeferencing(file, layout.file_size)
        return replace(header, is_document=layout.has_page_numbers)
    return header


def _is_reusable(header: RasterHeader, layout: TiffLayout) -> bool:
    """Return whether `header` is also that of any file with the same tags, apart from the origin.

    GDAL must have used the tie point unchanged, and nothing may depend on the pixels or on the file's size.
    """
    _, _, x, _, _, y = header.transform
    uses_tie_point = (x, y) == layout.origin and all(layout.origin)
    max_block_bytes = math.prod(header.block_shape) * header.band_count * _MAX_ITEM_BYTES
    return uses_tie_point and not header.alpha_band_number and max_block_bytes <= _ALWAYS_ALLOWED_BLOCK_BYTES


def _create_header(path: str, raster: DatasetReader, layout: TiffLayout) -> RasterHeader:
    dtype = raster.dtypes[0]
    if dtype.startswith("complex"):
        raise LayoutError(
            f"{path}: holds complex values ({dtype}), and a model's input must be real. "
            "Write amplitude and phase, or the real and imaginary parts, as separate bands.",
            path=path,
        )
    _check_block_size(path, raster, layout.file_size)
    color_interpretations = [interpretation.name for interpretation in raster.colorinterp]
    alpha_band_number = color_interpretations.index("alpha") + 1 if "alpha" in color_interpretations[1:] else None
    return RasterHeader(
        shape=list(raster.shape),
        block_shape=_get_block_shape(raster, layout.rows_per_strip),
        transform=list(raster.transform[:6]),
        crs=normalize_crs(raster.crs.to_wkt()) if raster.crs else None,
        dtype="float32" if dtype == "float16" else dtype,  # The conversion is exact, and Numba has no float16.
        descriptions=[(description or "").strip() or None for description in raster.descriptions],
        color_interpretations=color_interpretations,
        nodata=list(raster.nodatavals),
        scales=list(raster.scales),
        offsets=list(raster.offsets),
        mask_kind=_get_mask_kind(raster),
        alpha_band_number=alpha_band_number,
        alpha_usage=classify_alpha_band(raster, alpha_band_number) if alpha_band_number else None,
        subdataset_count=len(_list_page_numbers(raster)),
        processing_baseline=raster.tags().get("PROCESSING_BASELINE"),
        control_points=_read_control_points(raster) if raster.transform.is_identity else None,
    )


def _check_block_size(path: str, raster: DatasetReader, file_size: int) -> None:
    """Raise `SourceError` if one decoded block would take an implausible amount of memory."""
    block_bytes = math.prod(raster.block_shapes[0]) * raster.count * np.dtype(raster.dtypes[0]).itemsize
    max_block_bytes = min(_MAX_BLOCK_BYTES, max(_ALWAYS_ALLOWED_BLOCK_BYTES, _MAX_COMPRESSION_RATIO * file_size))
    if block_bytes > max_block_bytes:
        raise SourceError(
            f"{path}: declares {raster.count:,} x {raster.height:,} x {raster.width:,} values in blocks of "
            f"{block_bytes:,} bytes, in a file of {file_size:,} bytes. A block is decoded as a unit, so write smaller "
            "ones with `gdal_translate -co TILED=YES`.",
            path=path,
        )


def _get_block_shape(raster: DatasetReader, rows_per_strip: int) -> list[int]:
    """Return the shape of the decoded blocks, which is larger than GDAL reports for a tall compressed strip."""
    block_shape = raster.block_shapes[0]
    if raster.compression and block_shape == (1, raster.width) and rows_per_strip > 1:
        return [min(rows_per_strip, raster.height), raster.width]
    return list(block_shape)


def _get_mask_kind(raster: DatasetReader) -> MaskKind:
    flags_by_band = raster.mask_flag_enums
    first_flags = flags_by_band[0]
    if MaskFlags.per_dataset in first_flags and MaskFlags.alpha not in first_flags:
        return "dataset"
    if not all(flags_by_band):
        return "each band"
    if MaskFlags.nodata in first_flags and raster.dtypes[0] in ("int64", "uint64"):
        return "wide nodata"  # rasterio reports nodata as a float, which cannot represent every 64-bit integer.
    return None


def _list_page_numbers(raster: DatasetReader) -> list[int]:
    """Return the TIFF directories that are pages. A directory that is smaller on both axes is a thumbnail."""
    page_numbers = [1]
    for description in raster.tags(ns="SUBDATASETS").values():  # GDAL omits flagged overviews and masks.
        match = _PAGE_DESCRIPTION.match(description)
        if match:
            page_number, width, height = map(int, match.groups())
            if page_number > 1 and (width >= raster.width or height >= raster.height):
                page_numbers.append(page_number)
    return page_numbers


def _read_control_points(raster: DatasetReader) -> list[str | None] | None:
    """Return the fields of `ControlPoints`. GCPs take precedence over RPCs, as they do in gdalwarp."""
    gcps, crs = raster.gcps
    if gcps:
        points = np.array([(gcp.col, gcp.row, gcp.x, gcp.y, gcp.z or 0) for gcp in gcps])
        return [normalize_crs(crs.to_wkt()) if crs else None, encode_points(points), None]
    metadata = raster.tags(ns="RPC")
    if not metadata:
        return None
    fractions = np.linspace(0, 1, _RPC_SAMPLES_PER_SIDE)
    columns = np.tile(fractions * raster.width, len(fractions))
    rows = np.repeat(fractions * raster.height, len(fractions))
    try:
        rpcs = raster.rpcs
        heights = np.full(len(rows), rpcs.height_off)
        with RPCTransformer(rpcs) as transformer:
            xs, ys = transformer.xy(rows, columns, heights, offset="ul")
    except (KeyError, ValueError, CPLE_BaseError):  # GDAL cannot use incomplete RPCs either.
        return None
    return ["EPSG:4326", encode_points(np.column_stack([columns, rows, xs, ys, heights])), json.dumps(metadata)]
