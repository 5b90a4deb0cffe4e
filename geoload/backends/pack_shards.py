"""The packs in the cache, as the shards of a `ShardReader`."""

from geoload.cache.pack_cache import PackCache
from geoload.errors import CorruptShardError
from geoload.store.arrays import ArraySpec
from geoload.store.shard import Shard, find_corruptions


class PackShards:
    """A `ShardProvider` that builds a pack when it is first needed, and again when it is found corrupt."""

    repair_hint = "Rebuilding the pack did not fix it. Check the disk that holds the cache."

    def __init__(self, packs: PackCache) -> None:
        self._packs = packs
        self._ensured_packs: set[int] = set()

    def ensure_shards(self, pack_indices: list[int]) -> None:
        """Build the missing ones among these packs, concurrently."""
        if self._ensured_packs.issuperset(pack_indices):
            return
        unchecked_packs = (pack_index for pack_index in pack_indices if pack_index not in self._ensured_packs)
        self._packs.build_packs([pack_index for pack_index in unchecked_packs if not self._packs.has_pack(pack_index)])
        self._ensured_packs.update(pack_indices)

    def open_shard(self, spec: ArraySpec, pack_index: int) -> Shard:
        """Open the pack's shard of the array `spec`."""
        return self._packs.open_shard(spec, pack_index)

    def list_existing_shards(self) -> list[int]:
        """Return the indices of the packs that have been built."""
        return list(filter(self._packs.has_pack, range(len(self._packs.tile_counts))))

    def find_corruptions(self, pack_index: int) -> list[CorruptShardError]:
        """Verify every checksum of the pack, and return the errors."""
        return find_corruptions(
            self._packs.arrays, lambda spec: self.open_shard(spec, pack_index), verify_checksums=True
        )

    def repair_shard(self, error: CorruptShardError) -> None:
        """Rebuild the pack that `error` names."""
        self._ensured_packs.clear()  # If the cache was deleted, the other packs are then rebuilt concurrently.
        self._packs.build_packs([error.shard_index])
