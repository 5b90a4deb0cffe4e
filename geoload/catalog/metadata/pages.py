"""Handling of TIFF files with several pages, according to the layer's key `pages`."""

from dataclasses import replace

from geoload.catalog.discovery.entries import FileEntry
from geoload.catalog.discovery.layer_source import LayerSource
from geoload.catalog.metadata.headers import ExplainError, HeaderCache, OpenedRasters
from geoload.errors import AmbiguousSourceError, GeoloadError, LayoutError
from geoload.formats.headers import RasterHeader
from geoload.formats.source_file import SourceFile

_TRANSPOSE_HINT = "Save it with its bands first, as in `tifffile.imwrite(path, array.transpose(2, 0, 1))`."


def open_rasters(
    source: LayerSource, header_cache: HeaderCache, entries: list[FileEntry], explain_error: ExplainError
) -> OpenedRasters:
    """Return the files and headers of `entries`. With `pages: bands`, a header describes all pages of its file."""
    if source.config.pages == "bands":
        return header_cache.read_headers(
            entries, (source.cache_key, "pages: bands"), RasterHeader, _read_pages_as_bands, explain_error
        )
    opened = header_cache.read_raster_headers(entries, source.cache_key, explain_error)
    if source.config.pages is None:
        _report_multipage_files(source, opened)
    return opened


def _report_multipage_files(source: LayerSource, opened: OpenedRasters) -> None:
    """Warn about scanned documents, and report an error for the first other file with several pages."""
    for file, header in opened.values():
        if header.subdataset_count == 1:
            continue
        if not header.is_document or _are_pages_rows(header):
            source.diagnostics.report_error(_create_multipage_error(source, file, header))
            break
        source.diagnostics.report_warning(
            f"{file}: is a document of {header.subdataset_count} pages, and only the first is read. In a config, "
            "`pages: bands` reads all, and `pages: first` confirms this."
        )


def _create_multipage_error(source: LayerSource, file: SourceFile, header: RasterHeader) -> GeoloadError:
    if _are_pages_rows(header):
        return _create_axis_order_error(file, header)
    height, width = header.shape
    return AmbiguousSourceError(
        f"{file}: has {header.subdataset_count} pages, and the first is {height} x {width} px. In layer "
        f"{source.name!r} of a config, set `pages: bands` to read each page as bands, or `pages: first` to read only "
        f"the first. If it is a (height, width, bands) array, neither is right. {_TRANSPOSE_HINT}",
        source.location.join_key("pages").key,
        path=file,
    )


def _are_pages_rows(header: RasterHeader) -> bool:
    """Return whether the file is a square (height, width, bands) array that was saved with one page for each row."""
    height, width = header.shape
    return header.subdataset_count == height > width and header.band_count == 1


def _create_axis_order_error(file: SourceFile, header: RasterHeader) -> LayoutError:
    height, width = header.shape
    return LayoutError(
        f"{file}: has {header.subdataset_count} pages of {height} x {width} px, so it is a (height, width, bands) "
        f"array whose rows were saved as pages. {_TRANSPOSE_HINT}",
        path=file,
    )


def _read_pages_as_bands(file: SourceFile) -> RasterHeader:
    """Return one header whose bands are those of all pages in order."""
    from geoload.formats.header_reader import read_page_headers  # A warm cache needs no GDAL.

    page_headers = read_page_headers(file)
    first_page = page_headers[1]
    if len(page_headers) == 1:
        return first_page
    if _are_pages_rows(first_page):
        raise _create_axis_order_error(file, first_page)
    for page_number, page in page_headers.items():
        conflict = _describe_conflict(page, first_page)
        if conflict:
            raise LayoutError(
                f"{file}: page {page_number} {conflict}, so its pages cannot be read as bands. Set `pages: first`, "
                f"or extract each page with `gdal_translate GTIFF_DIR:{page_number}:FILE`.",
                path=file,
            )
    pages = page_headers.values()
    # Array writers put GDAL's tags on the first page only, where they describe the whole file.
    nodata_pages = [page if set(page.nodata) != {None} else first_page for page in pages]
    scaled_pages = [page if set(page.scales) != {1} or set(page.offsets) != {0} else first_page for page in pages]
    return replace(
        first_page,
        descriptions=[description for page in pages for description in page.descriptions],
        color_interpretations=[color for page in pages for color in page.color_interpretations],
        nodata=[value for page in nodata_pages for value in page.nodata],
        scales=[scale for page in scaled_pages for scale in page.scales],
        offsets=[offset for page in scaled_pages for offset in page.offsets],
        page_numbers=list(page_headers),
    )


def _describe_conflict(page: RasterHeader, first_page: RasterHeader) -> str | None:
    """Return why `page` cannot be stacked with the first page, or None if it can."""
    if page.mask_kind or page.alpha_band_number:
        return "has a mask or an alpha band"
    layout = (page.band_count, *page.shape, page.dtype)
    first_layout = (first_page.band_count, *first_page.shape, first_page.dtype)
    if layout != first_layout:
        return f"has the band count, height, width and dtype {layout}, and the first has {first_layout}"
    if (page.grid.is_georeferenced or page.control_points) and page.grid != first_page.grid:
        return "differs from the first in its georeferencing"
    return None
