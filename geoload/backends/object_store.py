"""The tile source for a store in S3 or behind a web server."""

from itertools import product

from geoload.backends.store_layer import StoreLayer
from geoload.backends.tile_source import AccessHints, LocatedWindows, PrefetchedTiles
from geoload.errors import CorruptShardError
from geoload.executors.threads import run_in_threads
from geoload.filesystems.http_requests import MAX_CONCURRENT_STORE_REQUESTS
from geoload.model.windows import Windows
from geoload.store.arrays import ArraySpec
from geoload.store.object_store import ObjectStoreBackend
from geoload.store.shard import Shard, find_corruptions
from geoload.utils.types import IntArray

_THREAD_COUNT = 8


class ObjectStoreSource:
    """A `TileSource` that downloads ranges of a remote store's shards into a page cache of bounded size."""

    def __init__(self, store: StoreLayer, store_backend: ObjectStoreBackend) -> None:
        self.shards = _RemoteShards(store, store_backend)
        # `locate_tiles` has requested every chunk before the reader looks for it.
        self.shard_reader = store.create_shard_reader(self.shards, reads_ahead=False)
        tile_bytes = store.arrays.values.tile_bytes
        self.access_hints = AccessHints(
            thread_count=_THREAD_COUNT,
            local_cache_bytes=store_backend.page_cache.max_bytes,
            stored_bytes=len(store.tiling) * tile_bytes,
            shard_bytes=store.tiles_per_shard * tile_bytes,
        )

    def locate_tiles(self, windows: Windows, bands: IntArray, with_values: bool = True) -> LocatedWindows:
        """Download the missing chunks concurrently, and yield the addresses of consecutive slices of `windows`."""
        self.shard_reader.load_chunks(windows, bands, with_values)
        return self.shard_reader.locate_tiles(windows, bands, with_values)

    def prefetch_tiles(self, windows: Windows, bands: IntArray) -> PrefetchedTiles | None:
        """Locate all `windows` at once if their chunks are downloaded, mapped and verified already."""
        return self.shard_reader.prefetch_tiles(windows, bands)


class _RemoteShards:
    """The `ShardProvider` of a remote store. The store backend detects a replaced store as it downloads."""

    repair_hint = "Restore it from a copy; or delete that object, and run the same `geoload tile -o` again."

    def __init__(self, store: StoreLayer, store_backend: ObjectStoreBackend) -> None:
        self._store = store
        self._store_backend = store_backend
        self._ensured_shards: set[int] = set()

    def ensure_shards(self, shard_indices: list[int]) -> None:
        """Download the indexes of these shards concurrently."""
        new_shards = [shard_index for shard_index in shard_indices if shard_index not in self._ensured_shards]
        if not new_shards:
            return
        specs = (self._store.arrays.values, self._store.arrays.validity)
        run_in_threads(lambda shard: self.open_shard(*shard), product(specs, new_shards), MAX_CONCURRENT_STORE_REQUESTS)
        self._ensured_shards.update(new_shards)

    def open_shard(self, spec: ArraySpec, shard_index: int) -> Shard:
        return self._store.open_shard(spec, shard_index)

    def list_existing_shards(self) -> list[int]:
        return list(range(self._store.shard_count))

    def find_corruptions(self, shard_index: int) -> list[CorruptShardError]:
        """Verify the shard on the server, and not its local copy."""
        self._discard_local_copy(shard_index)
        arrays = self._store.arrays
        return find_corruptions(arrays, lambda spec: self.open_shard(spec, shard_index), verify_checksums=True)

    def repair_shard(self, error: CorruptShardError) -> None:
        """Discard the local copy of the shard, since only that may be corrupt."""
        self._store_backend.check_root_unchanged()
        self._discard_local_copy(error.shard_index)

    def _discard_local_copy(self, shard_index: int) -> None:
        for spec in self._store.arrays:
            self._store_backend.page_cache.discard(spec.get_shard_key(shard_index))
