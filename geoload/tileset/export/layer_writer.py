"""Writing the shards of one layer, in this process or through an executor."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from geoload.executors.executor import Executor
from geoload.executors.threads import map_in_threads
from geoload.store.backend import StoreBackend
from geoload.store.destination import StagedStore
from geoload.store.tile_batch import TileBatchWriter
from geoload.tileset.export.layer_export import LayerExport
from geoload.utils.arrays import group_indices_by_key
from geoload.utils.disk import check_free_space, translate_write_errors
from geoload.utils.progress import ProgressCallback
from geoload.utils.types import IntArray

WRITE_HINT = "Free some space or choose another path; the same command then resumes."
_MAX_CONCURRENT_COMMITS = 4


class _CopiedTiles(NamedTuple):
    tile_indices: IntArray
    is_from_source: bool


class _TaskResult(NamedTuple):
    tile_count: int
    source_tile_count: int


def write_layer(
    layer: LayerExport,
    staged_store: StagedStore,
    thread_count: int | None,
    progress: ProgressCallback,
    executor: Executor | None,
) -> int:
    """Write the shards that `staged_store` lacks, and return the number of tiles that were read from the source."""
    store = staged_store.backend
    complete_shards = set(staged_store.list_complete_shards(layer.shards))
    missing_shards = [shard_index for shard_index in range(len(layer.shards)) if shard_index not in complete_shards]
    missing_tile_count = len(layer.list_tiles(missing_shards))
    values_spec = layer.shards.arrays.values
    if store.local_path is not None and values_spec.compression == "none":
        check_free_space(store.local_path, missing_tile_count * values_spec.tile_bytes, WRITE_HINT)
    completed_tile_count = layer.tile_count - missing_tile_count
    progress("tiles", completed_tile_count, layer.tile_count)

    def report_tiles(tile_count: int) -> None:
        nonlocal completed_tile_count
        completed_tile_count += tile_count
        progress("tiles", completed_tile_count, layer.tile_count)

    if executor is None:
        return _write_shards(layer, store, missing_shards, thread_count, report_tiles)
    source_tile_count = 0
    for result in executor.run_job(partial(_run_write_task, layer, store, thread_count or 1), missing_shards):
        source_tile_count += result.source_tile_count
        report_tiles(result.tile_count)
    return source_tile_count


def _run_write_task(
    layer: LayerExport, store: StoreBackend, thread_count: int, shard_indices: list[int]
) -> _TaskResult:
    with translate_write_errors(store, WRITE_HINT):
        source_tile_count = _write_shards(layer, store, shard_indices, thread_count, lambda tile_count: None)
    return _TaskResult(len(layer.list_tiles(shard_indices)), source_tile_count)


def _write_shards(
    layer: LayerExport,
    store: StoreBackend,
    shard_indices: list[int],
    thread_count: int | None,
    report_tiles: Callable[[int], None],
) -> int:
    """Write these shards, and return the number of tiles that were read from the source."""
    thread_count = thread_count or layer.backend.source.access_hints.thread_count
    with store.open_shard_directory() as directory, ExitStack() as open_writers:
        pipeline = _ShardPipeline(layer, store, directory, open_writers, layer.list_tiles(shard_indices))
        # Both thread pools must stop before the writers are closed.
        with closing(map_in_threads(pipeline.copy_tiles, pipeline.iter_read_groups(), thread_count)) as copied_groups:
            full_shards = pipeline.iter_full_shards(copied_groups, report_tiles)
            commits = map_in_threads(
                pipeline.commit_shard, full_shards, _MAX_CONCURRENT_COMMITS, _MAX_CONCURRENT_COMMITS
            )
            with closing(commits):
                for _ in commits:
                    pass
    return pipeline.source_tile_count


class _ShardPipeline:
    """The four stages through which tiles reach their shards, in the order of its methods.

    Shards hold tiles in row order, whereas read groups follow the blocks of the source's files. A read group may
    therefore span several shards, and each shard is committed when its last tile arrives.
    """

    def __init__(
        self, layer: LayerExport, store: StoreBackend, directory: Path, open_writers: ExitStack, tile_indices: IntArray
    ) -> None:
        self._layer = layer
        self._store = store
        self._directory = directory
        self._open_writers = open_writers
        self._tile_indices = tile_indices
        self._tiles_per_shard = layer.shards.tiles_per_shard
        self._writer_by_shard: dict[int, TileBatchWriter] = {}
        self.source_tile_count = 0

    def iter_read_groups(self) -> Iterator[IntArray]:
        """Yield the tile indices of each read group, after opening a writer for each of its shards."""
        shards = self._layer.shards
        for tile_indices in self._layer.group_tiles_by_read(self._tile_indices):
            shard_indices = set((tile_indices // self._tiles_per_shard).tolist())
            for shard_index in shard_indices - self._writer_by_shard.keys():
                writer = TileBatchWriter(
                    shards.arrays,
                    self._directory,
                    shard_index,
                    self._tiles_per_shard,
                    is_shared=True,
                    shard_ids=shards.shard_ids,
                )
                self._writer_by_shard[shard_index] = self._open_writers.enter_context(writer)
            yield tile_indices

    def copy_tiles(self, tile_indices: IntArray) -> _CopiedTiles:
        """Read one read group and append it to its shards. This runs in a worker thread."""
        shard_indices, slots = np.divmod(tile_indices, self._tiles_per_shard)
        with self._layer.read_tiles(tile_indices) as (batch, is_from_source):
            for shard_index, positions in group_indices_by_key(shard_indices):
                shard_batch = batch[positions[0] : positions[-1] + 1]  # They are contiguous, so this is a view.
                self._writer_by_shard[shard_index].write_batch(slots[positions], shard_batch)
        return _CopiedTiles(tile_indices, is_from_source)

    def iter_full_shards(
        self, copied_groups: Iterable[_CopiedTiles], report_tiles: Callable[[int], None]
    ) -> Iterator[int]:
        """Yield the index of each shard as soon as all of its tiles have been copied."""
        remaining_counts = np.bincount(self._tile_indices // self._tiles_per_shard)
        for tile_indices, is_from_source in copied_groups:
            for shard_index, positions in group_indices_by_key(tile_indices // self._tiles_per_shard):
                remaining_counts[shard_index] -= len(positions)
                if remaining_counts[shard_index] == 0:
                    yield shard_index
            if is_from_source:
                self.source_tile_count += len(tile_indices)
            report_tiles(len(tile_indices))

    def commit_shard(self, shard_index: int) -> None:
        """Sync a full shard of each array and add it to the store. This runs in a worker thread."""
        self._writer_by_shard.pop(shard_index).commit_shards(durable=True)
        for spec in self._layer.shards.arrays:
            self._store.commit_shard(self._directory, spec.get_shard_key(shard_index))
