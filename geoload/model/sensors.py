"""Sensors that give the same band names to different wavelengths."""

import re
from collections.abc import Iterable

from geoload.model.band_names import normalize_band_name

_PATH_PATTERNS = {
    "Landsat 4-7": r"L[ET]0[457]_",
    "Landsat 8-9": r"L[COT]0[89]_|\.L30\.",
    "Sentinel-2": r"S2[A-D]_|\.S30\.",
}
_MATCHING_BAND_NUMBERS = {
    frozenset({"Landsat 4-7", "Landsat 8-9"}): ("7", "8"),
    frozenset({"Landsat 8-9", "Sentinel-2"}): ("1", "2", "3", "4"),
}
_PRODUCT_BAND_PATTERN = r"(?:s[rt]_)?b(\d+a?)"


def find_sensor(paths: Iterable[str]) -> str | None:
    """Return the sensor that every path names, or None. The last product id in a path decides."""
    pattern = re.compile(".*(?:" + "|".join(f"({text})" for text in _PATH_PATTERNS.values()) + ")")
    group_indices = set()
    for path in paths:
        match = pattern.match(path.partition("?")[0])
        if match is None or match.lastindex is None:
            return None
        group_indices.add(match.lastindex)
    if len(group_indices) != 1:
        return None
    return list(_PATH_PATTERNS)[group_indices.pop() - 1]


def list_conflicting_bands(bands: Iterable[str], sensor: str | None, other_sensor: str | None) -> list[str]:
    """Return the `bands` that are different wavelengths in the two sensors. An unknown sensor has no conflicts."""
    if sensor is None or other_sensor is None or sensor == other_sensor:
        return []
    matching_numbers = _MATCHING_BAND_NUMBERS.get(frozenset({sensor, other_sensor}), ())
    conflicts = []
    for band in bands:
        match = re.fullmatch(_PRODUCT_BAND_PATTERN, normalize_band_name(band))
        if match and match[1] not in matching_numbers:
            conflicts.append(band)
    return conflicts
