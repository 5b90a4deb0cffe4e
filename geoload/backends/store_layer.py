"""One layer of a store that `geoload tile -o` wrote: what local and remote stores have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from geoload.backends.layer_backend import LayerBackend, get_stored_dtype
from geoload.backends.shard_reader import ShardProvider, ShardReader
from geoload.backends.statistics.computed import ComputedStatistics
from geoload.errors import ArgumentError
from geoload.executors.threads import map_in_threads
from geoload.model.fingerprints import hash_fingerprints
from geoload.model.layer import Layer
from geoload.model.scenes import Scenes
from geoload.model.splits import Split
from geoload.model.stats import Stats
from geoload.model.tiling import Tiling
from geoload.store.arrays import ArraySpec, LayerArrays
from geoload.store.backend import StoreBackend
from geoload.store.file_checksums import read_digest_array
from geoload.store.index import StoreRoot, check_arrays, get_axis_prefix
from geoload.store.shard import Shard
from geoload.store.shard_tags import create_tag
from geoload.utils.arithmetic import ceil_div
from geoload.utils.progress import ProgressCallback
from geoload.utils.types import Array, FloatArray


class StoreLayer:
    """The arrays and shards of one layer of a store. The constructor validates the arrays' metadata."""

    def __init__(self, store_backend: StoreBackend, root: StoreRoot, frames: Scenes, layer: Layer) -> None:
        self.store_backend = store_backend
        self.root = root
        self._layer_name = layer.name
        self._frame_count = len(frames)
        description = root.description.layers[layer.name]
        self.tiling = Tiling(frames, description.tile_shape)
        self.tiles_per_shard = root.shard_tiles[layer.name]
        self.shard_count = ceil_div(len(self.tiling), self.tiles_per_shard)
        dtype = get_stored_dtype(layer.dtype, description.values)
        prefix = get_axis_prefix(layer.name, root.description.layers)
        self.arrays = LayerArrays.create(
            layer.name, dtype, len(layer.bands), self.tiling.size, root.compression, prefix
        )
        # Each task may wait for a server, so they run concurrently.
        tasks: list[Callable[[], Array | None]] = [
            partial(check_arrays, store_backend, self.arrays, len(self.tiling)),
            self._read_shard_ids,
        ]
        _, self._shard_ids = map_in_threads(lambda task: task(), tasks, len(tasks))

    def open_shard(self, spec: ArraySpec, shard_index: int) -> Shard:
        """Open a shard of the array `spec`, and verify that its tag is the one that this store expects."""
        tag = create_tag(self._shard_ids, spec, shard_index)
        return self.store_backend.open_shard(spec, shard_index, self.tiles_per_shard, tag)

    def create_shard_reader(self, provider: ShardProvider, *, reads_ahead: bool = True) -> ShardReader:
        """Return a reader of this layer's shards, which it opens through `provider`."""
        shard_by_tile, slot_by_tile = np.divmod(np.arange(len(self.tiling)), self.tiles_per_shard)
        return ShardReader(provider, self.tiling, self.arrays, shard_by_tile, slot_by_tile, reads_ahead=reads_ahead)

    def read_frame_digests(self) -> Array:
        """Return the digests of the source's frames, as `LayerBackend.get_frame_digests` describes."""
        if self.root.format == 1:  # Nothing ties the `*_source` array of format 1 to its shards.
            version = self.root.description.version
            return hash_fingerprints((version, self._layer_name, index) for index in range(self._frame_count))
        return read_digest_array(self.store_backend, self.root, f"{self._layer_name}_source")

    def _read_shard_ids(self) -> Array | None:
        if self.root.format == 1:
            return None
        return read_digest_array(self.store_backend, self.root, f"{self._layer_name}_shard_id")


@dataclass(frozen=True)
class StoreStatistics:
    """A `StatisticsProvider` that has the whole layer's statistics from the store, and computes all others."""

    store_backend: StoreBackend
    recorded_stats: Stats
    computed: ComputedStatistics

    def get_stats(self, backend: LayerBackend, progress: ProgressCallback, split: Split | None) -> Stats:
        """Return the statistics of `split`, or the recorded ones of the whole layer."""
        if split is None:
            return self.recorded_stats
        if backend.value_format != "packed":
            raise ArgumentError(
                f"{self.store_backend}: holds normalized {backend.value_format} values, from which the statistics of "
                f"split {split.name!r} cannot be computed. Use a store that was written with `--values packed`.",
                path=self.store_backend,
            )
        return self.computed.get_stats(backend, progress, split)

    def get_percentiles(self, backend: LayerBackend, split: Split | None) -> FloatArray:
        """Return the percentiles of `split` or of the whole layer. A store does not record them."""
        return self.computed.get_percentiles(backend, split)
