"""Detection of files that a pattern is intended to include, but that it cannot match or read."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from geoload.catalog.discovery.files import remove_download_suffix, walk_files
from geoload.catalog.discovery.name_matching import replace_tiff_suffix
from geoload.catalog.discovery.template import FieldValues, PathTemplate
from geoload.errors import SourceError
from geoload.model.band_names import normalize_band_name

_PRODUCT_ARCHIVE = re.compile(r"(.*)\.SAFE\.zip|(.*/S[12][A-D]_[^/]*)\.zip")


@dataclass
class SkippedFiles:
    """The files that nearly match a pattern. They are reported unless another pattern or layer uses them.

    Both mappings have a message for each address, which continues a sentence whose subject is the file.
    """

    unmatched: dict[str, str] = field(default_factory=dict)  # These cause warnings.
    misspelled: dict[str, str] = field(default_factory=dict)  # These cause errors.


def find_stale_downloads(addresses: Collection[str]) -> set[str]:
    """Return the unfinished downloads whose finished file is in `addresses`. Raise `SourceError` for any other."""
    downloads = {address for address in addresses if remove_download_suffix(address) != address}
    if not downloads:
        return downloads
    all_addresses = set(addresses)
    unfinished = sorted(address for address in downloads if remove_download_suffix(address) not in all_addresses)
    if unfinished:
        raise SourceError(
            f"{unfinished[0]}: is an unfinished download ({len(unfinished):,} in all), so the source is incomplete. "
            "Finish the download, or delete the file.",
            path=unfinished[0],
        )
    return downloads


def find_zipped_products(directory: str, glob: str, addresses: Collection[str]) -> list[str]:
    """Return the archives of the SAFE directories that `glob` names, except those that contain one of `addresses`."""
    product_glob, separator, _ = glob.partition(".SAFE/")
    if not separator:
        return []
    extracted_products = {address.rpartition(".SAFE/")[0] for address in addresses}
    archives = []
    for archive in walk_files(directory, f"{product_glob}*.zip".split("/"), recursive=False):
        match = _PRODUCT_ARCHIVE.fullmatch(archive)
        if match and (match[1] or match[2]) not in extracted_products:
            archives.append(archive)
    return sorted(archives)


def find_misspelled_files(
    template: PathTemplate,
    unmatched_paths: Mapping[str, str],
    matches: Sequence[FieldValues],
    scene_values: Sequence[FieldValues],
) -> list[str]:
    """Return the addresses that would add a scene, band or date except for their case, TIFF suffix or date format.

    `unmatched_paths` has the relative paths that do not match `template`, by address. `matches` has the field values
    of the files that do. Unless `scene_values` is empty, a file counts only if it has all values of one of its items.
    """
    lenient_template = template.make_lenient()
    lenient_matches = []
    for address, path in unmatched_paths.items():
        lenient_path = replace_tiff_suffix(path.lower(), template.text)
        lenient_matches += [(address, match) for match in lenient_template.match_path(lenient_path)]
    if not lenient_matches:
        return []
    matched_keys = {_get_lowercase_values(match, template.field_names) for match in matches}
    matched_bands = {normalize_band_name(match.get("band", "")) for match in matches}
    scene_values = scene_values or [{}]
    join_fields = list(scene_values[0])
    join_keys = {_get_lowercase_values(values, join_fields) for values in scene_values}
    return [
        address
        for address, match in lenient_matches
        if _get_lowercase_values(match, template.field_names) not in matched_keys
        and normalize_band_name(match.get("band", "")) in matched_bands
        and _get_lowercase_values(match, join_fields) in join_keys
    ]


def _get_lowercase_values(field_values: FieldValues, field_names: list[str]) -> tuple[str, ...]:
    return tuple(field_values[name].lower() for name in field_names)
