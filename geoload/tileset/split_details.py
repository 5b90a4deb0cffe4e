"""The splits of a dataset, and the details that are checked before they are used.

The modules that compute them are imported on demand, since a warm cache holds their results.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

from geoload.cache.directory import Cache
from geoload.catalog.model import LayerFrames
from geoload.model.scenes import Scenes
from geoload.model.splits import SplitConflict, Splits
from geoload.splits.directories import find_training_directory
from geoload.splits.rules import SplitRules

if TYPE_CHECKING:
    from geoload.model.dataset_description import SplitDescription


class SplitDetails(Protocol):
    """The fields of `SplitDescription`, which a dataset of source files computes on demand."""

    @property
    def format(self) -> int: ...
    @property
    def key_prefixes(self) -> dict[str, str]: ...
    @property
    def conflict(self) -> SplitConflict | None: ...
    @property
    def training_directory(self) -> str | None: ...
    @property
    def moved_splits(self) -> list[str]: ...


@dataclass(frozen=True, kw_only=True, eq=False)
class FileSplitDetails:
    """The details of a dataset that is read from its source files."""

    scenes: Scenes
    first_layer: LayerFrames
    rules: SplitRules
    format_1_rules: SplitRules
    cache: Cache
    version: str

    @property
    def format(self) -> int:
        return self.rules.format

    @property
    def key_prefixes(self) -> dict[str, str]:
        return self.rules.key_prefixes

    @cached_property
    def conflict(self) -> SplitConflict | None:
        """The directory conflict or the leak that the config must resolve, if any."""
        if self.rules.conflict or self.rules.allow_overlap or not self.rules.listed:
            return self.rules.conflict
        (message,) = self.cache.get_or_compute("splits", self.version, "leak", lambda: [self._find_leak()])
        if message is None:
            return None
        return SplitConflict(key="allow_overlap", message=message)

    @cached_property
    def training_directory(self) -> str | None:
        """The name of a sibling training directory, if the source is a held-out directory."""
        directory = self.rules.source_directory
        return find_training_directory(directory) if directory else None

    @cached_property
    def moved_splits(self) -> list[str]:
        """The names of the splits whose regions differ from those of format 1."""
        from geoload.splits.partition import compute_splits

        if not self._may_differ_from_format_1():
            return []
        splits = load_splits(self.scenes, self.rules, self.cache, self.version)
        return compute_splits(self.scenes, self.format_1_rules).list_differences(splits)

    def _may_differ_from_format_1(self) -> bool:
        """Return False if the splits are known to equal those of format 1 without computing either."""
        from geoload.splits.locations import locate_scenes
        from geoload.splits.partition import has_mixed_sizes

        rules = self.rules
        if rules.format == 1:
            return False
        return (
            rules.listed != self.format_1_rules.listed
            or bool(rules.key_prefixes and rules.fractions)
            or has_mixed_sizes(self.scenes, rules)
            or locate_scenes(self.scenes) is not self.scenes
        )

    def _find_leak(self) -> str | None:
        from geoload.splits.leaks import find_leak

        return find_leak(self.scenes, self.rules, self._find_dates)

    def _find_dates(self) -> Mapping[int, set[str]]:
        from geoload.splits.dates import find_dates

        id_by_scene = {scene: self.scenes.ids[scene] for scene in self.rules.listed}
        return find_dates(id_by_scene, self.first_layer.layer.series, self.rules.dates, self._get_path)

    def _get_path(self, scene: int) -> str:
        return self.first_layer.frames[scene].products[0].assets[0].file.path


def describe_split_details(details: SplitDetails) -> "SplitDescription":
    from geoload.model.dataset_description import SplitDescription  # The first batch does not need pydantic.

    return SplitDescription.model_validate(details, from_attributes=True)


def load_splits(scenes: Scenes, rules: SplitRules, cache: Cache, version: str) -> Splits:
    """Return the splits from the cache, or compute and cache them."""

    def compute_document() -> object:
        from geoload.splits.partition import compute_splits

        return compute_splits(scenes, rules).to_json()

    document = cache.get_or_compute("splits", version, None, compute_document)
    return Splits.from_json(document)
