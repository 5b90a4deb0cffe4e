"""Identification of the products of one scene and date: the files of each, and their order of processing."""

import re
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from geoload.catalog.discovery.entries import FileEntry
from geoload.catalog.tables.decimals import parse_number
from geoload.filesystems.urls import redact_url

ITEM_ID_PROPERTY = "geoload:item_id"  # The key of an item's id in `FileEntry.stac_properties`.
UNOFFICIAL_BASELINE = 99  # A Sentinel-2 baseline of at least this value does not indicate the order of processing.

_RESOLUTION = re.compile(r"(?<=[R_])[126]0m(?![a-z])")
_BASELINE_PROPERTIES = ("s2:processing_baseline", "sentinel:processing_baseline")
_BASELINE_IN_NAME = re.compile(r"_N([0-9]{2})([0-9]{2})_")
_SENTINEL_2_GENERATION_TIME = re.compile(r"_N[0-9]{4}_[^/ ]*?([0-9]{8}T[0-9]{6})")
_LANDSAT_PROCESSING_DATE = re.compile(r"L[A-Z][0-9]{2}_L[0-9A-Z]{3}_[0-9]{6}_[0-9]{8}_([0-9]{8})_")
_EARTH_SEARCH_SEQUENCE = re.compile(r"S2[A-D]_[0-9A-Z]{4,5}_[0-9]{8}_([0-9]+)_L[12]")
_PROCESSING_LEVEL = re.compile(r"(?<=_)(?:MSI)?L([12])(?:[AC]|TP|GT|GS|SP|SR)(?![A-Za-z0-9])")


class ProcessingRank(NamedTuple):
    """The sort key of a product's processings, most significant first. Later is greater, and None is unknown."""

    baseline: float | None
    generation_time: float | None
    sequence_number: float | None
    created_time: float | None
    updated_time: float | None


def group_by_product(entries: Sequence[FileEntry]) -> list[list[FileEntry]]:
    """Group the files of one scene and date by STAC item, or else by their path without band and resolution."""
    band_file_keys = sorted({entry.band_file_key for entry in entries if entry.band_file_key}, key=len, reverse=True)
    band_regex = re.compile("|".join(map(re.escape, band_file_keys)))
    products: dict[str, list[FileEntry]] = {}
    for entry in entries:
        key = entry.stac_properties.get(ITEM_ID_PROPERTY) or _RESOLUTION.sub(
            "", band_regex.sub("", redact_url(entry.address))
        )
        products.setdefault(key, []).append(entry)
    return list(products.values())


def belongs_to_product(quality_entry: FileEntry, product: FileEntry, products: Sequence[FileEntry]) -> bool:
    """Return whether a quality file masks `product`, one of the `products` of a scene and date.

    It belongs to its STAC item, or else to the products whose paths share the most words with its own.
    """
    if ITEM_ID_PROPERTY in quality_entry.stac_properties:
        return bool(quality_entry.stac_properties[ITEM_ID_PROPERTY] == product.stac_properties[ITEM_ID_PROPERTY])
    quality_words = _count_words(quality_entry)
    scores = {entry.address: (quality_words & _count_words(entry)).total() for entry in products}
    return scores[product.address] == max(scores.values())


def list_baselines(entry: FileEntry, baseline_tag: str | None) -> list[object]:
    """Return the candidates for a Sentinel-2 product's processing baseline, most reliable first. Some are None."""
    name_baselines = map(".".join, reversed(_BASELINE_IN_NAME.findall(_join_names(entry))))
    return [baseline_tag, *map(entry.stac_properties.get, _BASELINE_PROPERTIES), *name_baselines]


def get_processing_rank(entry: FileEntry, baseline_tag: str | None) -> ProcessingRank:
    """Return the rank of the product of `entry`, from its STAC item, its path and its `baseline_tag`."""
    properties = entry.stac_properties
    names = _join_names(entry)
    baselines = [*list_baselines(entry, baseline_tag), properties.get("processing:version")]
    times = [properties.get("s2:generation_time"), properties.get("processing:datetime")]
    times += reversed(_SENTINEL_2_GENERATION_TIME.findall(names) + _LANDSAT_PROCESSING_DATE.findall(names))
    sequences = [properties.get("s2:sequence"), *_EARTH_SEARCH_SEQUENCE.findall(names)]
    return ProcessingRank(
        baseline=_find_number(baselines, UNOFFICIAL_BASELINE),
        generation_time=_find_timestamp(times),
        sequence_number=_find_number(sequences),
        created_time=_find_timestamp([properties.get("created")]),
        updated_time=_find_timestamp([properties.get("updated")]),
    )


def find_processing_level(entry: FileEntry) -> str | None:
    """Return "1" or "2" if the name of a Sentinel-2 or Landsat product gives its level."""
    levels = _PROCESSING_LEVEL.findall(_join_names(entry))
    return levels[-1] if levels else None


def _join_names(entry: FileEntry) -> str:
    """Return the file's path, followed by the names that its item gives the product."""
    product_names = [str(entry.stac_properties.get(key, "")) for key in (ITEM_ID_PROPERTY, "s2:product_uri")]
    return " ".join([redact_url(entry.address), *product_names])


def _count_words(entry: FileEntry) -> Counter[str]:
    return Counter(re.findall(r"[^\W_]+", redact_url(entry.address)))


def _find_number(candidates: Sequence[object], limit: float = float("inf")) -> float | None:
    """Return the first candidate that is a number below `limit`."""
    numbers = (parse_number(str(candidate)) for candidate in candidates)
    return next((number for number in numbers if number is not None and number < limit), None)


def _find_timestamp(candidates: Sequence[object]) -> float | None:
    """Return the POSIX seconds of the first candidate that is an ISO 8601 date."""
    for candidate in candidates:
        try:
            date = datetime.fromisoformat(str(candidate))
        except ValueError:
            continue
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
    return None
