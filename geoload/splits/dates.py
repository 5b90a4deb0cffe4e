"""The acquisition dates of scenes, from their metadata, paths and ids."""

import re
from collections.abc import Callable, Container, Mapping

from geoload.catalog.model import Catalog
from geoload.catalog.paths import find_common_directory
from geoload.model.layer import Series
from geoload.utils.formatting import format_date

_DATE = re.compile(
    r"(?<![0-9])(?P<year>(?:19|20)[0-9]{2})(?P<separator>[-_./]?)(?P<month>0[1-9]|1[0-2])(?P=separator)"
    r"(?P<day>0[1-9]|[12][0-9]|3[01])(?![0-9])"
)
_YEAR = re.compile(r"(?<![0-9])(?:19[4-9]|20[0-3])[0-9](?![0-9])")
_DATE_COLUMNS = ("date", "datetime", "time")


def read_declared_dates(catalog: Catalog) -> dict[str, str]:
    """Return the dates that the `scenes` table or STAC items declare, by scene id. The table takes precedence."""
    dates = {
        entry.scene_id: entry.stac_properties.get("datetime") for entry in catalog.entries if entry.stac_properties
    }
    for column in _DATE_COLUMNS:
        dates |= {scene_id: row[column] for scene_id, row in catalog.scene_fields.items() if row.get(column)}
    return {scene_id: str(date) for scene_id, date in dates.items() if scene_id and date}


def find_dates(
    id_by_scene: Mapping[int, str],
    series: Series | None,
    declared_dates: Mapping[str, str],
    get_path: Callable[[int], str],
) -> dict[int, set[str]]:
    """Return the dates of the scenes in `id_by_scene`, by scene index. A scene without a known date is omitted.

    A year counts as a date only if every scene has one and none has a full date, since any four digits can resemble a
    year. A date in the directory that is common to all scenes is ignored.
    """
    if series:
        return _get_series_dates(id_by_scene, series)
    path_by_scene = {scene: get_path(scene) for scene in id_by_scene}
    prefix_length = len(find_common_directory([path.rpartition("/")[0] for path in path_by_scene.values()]))
    texts_by_scene = {}
    for scene, scene_id in id_by_scene.items():
        path = path_by_scene[scene][prefix_length:]
        texts_by_scene[scene] = [declared_dates.get(scene_id, ""), *reversed(path.split("/")), path, scene_id]
    date_matches = _find_first_matches(_DATE, texts_by_scene)
    if date_matches:
        return {scene: {"-".join(match.group("year", "month", "day"))} for scene, match in date_matches.items()}
    year_matches = _find_first_matches(_YEAR, texts_by_scene)
    if len(year_matches) < len(id_by_scene):
        return {}
    return {scene: {match.group()} for scene, match in year_matches.items()}


def _get_series_dates(scenes: Container[int], series: Series) -> dict[int, set[str]]:
    dates_by_scene: dict[int, set[str]] = {}
    for scene, time in zip(series.scene_indices.tolist(), series.times.tolist(), strict=True):
        if scene in scenes:
            date, _, _ = format_date(time).partition("T")
            dates_by_scene.setdefault(scene, set()).add(date)
    return dates_by_scene


def _find_first_matches(pattern: re.Pattern[str], texts_by_scene: Mapping[int, list[str]]) -> dict[int, re.Match[str]]:
    """Return the first match of `pattern` in the texts of each scene that has one."""
    match_by_scene = {}
    for scene, texts in texts_by_scene.items():
        for text in texts:
            match = pattern.search(text)
            if match:
                match_by_scene[scene] = match
                break
    return match_by_scene
