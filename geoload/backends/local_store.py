"""The tile source for a store in a local directory."""

from pathlib import Path

from geoload.backends.store_layer import StoreLayer
from geoload.backends.tile_source import AccessHints, LocatedWindows, PrefetchedTiles
from geoload.errors import CorruptShardError, SourceError
from geoload.model.windows import Windows
from geoload.store.arrays import ArraySpec
from geoload.store.index import RESTORE_HINT, read_root
from geoload.store.shard import Shard, find_corruptions
from geoload.utils.types import IntArray


class LocalStoreSource:
    """A `TileSource` that maps the shards of a local store into memory."""

    access_hints = AccessHints()

    def __init__(self, store: StoreLayer) -> None:
        self.shards = _LocalShards(store)
        self.shard_reader = store.create_shard_reader(self.shards)

    def locate_tiles(self, windows: Windows, bands: IntArray, with_values: bool = True) -> LocatedWindows:
        """Yield the addresses of consecutive slices of `windows`."""
        return self.shard_reader.locate_tiles(windows, bands, with_values)

    def prefetch_tiles(self, windows: Windows, bands: IntArray) -> PrefetchedTiles | None:
        """Locate all `windows` at once if their chunks are mapped and verified already."""
        return self.shard_reader.prefetch_tiles(windows, bands)


class _LocalShards:
    """The `ShardProvider` of a local store."""

    repair_hint = RESTORE_HINT

    def __init__(self, store: StoreLayer) -> None:
        self._store = store
        self._verified_root_identity: tuple[int, int] | None = None

    def ensure_shards(self, shard_indices: list[int]) -> None:
        """Do nothing, since every shard is on the disk."""

    def open_shard(self, spec: ArraySpec, shard_index: int) -> Shard:
        shard = self._store.open_shard(spec, shard_index)
        self._check_root_unchanged()
        return shard

    def list_existing_shards(self) -> list[int]:
        return list(range(self._store.shard_count))

    def find_corruptions(self, shard_index: int) -> list[CorruptShardError]:
        arrays = self._store.arrays
        return find_corruptions(arrays, lambda spec: self.open_shard(spec, shard_index), verify_checksums=True)

    def repair_shard(self, error: CorruptShardError) -> None:
        """Check the root. A store cannot rebuild a shard, but the file may have been restored since it was opened."""
        self._check_root_unchanged()

    def _check_root_unchanged(self) -> None:
        """Raise `SourceError` if the store was moved, deleted or replaced.

        Shards are opened lazily, and in format 1 those of a newer store at this path would pass every checksum.
        """
        store_backend = self._store.store_backend
        try:
            stat = Path(str(store_backend), "zarr.json").stat()
        except OSError as error:
            raise SourceError(
                f"{store_backend}: was moved or deleted while in use. Open it again.", path=store_backend
            ) from error
        root_identity = (stat.st_ino, stat.st_mtime_ns)
        if root_identity == self._verified_root_identity:
            return
        if read_root(store_backend).build_hash != self._store.root.build_hash:
            raise SourceError(
                f"{store_backend}: was replaced by another store while in use. Open it again.", path=store_backend
            )
        self._verified_root_identity = root_identity
