"""The JSON description of one layer: its bands, statistics and normalization.

The names of the fields are stored, and those of the classes are OpenAPI schema names.
"""

from typing import Self

import numpy as np
from pydantic import BaseModel

from geoload.model.layer import Layer, Series
from geoload.model.normalization import Normalization
from geoload.model.stats import Stats
from geoload.model.types import LayerKind, ValueFormat
from geoload.utils.types import FloatArray


class StatsJson(BaseModel, defer_build=True):
    """The statistics of each band, in physical units. They are null for a band without data."""

    mean: list[float | None]
    std: list[float | None]
    min: list[float | None]
    max: list[float | None]
    count: list[int]
    tiles: int

    @classmethod
    def from_stats(cls, stats: Stats) -> Self:
        return cls(**stats.to_json())

    def to_stats(self) -> Stats:
        return Stats.from_json(dict(self))


class LayerDescription(BaseModel, defer_build=True):
    """A layer's metadata, without the tables that have one row for each frame."""

    kind: LayerKind
    classes: list[str] | None
    is_series: bool
    bands: list[str]
    dtype: str
    axes: list[str]
    tile_shape: tuple[int, int]
    tile_count: int
    values: ValueFormat
    normalization: Normalization | None  # the normalization that stored float32 and float16 values have
    exact_stats: bool
    stats: StatsJson
    share_stats: str | None = None
    sensor: str | None = None
    formulas: dict[str, str] | None = None

    def to_layer(self, name: str, scale: FloatArray, offset: FloatArray, series: Series | None) -> Layer:
        """Combine this description with `scale` and `offset` (frame, band) and the dates of a time series."""
        return Layer(
            name=name,
            bands=self.bands,
            dtype=np.dtype(self.dtype),
            scale=scale,
            offset=offset,
            exact_stats=self.exact_stats,
            kind=self.kind,
            classes=self.classes,
            series=series,
            share_stats=self.share_stats,
            sensor=self.sensor,
            formulas=self.formulas,
        )
