"""The statistics of a layer's bands."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from geoload.utils.types import FloatArray, IntArray


@dataclass(frozen=True, kw_only=True, eq=False)
class Stats:
    """The statistics of a layer's valid pixels, in physical units, with one value for each band.

    Attributes:
        mean: The mean. Like `std`, `min` and `max`, it is NaN for a band without data.
        std: The population standard deviation.
        min: The smallest value.
        max: The largest value.
        count: The number of valid pixels.
        tile_count: The number of storage tiles that were counted.
    """

    mean: FloatArray
    std: FloatArray
    min: FloatArray
    max: FloatArray
    count: IntArray
    tile_count: int

    def to_json(self) -> dict[str, Any]:
        """Return the statistics as a JSON object with the fields of `StatsJson`."""
        return {
            "mean": replace_nan_with_none(self.mean),
            "std": replace_nan_with_none(self.std),
            "min": replace_nan_with_none(self.min),
            "max": replace_nan_with_none(self.max),
            "count": self.count.tolist(),
            "tiles": self.tile_count,
        }

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Self:
        return cls(
            mean=np.array(document["mean"], np.float64),
            std=np.array(document["std"], np.float64),
            min=np.array(document["min"], np.float64),
            max=np.array(document["max"], np.float64),
            count=np.array(document["count"], np.int64),
            tile_count=document["tiles"],
        )


def replace_nan_with_none(values: FloatArray) -> list[float | None]:
    """Return `values` as a list that is valid JSON."""
    return [None if np.isnan(value) else value for value in values.tolist()]
