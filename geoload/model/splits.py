"""Splits: named sets of regions, such as train, val and test."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from geoload.errors import ArgumentError
from geoload.model.regions import Regions
from geoload.utils.formatting import format_suggestion
from geoload.utils.types import IntArray

# The columns of a split table, which has one row for each region.
SPLIT_TABLE_SPLIT = 0
SPLIT_TABLE_SCENE = 1
SPLIT_TABLE_BOX = slice(2, 6)
_SPLIT_TABLE_COLUMN_COUNT = 6


@dataclass(frozen=True)
class Split:
    """One split and its regions."""

    name: str
    regions: Regions


@dataclass(frozen=True)
class SplitConflict:
    """The reason why the splits cannot be sampled until the config's `split` has the key `key`."""

    key: str
    message: str


@dataclass(frozen=True, eq=False)
class Splits:
    """All splits of a dataset. `names` lists them."""

    names: list[str]
    table: IntArray  # (region, 6): split index, scene index, top, left, bottom, right
    empty_split_hint: str  # how to fix a split that has no region

    @property
    def split_indices(self) -> IntArray:
        """The index in `names` of each region's split."""
        return self.table[:, SPLIT_TABLE_SPLIT]

    @property
    def regions(self) -> Regions:
        """The regions of all splits, in the order of `split_indices`."""
        return Regions(self.table[:, SPLIT_TABLE_SCENE], self.table[:, SPLIT_TABLE_BOX])

    @property
    def training_name(self) -> str:
        """The split whose statistics normalize all splits: the first that starts with `train`, or else the first."""
        for name in self.names:
            if name.lower().startswith("train"):
                return name
        return self.names[0]

    def named(self, name: str) -> Split:
        """Return the split `name`. Raise `ArgumentError` if it is unknown or empty."""
        if name not in self.names:
            raise ArgumentError(f"There is no split {name!r}. {format_suggestion(name, self.names)}")
        regions = self._get_regions(name)
        if not len(regions):
            raise ArgumentError(f"The split {name!r} is empty. {self.empty_split_hint}")
        return Split(name, regions)

    def list_differences(self, other: "Splits") -> list[str]:
        """Return the names of the splits whose regions `other` lacks or changes."""
        return [name for name in self.names if not _are_equal(self._get_regions(name), other._get_regions(name))]

    def to_json(self) -> dict[str, Any]:
        """Return the splits as a JSON object with the fields of `SplitsJson`."""
        regions = list(map(tuple, self.table.tolist()))
        return {"names": self.names, "regions": regions, "remedy": self.empty_split_hint}

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Self:
        table = np.array(document["regions"], np.int64).reshape(-1, _SPLIT_TABLE_COLUMN_COUNT)
        return cls(document["names"], table, document["remedy"])

    def _get_regions(self, name: str) -> Regions:
        """Return the regions of a split. An unknown split has none."""
        split_index = self.names.index(name) if name in self.names else -1
        return self.regions[self.split_indices == split_index]


def _are_equal(first: Regions, second: Regions) -> bool:
    return np.array_equal(first.scenes, second.scenes) and np.array_equal(first.boxes, second.boxes)
