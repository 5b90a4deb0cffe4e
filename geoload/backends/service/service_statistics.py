"""The statistics of a layer, as its service computes them."""

import numpy as np

from geoload.backends.layer_backend import LayerBackend
from geoload.backends.service.connection import Connection
from geoload.backends.service.messages import Percentiles
from geoload.model.layer_description import StatsJson
from geoload.model.splits import Split
from geoload.model.stats import Stats
from geoload.utils.progress import ProgressCallback
from geoload.utils.types import FloatArray


class ServiceStatistics:
    """A `StatisticsProvider` that requests each result once. `layer_stats` come with the dataset's description."""

    def __init__(self, connection: Connection, layer_stats: Stats) -> None:
        self._connection = connection
        self._stats_by_split: dict[str | None, Stats] = {None: layer_stats}
        self._percentiles_by_split: dict[str | None, FloatArray] = {}

    def get_stats(self, backend: LayerBackend, progress: ProgressCallback, split: Split | None) -> Stats:
        """Return the statistics of `split` or of the whole layer."""
        split_name = None if split is None else split.name
        if split_name not in self._stats_by_split:
            response = self._connection.get_json(StatsJson, "/stats", layer=backend.layer.name, split=split_name)
            self._stats_by_split[split_name] = response.to_stats()
        return self._stats_by_split[split_name]

    def get_percentiles(self, backend: LayerBackend, split: Split | None) -> FloatArray:
        """Return the 2nd and 98th percentile of `split` or of the whole layer, as (2, band)."""
        split_name = None if split is None else split.name
        if split_name not in self._percentiles_by_split:
            response = self._connection.get_json(
                Percentiles, "/percentiles", layer=backend.layer.name, split=split_name
            )
            self._percentiles_by_split[split_name] = np.array([response.low, response.high], np.float64)
        return self._percentiles_by_split[split_name]
