"""The decision whether a band that is tagged as alpha is a mask or data. Near infrared is often mistagged so."""

from collections.abc import Collection, Mapping

from geoload.catalog.diagnostics import Diagnostics
from geoload.catalog.metadata.headers import OpenedRasters
from geoload.errors import LayoutError
from geoload.formats.headers import RasterHeader
from geoload.formats.source_file import SourceFile


def find_alpha_masks(
    headers: Mapping[SourceFile, RasterHeader], declared_names: list[str] | None
) -> dict[SourceFile, int]:
    """Return the 1-based number of the alpha band of each file in which that band is read as a mask.

    With `declared_names`, it is a mask if it is the only band without a name. Otherwise its pixels decide.
    """
    alpha_band_numbers = {
        file: header.alpha_band_number for file, header in headers.items() if header.alpha_band_number
    }
    if declared_names:
        band_count = len(declared_names) + 1
        return {file: number for file, number in alpha_band_numbers.items() if headers[file].band_count == band_count}
    file_by_usage = {headers[file].alpha_usage: file for file in alpha_band_numbers}
    if "mask" in file_by_usage and "data" in file_by_usage:
        raise LayoutError(
            f"{file_by_usage['data']}: its band tagged alpha looks like data, but the one in {file_by_usage['mask']} "
            "looks like a mask. Name the bands in a config: all of them to read it as data, or all others to mask.",
            path=file_by_usage["data"],
        )
    if "mask" in file_by_usage or set(file_by_usage) == {"empty file"}:
        return alpha_band_numbers
    return {}


def report_alpha_usage(diagnostics: Diagnostics, opened: OpenedRasters, masked_files: Collection[SourceFile]) -> None:
    """Add a note on how each alpha band is read. In `masked_files` it is a mask."""
    for file, header in opened.values():
        if not header.alpha_band_number:
            continue
        if file in masked_files:
            usage = "a mask. To read it as data, name all bands in a config."
        else:
            usage = "data. To read it as a mask, name only the other bands in a config."
        diagnostics.add_note(f"Band {header.alpha_band_number} is tagged alpha and is read as {usage}")
