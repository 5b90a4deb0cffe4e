"""The rules for splits that a config and its `scenes` table declare."""

import re
from dataclasses import dataclass, field, replace
from typing import Self

from geoload.catalog.model import Catalog
from geoload.catalog.paths import resolve_path
from geoload.catalog.tables.class_table import normalize_spelling
from geoload.catalog.tables.decimals import parse_number
from geoload.config.location import ConfigLocation
from geoload.config.model import Area, Config
from geoload.errors import ConfigError
from geoload.formats.source_file import SourceFile
from geoload.model.fingerprints import Fingerprint
from geoload.model.splits import SplitConflict
from geoload.splits.dates import read_declared_dates
from geoload.splits.keys import compute_key_prefixes

MIN_BLOCK_SIZE = 16
_MAX_SPLIT_COUNT = 100
_FRACTION_SUM_TOLERANCE = 0.011  # It accepts three fractions of 0.33.

type _Settings = dict[str, str | Area]


@dataclass(frozen=True, kw_only=True)
class SplitRules:
    """Everything besides the scenes that determines the splits. The defaults apply if a source declares none."""

    names: list[str] = field(default_factory=lambda: ["train", "val", "test"])
    fractions: dict[str, float] = field(default_factory=lambda: {"train": 0.8, "val": 0.1, "test": 0.1})
    listed: dict[int, str] = field(default_factory=dict)  # split names by scene index
    areas: dict[str, SourceFile] = field(default_factory=dict)  # vector files by split name
    groups: dict[int, str] = field(default_factory=dict)  # group names by scene index
    block: int = 1024  # the side of a split block, in pixels
    seed: int = 0
    is_declared: bool = False  # whether the source declares splits, groups, `block` or `seed`
    has_named_splits: bool = False  # whether `names` come from the config, its table or `{split}`
    format: int = 2  # Format 1 hashes ids, and divides every scene into blocks if one is larger than `block`.
    key_prefixes: dict[str, str] = field(default_factory=dict)  # as `compute_key_prefixes` returns them
    allow_overlap: bool = False
    dates: dict[str, str] = field(default_factory=dict)  # by scene id, from the table or STAC
    directories: bool | None = None  # whether directory names declare splits; None if the config does not say
    source_directory: str | None = None  # a directory of scenes, if the source has no training directory
    conflict: SplitConflict | None = None

    def to_format_1(self) -> Self:
        return replace(self, format=1, key_prefixes={})

    def get_fingerprint(self) -> Fingerprint:
        """Return the rules, with the paths of the area files. Their versions are hashed separately."""
        area_paths = {name: file.path for name, file in self.areas.items()}
        return [
            self.names,
            self.fractions,
            self.listed,
            area_paths,
            self.groups,
            self.block,
            self.seed,
            self.is_declared,
            self.format,
            self.key_prefixes,
            self.allow_overlap,
            self.dates,
            self.directories,
            self.conflict.message if self.conflict else None,
        ]


def read_split_rules(config: Config, location: ConfigLocation, base_directory: str, catalog: Catalog) -> SplitRules:
    """Return the rules that the config's `split` key and the scenes' `split` and `group` fields declare.

    `location` is that of the config's root. The paths of lists and areas are relative to `base_directory`.
    """
    location = location.join_key("split")
    if config.mosaic and any(row.get("split") or row.get("group") for row in catalog.scene_fields.values()):
        raise ConfigError(
            f"{location}: a mosaic is one scene, so its parts have no `split` or `group`. Use areas.",
            path=location.path,
        )
    listed = _read_scene_field(catalog, "split")
    groups = _read_scene_field(catalog, "group")
    settings = dict(config.split or {})
    has_fraction_options = "block" in settings or "seed" in settings
    rules = _pop_options(settings, location)  # Each remaining setting defines a split.
    names = list(dict.fromkeys([*settings, *listed.values()]))
    if names:
        _check_names(names, location)
        rules = _add_definitions(
            replace(rules, names=names, listed=listed), settings, location, base_directory, catalog
        )
    if rules.format == 1:
        rules = replace(rules, directories=False)
    elif not config.mosaic:
        rules = replace(rules, key_prefixes=compute_key_prefixes(catalog.entries))
    return replace(
        rules,
        groups=groups,
        is_declared=bool(names or groups or has_fraction_options),
        has_named_splits=bool(names),
        dates=read_declared_dates(catalog),
    )


def _read_scene_field(catalog: Catalog, field_name: str) -> dict[int, str]:
    """Return the values of a field that are not empty, by scene index."""
    rows = [catalog.scene_fields.get(scene_id, {}) for scene_id in catalog.scenes.ids]
    return {scene: row[field_name] for scene, row in enumerate(rows) if row.get(field_name)}


def _pop_options(settings: _Settings, location: ConfigLocation) -> SplitRules:
    """Remove the keys that do not name a split from `settings`, and return the default rules with those options."""
    block = settings.pop("block", str(SplitRules.block))
    seed = settings.pop("seed", str(SplitRules.seed))
    return SplitRules(
        block=_parse_integer(block, location.join_key("block"), MIN_BLOCK_SIZE),
        seed=_parse_integer(seed, location.join_key("seed"), 0),
        allow_overlap=bool(_parse_flag(settings.pop("allow_overlap", None), location.join_key("allow_overlap"))),
        directories=_parse_flag(settings.pop("directories", None), location.join_key("directories")),
        format=_parse_format(settings.pop("format", str(SplitRules.format)), location.join_key("format")),
    )


def _check_names(names: list[str], location: ConfigLocation) -> None:
    """Raise `ConfigError` if there are too many splits, or if two names differ only in spelling."""
    if len(names) > _MAX_SPLIT_COUNT:
        raise ConfigError(
            f"{location.path}: has {len(names):,} splits, and the limit is {_MAX_SPLIT_COUNT}. Check `split`.",
            path=location.path,
        )
    name_by_spelling: dict[str, str] = {}
    for name in names:
        first_name = name_by_spelling.setdefault(normalize_spelling(name), name)
        if first_name != name:
            raise ConfigError(
                f"{location.path}: the split {first_name!r} is spelled in two ways, also as {name!r}. Choose one.",
                path=location.path,
            )


def _add_definitions(
    rules: SplitRules, settings: _Settings, location: ConfigLocation, base_directory: str, catalog: Catalog
) -> SplitRules:
    """Return `rules` with the area, the fraction or the list that `settings` give for each split."""
    areas = {}
    fractions = {}
    listed = dict(rules.listed)
    scenes_by_name: dict[str, set[int]] = {}
    for name, setting in settings.items():
        if isinstance(setting, Area):
            areas[name] = SourceFile.from_address(resolve_path(setting.area, base_directory))
            continue
        fraction = _parse_fraction(setting, location.join_key(name))
        if fraction is not None:
            fractions[name] = fraction
            continue
        from geoload.splits.lists import index_scenes_by_name, read_split_list  # Few configs have lists.

        if not scenes_by_name:
            scenes_by_name = index_scenes_by_name(catalog)
        read_split_list(resolve_path(setting, base_directory), name, catalog.scenes.ids, scenes_by_name, listed)
    _check_fractions(list(fractions.values()), location)
    return replace(rules, areas=areas, fractions=fractions, listed=listed)


def _check_fractions(fractions: list[float], location: ConfigLocation) -> None:
    if fractions and (min(fractions) <= 0 or abs(sum(fractions) - 1) > _FRACTION_SUM_TOLERANCE):
        raise ConfigError(
            f"{location}: the fractions are {fractions}. Make each above 0, and their sum 1: "
            "they divide what lists and areas do not assign.",
            path=location.path,
        )


def _parse_fraction(setting: str, location: ConfigLocation) -> float | None:
    """Return the number in `setting`, or None if it is a path. Raise `ConfigError` for a text such as `80%`."""
    fraction = parse_number(setting)
    if fraction is None and re.fullmatch(r"[0-9.,]+ ?%?", setting):
        raise ConfigError(f"{location} is {setting!r}. Write a fraction such as 0.8.", path=location.path)
    return fraction


def _parse_flag(setting: str | Area | None, location: ConfigLocation) -> bool | None:
    if setting is None:
        return None
    text = str(setting).lower()
    if text not in ("true", "false"):
        raise ConfigError(f"{location} is {setting!r}. Write true or false.", path=location.path)
    return text == "true"


def _parse_format(setting: str | Area, location: ConfigLocation) -> int:
    if setting not in ("1", "2"):
        raise ConfigError(f"{location} is {setting!r}. Write 1 or 2.", path=location.path)
    return int(str(setting))


def _parse_integer(setting: str | Area, location: ConfigLocation, min_value: int) -> int:
    if isinstance(setting, Area) or not re.fullmatch("[0-9]{1,18}", setting) or int(setting) < min_value:
        raise ConfigError(f"{location} is {setting!r}. Write an integer of at least {min_value}.", path=location.path)
    return int(setting)
