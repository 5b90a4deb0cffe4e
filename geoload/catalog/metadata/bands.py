"""The matching of bands across files, by count, dtype, description and color interpretation."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from geoload.errors import LayoutError
from geoload.formats.headers import RasterHeader
from geoload.formats.source_file import SourceFile
from geoload.model.band_names import normalize_band_name
from geoload.utils.formatting import format_count, format_list

_RGB_COLORS = {"red", "green", "blue"}

type _Headers = Mapping[SourceFile, RasterHeader]
type _RejectFile = Callable[[SourceFile, LayoutError], None]


class _DataBands(NamedTuple):
    """The bands of a file, except an alpha mask."""

    names: tuple[str, ...]
    band_numbers: tuple[int, ...]
    has_descriptions: bool


def match_bands(
    headers: _Headers,
    alpha_band_numbers: Mapping[SourceFile, int],
    declared_names: list[str] | None,
    reject_file: _RejectFile,
    *,
    require_same_dtype: bool,
) -> tuple[list[str], dict[SourceFile, list[int]]]:
    """Return the band names, and for each consistent file the 1-based numbers of those bands.

    The names are `declared_names`, or else those of the first consistent file. `reject_file` is called for each file
    that is inconsistent with the others, and may raise.
    """
    bands_by_file = _describe_files(headers, alpha_band_numbers)
    count_by_file = {file: format_count(len(bands.names), "band") for file, bands in bands_by_file.items()}
    files = _select_majority(count_by_file, reject_file)
    if require_same_dtype:
        files = _select_majority({file: f"dtype {headers[file].dtype}" for file in files}, reject_file)
    first_file = files[0]
    first_names = bands_by_file[first_file].names
    if declared_names and len(declared_names) != len(first_names):
        raise LayoutError(
            f"{first_file}: has {len(first_names)} bands, but the config's `bands` names {len(declared_names)}. Name "
            "every band of the file there, in order, and choose among them with `TileDataset(bands=...)`.",
            path=first_file,
        )
    band_names = declared_names or list(first_names)
    matcher = _BandMatcher(band_names, bool(declared_names), first_file)
    band_numbers = {}
    for file in files:
        try:
            band_numbers[file] = matcher.get_band_numbers(file, bands_by_file[file])
        except LayoutError as error:
            reject_file(file, error)
    if not declared_names and are_default_names(band_names):
        _check_color_order(headers, reject_file)
    return band_names, band_numbers


def are_default_names(band_names: Sequence[str]) -> bool:
    """Return whether the names are "1", "2" and so on, which unnamed bands get."""
    return tuple(band_names) == _create_default_names(len(band_names))


class _BandMatcher:
    """Finds a layer's bands in each file: by name if the file has the same names, and otherwise by index."""

    def __init__(self, band_names: list[str], are_declared: bool, first_file: SourceFile) -> None:
        self._band_names = band_names
        self._keys = [normalize_band_name(name) for name in band_names]
        self._are_declared = are_declared
        self._first_file = first_file
        self._band_numbers: dict[_DataBands, list[int]] = {}
        # For each set of names that the config replaces, the first file that has it, and that file's order of them.
        self._renamed_files: dict[frozenset[str], tuple[SourceFile, tuple[str, ...]]] = {}

    def get_band_numbers(self, file: SourceFile, bands: _DataBands) -> list[int]:
        """Return the number in `file` of each band of the layer. Raise `LayoutError` if its names conflict."""
        band_numbers = self._band_numbers.get(bands)
        if band_numbers is None:
            band_numbers = self._compute_band_numbers(file, bands)
            self._band_numbers[bands] = band_numbers
        return band_numbers

    def _compute_band_numbers(self, file: SourceFile, bands: _DataBands) -> list[int]:
        index_by_key = {normalize_band_name(name): index for index, name in enumerate(bands.names)}
        has_same_names = index_by_key.keys() == set(self._keys)
        is_named = not are_default_names(bands.names)
        if is_named and has_same_names:
            return [bands.band_numbers[index_by_key[key]] for key in self._keys]
        context = f"{file}: names its bands {format_list(bands.names)}"
        if not self._are_declared and not has_same_names:
            raise LayoutError(
                f"{context}, but {self._first_file} has {format_list(self._band_names)}. If they are the same bands in "
                "the same order, name them in a config (`bands:`). Otherwise use separate layers or sources.",
                path=file,
            )
        has_moved_name = any(index_by_key.get(key, index) != index for index, key in enumerate(self._keys))
        if bands.has_descriptions and has_moved_name:
            raise LayoutError(
                f"{context}, but the config's `bands` assigns some of those names to different bands: "
                f"{format_list(self._band_names)}. List them in the file's order.",
                path=file,
            )
        if is_named:
            other_file, other_names = self._renamed_files.setdefault(frozenset(index_by_key), (file, bands.names))
            if list(index_by_key) != [normalize_band_name(name) for name in other_names]:
                raise LayoutError(
                    f"{context}, and {other_file} has them as {format_list(other_names)}, so the config's new names "
                    "cannot apply to both orders. Use the files' names in `bands`, or remove it.",
                    path=file,
                )
        return list(bands.band_numbers)


def _describe_files(headers: _Headers, alpha_band_numbers: Mapping[SourceFile, int]) -> dict[SourceFile, _DataBands]:
    """Return the data bands of each file. Most files have equal descriptions, so each result is computed once."""
    bands_by_description: dict[object, _DataBands] = {}
    bands_by_file = {}
    for file, header in headers.items():
        alpha_band_number = alpha_band_numbers.get(file)
        key = (alpha_band_number, *header.descriptions)
        if key not in bands_by_description:
            bands_by_description[key] = _list_data_bands(header, alpha_band_number)
        bands_by_file[file] = bands_by_description[key]
    return bands_by_file


def _list_data_bands(header: RasterHeader, alpha_band_number: int | None) -> _DataBands:
    """Return the bands with their descriptions as names, or with default names if the descriptions are not unique."""
    band_numbers = tuple(number for number in range(1, header.band_count + 1) if number != alpha_band_number)
    default_names = _create_default_names(len(band_numbers))
    names = tuple(
        header.descriptions[number - 1] or default_name
        for number, default_name in zip(band_numbers, default_names, strict=True)
    )
    if len(set(map(normalize_band_name, names))) < len(names):
        names = default_names
    return _DataBands(names, band_numbers, any(header.descriptions))


def _create_default_names(band_count: int) -> tuple[str, ...]:
    return tuple(str(number) for number in range(1, band_count + 1))


def _select_majority(property_by_file: Mapping[SourceFile, str], reject_file: _RejectFile) -> list[SourceFile]:
    """Return the files that have the most common property, and reject the others."""
    common_property, _ = Counter(property_by_file.values()).most_common(1)[0]
    majority_files = [file for file, text in property_by_file.items() if text == common_property]
    outlier_files = [file for file, text in property_by_file.items() if text != common_property]
    count_sentence = f" In all, {len(outlier_files):,} differ." if len(outlier_files) > 1 else ""
    for file in outlier_files:
        message = (
            f"{file}: has {property_by_file[file]}, but {majority_files[0]} has {common_property}.{count_sentence} "
            "All files of a layer must agree. Convert or exclude it; if it is a label or from another sensor, "
            "`geoload init` writes a config."
        )
        reject_file(file, LayoutError(message, path=file))
    return majority_files


def _check_color_order(headers: _Headers, reject_file: _RejectFile) -> None:
    """Reject a file whose first three bands are tagged red, green and blue in another order than another file's."""
    file_by_order = {}
    for file, header in headers.items():
        colors = header.color_interpretations[: len(_RGB_COLORS)]
        if set(colors) == _RGB_COLORS:
            file_by_order[", ".join(colors)] = file
    if len(file_by_order) > 1:
        first_order, second_order, *_ = file_by_order
        file = file_by_order[second_order]
        message = (
            f"{file}: its bands are tagged {second_order}, but those of {file_by_order[first_order]} {first_order}. "
            "Reorder them with `gdal_translate -b`, or, if only the tags are wrong, name the bands in a config "
            "(`bands:`)."
        )
        reject_file(file, LayoutError(message, path=file))
