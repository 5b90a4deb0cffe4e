"""The default `StatisticsProvider`, which computes statistics from the tiles of any backend."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np

from geoload.backends.layer_backend import LayerBackend
from geoload.backends.statistics import band_stats
from geoload.backends.statistics.image_validity import ImageValidity
from geoload.cache.directory import Cache, LockKind
from geoload.executors.threads import map_in_threads
from geoload.model.splits import Split
from geoload.model.stats import Stats, replace_nan_with_none
from geoload.store.tile_batch import TileBatch
from geoload.utils.progress import ProgressCallback
from geoload.utils.types import FloatArray, IntArray

# Returns the summaries of ascending tile indices, as (tile, band, field).
type SummaryReader = Callable[[IntArray, ProgressCallback], FloatArray]
type TileBatchReader = Callable[[IntArray], AbstractContextManager[TileBatch]]


class ComputedStatistics:
    """Computes each statistic once for a version of the data, and saves it in `cache`.

    A backend that stores the summaries of its tiles passes `read_summaries`. Without it, the tiles are read.
    """

    def __init__(self, cache: Cache, read_summaries: SummaryReader | None = None) -> None:
        self._cache = cache
        self._read_summaries = read_summaries
        self._results: Mapping[object, Any] = {}

    def get_stats(self, backend: LayerBackend, progress: ProgressCallback, split: Split | None) -> Stats:
        """Return the statistics of `split` or of the whole layer. Labels count only under valid imagery."""
        return self.get_masked_stats(backend, progress, split, ImageValidity.for_labels(backend))

    def get_masked_stats(
        self,
        backend: LayerBackend,
        progress: ProgressCallback,
        split: Split | None,
        image_validity: ImageValidity | None,
        validate: bool = True,
    ) -> Stats:
        """Return the result of `compute_stats` for these arguments, from the cache if it is there."""
        summary_reader = self._read_summaries or partial(_summarize_tiles, backend)

        def compute_json() -> object:
            stats = band_stats.compute_stats(
                backend, lambda indices: summary_reader(indices, progress), split, image_validity, validate=validate
            )
            return stats.to_json()

        stats_json = self.get_or_compute(backend, "stats", split, compute_json, image_validity is not None, validate)
        return Stats.from_json(stats_json)

    def get_percentiles(self, backend: LayerBackend, split: Split | None) -> FloatArray:
        """Return the 2nd and 98th percentile as (2, band) in physical units, with NaN for a band without data."""

        def compute_json() -> object:
            return list(map(replace_nan_with_none, band_stats.compute_percentiles(backend, split)))

        percentiles_json = self.get_or_compute(backend, "percentiles", split, compute_json, backend.layer.kind)
        return np.array(percentiles_json, np.float64)

    def get_or_compute(
        self,
        backend: LayerBackend,
        kind: LockKind,
        split: Split | None,
        compute: Callable[[], object],
        *options: object,
    ) -> Any:
        """Return the JSON result of `compute`, which is saved under the version, layer, split and `options`."""
        split_name = None if split is None else split.name
        key = (kind, backend.layer.name, split_name, *options)
        if key in self._results:
            return self._results[key]
        result = self._cache.get_or_compute(kind, backend.version, key, compute)
        self._results = {**self._results, key: result}  # A copy, since another thread may be pickling the old one.
        return result


def iter_summaries(
    read_tile_batch: TileBatchReader,
    read_groups: list[IntArray],
    thread_count: int | None,
) -> Iterator[FloatArray]:
    """Read the groups concurrently, and yield the (tile, band, field) summaries of each in order."""

    def summarize_group(tile_indices: IntArray) -> FloatArray:
        with read_tile_batch(tile_indices) as tile_batch:
            return tile_batch.summary

    return map_in_threads(summarize_group, read_groups, thread_count)


def compute_summaries(
    read_tile_batch: TileBatchReader,
    read_groups: list[IntArray],
    thread_count: int | None,
    report_progress: Callable[[int], None],
) -> FloatArray:
    """Read the groups concurrently, and return their (tile, band, field) summaries by ascending tile index.

    `report_progress` receives the number of tiles that have been read.
    """
    summaries = []
    completed_count = 0
    for group_summaries in iter_summaries(read_tile_batch, read_groups, thread_count):
        summaries.append(group_summaries)
        completed_count += len(group_summaries)
        report_progress(completed_count)
    return np.concatenate(summaries)[np.argsort(np.concatenate(read_groups))]


def _summarize_tiles(backend: LayerBackend, tile_indices: IntArray, progress: ProgressCallback) -> FloatArray:
    """Return the summaries of ascending tile indices, by reading those tiles from `backend`."""
    return compute_summaries(
        backend.read_tile_batch,
        backend.group_tiles_by_read(tile_indices),
        backend.source.access_hints.thread_count,
        lambda completed_count: progress("sampled tiles", completed_count, len(tile_indices)),
    )
