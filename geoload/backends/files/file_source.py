"""The tile source for source files, which it decodes into packs in the cache."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from geoload.backends.files.file_packs import FilePackSource
from geoload.backends.files.subprocess_build import build_in_subprocess
from geoload.backends.files.validation import FileValidator
from geoload.backends.layer_backend import LayerBackend
from geoload.backends.pack_shards import PackShards
from geoload.backends.policy import get_backend_policy
from geoload.backends.shard_reader import ShardReader
from geoload.backends.statistics.computed import ComputedStatistics, compute_summaries
from geoload.backends.tile_source import AccessHints, LocatedWindows, PrefetchedTiles
from geoload.cache.directory import Cache
from geoload.cache.pack_cache import PackCache
from geoload.catalog.model import LayerFrames
from geoload.errors import GeoloadError, StorageError
from geoload.filesystems.http_requests import MAX_CONCURRENT_IMAGERY_REQUESTS
from geoload.model.scenes import Scenes
from geoload.model.windows import Windows
from geoload.store.tile_batch import TileBatch
from geoload.utils.arrays import group_indices_by_key
from geoload.utils.progress import ProgressCallback, no_progress
from geoload.utils.resources import count_usable_cores
from geoload.utils.types import Array, FloatArray, IntArray

if TYPE_CHECKING:
    from geoload.executors.executor import Executor

# Opening a file of at most this size takes longer than decoding it, and holds the GIL.
_MAX_SMALL_FRAME_BYTES = 1 << 20
# Statistics build a pack if they need at least this fraction of its tiles.
_MIN_SAMPLED_PACK_FRACTION = 0.25
_PREFLIGHT_FRACTION = 1 / 32


def create_file_backend(scenes: Scenes, layer_frames: LayerFrames, cache: Cache, version: str) -> LayerBackend:
    """Return the backend that decodes a layer's source files into `cache`."""
    frames = layer_frames.layer.get_frames(scenes)
    source = FileSource(frames, layer_frames, cache, version)
    statistics = ComputedStatistics(cache, source.read_summaries)
    return LayerBackend(
        layer=layer_frames.layer,
        frames=frames,
        tiling=source.pack_source.tiling,
        version=version,
        source=source,
        statistics=statistics,
        files=source,
        validator=FileValidator(layer_frames, statistics),
        shards=source.shards,
    )


def validate_before_tiling(backends: Iterable[LayerBackend]) -> None:
    """Raise for untagged fill in a large source before it is tiled. Its statistics raise afterwards in any case."""
    for backend in backends:
        backend.validate_sample(_PREFLIGHT_FRACTION)


class FileSource:
    """A `TileSource` that decodes each pack of tiles into the cache when it is first read, and then maps it.

    Attributes:
        layer_frames: The files of each frame, and the options with which they are decoded.
        has_many_small_files: Whether processes decode these files faster than threads do.
    """

    def __init__(self, frames: Scenes, layer_frames: LayerFrames, cache: Cache, version: str) -> None:
        self.layer_frames = layer_frames
        self.has_many_small_files = _has_many_small_files(frames, layer_frames)
        self.pack_source = FilePackSource(frames, layer_frames)
        thread_count = count_usable_cores()
        if layer_frames.is_remote:  # These threads mostly wait for responses.
            thread_count = max(thread_count, MAX_CONCURRENT_IMAGERY_REQUESTS)
        self.access_hints = AccessHints(thread_count=thread_count)
        tiling = self.pack_source.tiling
        layout = self.pack_source.layout
        self._pack_by_tile = layout.pack_by_tile
        self._packs = PackCache(
            cache,
            self.pack_source,
            version=version,
            key=layer_frames.layer.name,
            arrays=self.pack_source.arrays,
            tile_counts=layout.tile_counts,
            slot_by_tile=layout.slot_by_tile,
            thread_count=thread_count,
            bulk_builder=build_in_subprocess if self.has_many_small_files else None,
            min_bulk_tile_count=get_backend_policy().min_subprocess_frame_count * len(tiling) / len(frames),
        )
        self.shards = PackShards(self._packs)
        self.shard_reader = ShardReader(
            self.shards, tiling, self._packs.arrays, layout.pack_by_tile, layout.slot_by_tile
        )

    def locate_tiles(self, windows: Windows, bands: IntArray, with_values: bool = True) -> LocatedWindows:
        """Build the missing packs under `windows`, and yield the addresses of consecutive slices of `windows`."""
        return self.shard_reader.locate_tiles(windows, bands, with_values)

    def prefetch_tiles(self, windows: Windows, bands: IntArray) -> PrefetchedTiles | None:
        """Locate all `windows` at once if their packs are built, mapped and verified already."""
        return self.shard_reader.prefetch_tiles(windows, bands)

    def group_tiles_by_read(self, tile_indices: IntArray) -> list[IntArray]:
        """Divide ascending tile indices into read groups, each of which covers whole blocks of its file."""
        group_indices = self.pack_source.get_read_group_indices(tile_indices)
        return [tile_indices[member_indices] for _, member_indices in group_indices_by_key(group_indices)]

    def decode_tiles(self, tile_indices: IntArray) -> AbstractContextManager[TileBatch]:
        """Return a context that holds tiles of one read group, decoded from the files without using the cache."""
        return self.pack_source.decode_tiles(tile_indices)

    def is_cached(self, tile_indices: IntArray) -> bool:
        """Return whether the pack that holds these tiles of one read group exists."""
        return self._packs.has_pack(int(self._pack_by_tile[tile_indices[0]]))

    def is_fully_cached(self) -> bool:
        """Return whether every pack exists."""
        return all(map(self._packs.has_pack, range(len(self._packs.tile_counts))))

    def fill_cache(
        self,
        thread_count: int | None = None,
        progress: ProgressCallback = no_progress,
        cluster: "Executor | None" = None,
    ) -> int:
        """Build every pack that is missing or truncated, here or on `cluster`. Return the number of tiles in them."""
        tile_counts = self._packs.tile_counts
        missing_packs = [index for index in range(len(tile_counts)) if not self._packs.is_complete(index)]
        if cluster is None or not missing_packs:
            self._packs.build_packs(missing_packs, thread_count, progress)
        else:
            self._build_on_cluster(missing_packs, thread_count or 1, progress, cluster)
        return int(tile_counts[missing_packs].sum())

    def read_summaries(self, tile_indices: IntArray, progress: ProgressCallback) -> FloatArray:
        """Return the summaries of ascending tile indices, as (tile, band, field).

        For a sparse sample of a large archive, only the sampled tiles are decoded, and not the packs around them.
        """
        is_cached = self._build_densely_sampled_packs(tile_indices, progress)
        summaries = np.empty((len(tile_indices), *self._packs.arrays.summary.tile_shape))
        summaries[is_cached] = self.shard_reader.read_summaries(tile_indices[is_cached])
        cached_count = int(is_cached.sum())
        if cached_count < len(tile_indices):
            summaries[~is_cached] = compute_summaries(
                self.decode_tiles,
                self.group_tiles_by_read(tile_indices[~is_cached]),
                self.access_hints.thread_count,
                lambda decoded_count: progress("sampled tiles", cached_count + decoded_count, len(tile_indices)),
            )
        return summaries

    def _build_densely_sampled_packs(self, tile_indices: IntArray, progress: ProgressCallback) -> Array:
        """Build the packs of which `tile_indices` are a large part. Return whether each tile is then cached."""
        pack_indices, sampled_counts = np.unique(self._pack_by_tile[tile_indices], return_counts=True)
        exists = np.array([self._packs.has_pack(pack_index) for pack_index in pack_indices.tolist()])
        should_build = ~exists & (sampled_counts >= _MIN_SAMPLED_PACK_FRACTION * self._packs.tile_counts[pack_indices])
        if should_build.any():
            try:
                self._packs.check_space()
            except GeoloadError:  # `geoload info` and `geoload tile -o` work without the cache.
                should_build[:] = False
        self._packs.build_packs(pack_indices[should_build].tolist(), progress=progress)
        return np.isin(self._pack_by_tile[tile_indices], pack_indices[should_build | exists])

    def _build_on_cluster(
        self, pack_indices: list[int], thread_count: int, progress: ProgressCallback, cluster: "Executor"
    ) -> None:
        self._packs.check_space()
        tile_counts = self._packs.tile_counts
        total_count = int(tile_counts.sum())
        completed_count = total_count - int(tile_counts[pack_indices].sum())
        for built_indices in cluster.run_job(partial(self._packs.run_build_task, thread_count), pack_indices):
            completed_count += int(tile_counts[built_indices].sum())
            progress("tiles", completed_count, total_count)
            if not any(map(self._packs.has_pack, pack_indices)):
                cache_directory = self._packs.cache.root
                raise StorageError(
                    f"{cache_directory}: is a different directory on the workers. Set GEOLOAD_CACHE to a directory "
                    "that all machines share, or write a store with `-o`.",
                    path=cache_directory,
                )


def _has_many_small_files(frames: Scenes, layer_frames: LayerFrames) -> bool:
    if layer_frames.is_remote or len(frames) < get_backend_policy().min_small_file_count:
        return False
    layer = layer_frames.layer
    mean_frame_bytes = frames.shapes.prod(axis=1).mean() * len(layer.bands) * layer.dtype.itemsize
    return bool(mean_frame_bytes <= _MAX_SMALL_FRAME_BYTES)
