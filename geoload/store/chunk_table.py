"""The translation of tiles and bands into the memory addresses of their planes."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from geoload.filesystems.sendfile import MAP_START_COLUMN, PATH_ADDRESS_COLUMN, STAT_HASH_COLUMN
from geoload.filesystems.stat_hashes import NO_STAT_HASH, compute_stat_hashes
from geoload.kernels.assemble import NO_PLANE
from geoload.kernels.blosc import decode_blosc_frames
from geoload.store.arrays import ArraySpec
from geoload.store.policy import get_store_policy
from geoload.store.shard import ABSENT, IndexEntry, Shard
from geoload.utils.buffer_pool import allocate_pooled_array
from geoload.utils.types import Array, IntArray

_UNVERIFIED = 0  # This takes the place of the address of a chunk that has not been verified.
_FILE_TABLE_COLUMN_COUNT = 4


class _ShardRequest(NamedTuple):
    """The requested chunks that one shard holds."""

    shard: Shard
    positions: list[int]  # Their indices among all requested chunks.
    entries: list[IndexEntry]


class ChunkTable:
    """A reader of one array. Once a mapped chunk is verified, locating it is one look-up until `expiry_time`.

    A chunk id is `tile index * chunks_per_tile + chunk within the tile`. Tile index -1 stands for padding. Threads
    share a table without a lock, so it also remains usable after a fork.
    """

    def __init__(self, spec: ArraySpec, shard_by_tile: IntArray, slot_by_tile: IntArray) -> None:
        self._spec = spec
        self._shard_by_tile = shard_by_tile
        self._slot_by_tile = slot_by_tile
        self._shards: dict[int, Shard] = {}
        shard_count = shard_by_tile.max() + 1
        self._file_table = np.zeros((shard_count + 1, _FILE_TABLE_COLUMN_COUNT), np.int64)  # Row -1 is for padding.
        self._path_addresses = self._file_table[:, PATH_ADDRESS_COLUMN]
        self._stat_hashes = self._file_table[:, STAT_HASH_COLUMN]
        self._zero_plane = np.zeros(spec.plane_bytes, np.uint8)
        self.uses_scratch_memory = False  # It becomes True once an open shard is unmapped or compressed.
        self._reset_addresses()

    def __len__(self) -> int:
        """Return the number of open shards."""
        return len(self._shards)

    def open_shards(self, shard_indices: list[int], open_shard: Callable[[ArraySpec, int], Shard]) -> None:
        """Open and map those of the shards that are not open yet, and discard verifications that have expired."""
        if get_store_policy().clock() > self.expiry_time:
            self._reset_addresses()
        for shard_index in shard_indices:
            if shard_index in self._shards:
                continue
            shard = open_shard(self._spec, shard_index)
            shard.try_mapping()
            if not shard.is_empty and (not shard.is_mapped or self._spec.compression != "none"):
                self.uses_scratch_memory = True
            shard = self._shards.setdefault(shard_index, shard)  # Another thread may have opened it meanwhile.
            self._path_addresses[shard_index] = shard.get_path_address()
            self._file_table[shard_index, MAP_START_COLUMN:] = shard.mapped_range

    def check_unchanged(self, shard_indices: list[int]) -> None:
        """Raise `CorruptShardError` if a mapped shard has changed. Files with an unchanged stat hash are skipped."""
        rows = np.array(shard_indices, np.int64)
        stat_hashes = compute_stat_hashes(self._path_addresses[rows])
        needs_check = (stat_hashes != self._stat_hashes[rows]) | (stat_hashes == NO_STAT_HASH)
        for position in np.flatnonzero(needs_check).tolist():
            shard_index = shard_indices[position]
            self._shards[shard_index].check_unchanged()
            self._stat_hashes[shard_index] = stat_hashes[position]

    def get_file_table(self, tile_indices: IntArray) -> IntArray:
        """Return each tile's file as `send_planes` takes it. A file that it cannot send from has `NO_STAT_HASH`."""
        return self._file_table[np.where(tile_indices < 0, -1, self._shard_by_tile[tile_indices])]

    def is_verified(self, tile_indices: IntArray, band_indices: IntArray) -> bool:
        """Return whether all of these chunks are verified, so that `locate_planes` would read nothing."""
        if tile_indices.max() >= len(self._shard_by_tile):
            return False
        return bool(self._look_up_addresses(tile_indices, band_indices).all())

    def locate_planes(
        self, tile_indices: IntArray, band_indices: IntArray, shard_indices: list[int], read_ahead: bool
    ) -> tuple[IntArray, object]:
        """Return plane addresses of shape (*tile_indices.shape, band), and an object that keeps their memory alive.

        `shard_indices` are the shards of the tiles, which must be open. A tile or band of -1 gives `NO_PLANE`, and so
        does a validity chunk that is absent because all of its pixels are valid. `read_ahead` speeds up data on the
        disk, and slows down data in memory.
        """
        spec = self._spec
        if spec.fill_value and all(self._shards[shard_index].is_empty for shard_index in shard_indices):
            return np.full((*tile_indices.shape, len(band_indices)), NO_PLANE), None
        self.check_unchanged(shard_indices)
        if read_ahead:
            self.prefetch_chunks(tile_indices, band_indices)
        chunk_in_tile, band_in_chunk = np.divmod(np.maximum(band_indices, 0), spec.chunk_bands)
        addresses = self._look_up_addresses(tile_indices, band_indices)
        scratch = np.empty(0)
        if not addresses.all():
            is_unverified = addresses == _UNVERIFIED
            chunk_ids = self._get_chunk_ids(tile_indices[..., None], chunk_in_tile)[is_unverified]
            distinct_ids, inverse = np.unique(chunk_ids, return_inverse=True)
            loaded_addresses, scratch = self._load_chunks(distinct_ids)
            addresses[is_unverified] = loaded_addresses[inverse]
        decoded_chunks = None
        if spec.compression != "none":
            is_encoded = (addresses != ABSENT) & ~_is_inside(addresses, scratch)
            decoded_chunks = self._decode_chunks(addresses, tile_indices, is_encoded)
        plane_addresses = addresses + band_in_chunk * spec.plane_bytes if band_in_chunk.any() else addresses
        if addresses.min() == ABSENT:
            plane_addresses[addresses == ABSENT] = NO_PLANE if spec.fill_value else self._zero_plane.ctypes.data
            plane_addresses[tile_indices < 0] = NO_PLANE
        plane_addresses[..., band_indices < 0] = NO_PLANE
        return plane_addresses, (self, scratch, decoded_chunks)

    def prefetch_chunks(self, tile_indices: IntArray, band_indices: IntArray, only_unverified: bool = False) -> None:
        """Start to read chunks of open shards in the background."""
        chunk_in_tile = band_indices[band_indices >= 0] // self._spec.chunk_bands
        chunk_ids = self._get_chunk_ids(tile_indices[..., None], chunk_in_tile)
        is_requested = chunk_ids >= 0
        if only_unverified:
            is_requested &= self._address_by_chunk[chunk_ids] == _UNVERIFIED
        for request in self._group_by_shard(np.unique(chunk_ids[is_requested])):
            request.shard.prefetch_chunks(request.entries)

    def _reset_addresses(self) -> None:
        """Mark every chunk as unverified, and set the time at which that is done next."""
        policy = get_store_policy()
        chunks_per_tile = self._spec.chunks_per_tile
        address_by_chunk = np.zeros((len(self._shard_by_tile) + 1) * chunks_per_tile, np.int64)
        address_by_chunk[-chunks_per_tile:] = ABSENT  # These are the chunks of tile -1.
        self._address_by_chunk = address_by_chunk
        self.expiry_time = policy.clock() + policy.checksum_ttl_seconds

    def _look_up_addresses(self, tile_indices: IntArray, band_indices: IntArray) -> IntArray:
        """Return the address of the chunk of each tile and band, or `ABSENT` or `_UNVERIFIED`."""
        chunk_in_tile = np.maximum(band_indices, 0) // self._spec.chunk_bands
        chunk_ids = self._get_chunk_ids(tile_indices[..., None], chunk_in_tile)
        return self._address_by_chunk.take(chunk_ids)  # `take` is faster than indexing.

    def _get_chunk_ids(self, tile_indices: IntArray, chunk_in_tile: IntArray) -> IntArray:
        return tile_indices * self._spec.chunks_per_tile + chunk_in_tile

    def _load_chunks(self, chunk_ids: IntArray) -> tuple[IntArray, Array]:
        """Verify chunks. Return their addresses, and the scratch memory that holds those of unmapped shards.

        This uses lists because a large dataset has one shard per sample, and NumPy's overhead per call would dominate.
        """
        requests = self._group_by_shard(chunk_ids)
        chunk_bytes = self._spec.chunk_bytes
        max_copy_count = sum(len(entries) for shard, _, entries in requests if not (shard.is_mapped or shard.is_empty))
        scratch = allocate_pooled_array((max_copy_count, chunk_bytes), np.uint8)
        scratch_address = scratch.ctypes.data
        copy_count = 0
        all_positions: list[int] = []
        all_addresses: list[int] = []
        for shard, positions, entries in requests:
            all_positions += positions
            if shard.is_mapped:
                all_addresses += shard.locate_chunks(entries)
                continue
            stored_entries = [(offset, length) for offset, length in entries if offset != ABSENT]
            if stored_entries:
                shard.read_chunks_into(stored_entries, scratch[copy_count : copy_count + len(stored_entries)])
            for offset, _ in entries:
                if offset == ABSENT:
                    all_addresses.append(ABSENT)
                else:
                    all_addresses.append(scratch_address + copy_count * chunk_bytes)
                    copy_count += 1
        addresses = np.empty(len(chunk_ids), np.int64)
        addresses[all_positions] = all_addresses
        is_permanent = ~_is_inside(addresses, scratch)
        self._address_by_chunk[chunk_ids[is_permanent]] = addresses[is_permanent]
        return addresses, scratch

    def _decode_chunks(self, addresses: IntArray, tile_indices: IntArray, is_encoded: Array) -> Array:
        """Decode the compressed chunks, point `addresses` at the results, and return the memory that holds them."""
        encoded_addresses, inverse = np.unique(addresses[is_encoded], return_inverse=True)
        decoded_chunks = allocate_pooled_array((len(encoded_addresses), self._spec.chunk_bytes), np.uint8)
        decoded_count = decode_blosc_frames(encoded_addresses, decoded_chunks, self._spec.dtype.itemsize)
        if decoded_count < len(encoded_addresses):
            has_failed_chunk = (addresses == encoded_addresses[decoded_count]).any(axis=-1)
            shard_index = self._shard_by_tile[tile_indices[has_failed_chunk][0]]
            raise self._shards[shard_index].create_error("has a chunk that cannot be decoded")
        addresses[is_encoded] = decoded_chunks.ctypes.data + inverse * self._spec.chunk_bytes
        return decoded_chunks

    def _group_by_shard(self, chunk_ids: IntArray) -> list[_ShardRequest]:
        tile_indices, chunk_in_tile = np.divmod(chunk_ids, self._spec.chunks_per_tile)
        chunk_in_shard = self._get_chunk_ids(self._slot_by_tile[tile_indices], chunk_in_tile).tolist()
        positions_by_shard = defaultdict[int, list[int]](list)
        for position, shard_index in enumerate(self._shard_by_tile[tile_indices].tolist()):
            positions_by_shard[shard_index].append(position)
        requests = []
        for shard_index, positions in positions_by_shard.items():
            shard = self._shards[shard_index]
            entries = shard.get_entries([chunk_in_shard[position] for position in positions])
            requests.append(_ShardRequest(shard, positions, entries))
        return requests


def _is_inside(addresses: IntArray, array: Array) -> Array:
    """Return whether each address points into the memory of `array`."""
    return np.asarray((addresses >= array.ctypes.data) & (addresses < array.ctypes.data + array.nbytes))
