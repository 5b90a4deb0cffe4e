"""Reading tiles from shards on this machine, for the cache, local stores and local copies of remote stores."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from geoload.backends.disk_monitor import DiskMonitor
from geoload.backends.tile_source import LocatedWindows
from geoload.errors import CorruptShardError
from geoload.executors.threads import run_in_threads
from geoload.filesystems.http_requests import MAX_CONCURRENT_IMAGERY_REQUESTS
from geoload.kernels.assemble import NO_PLANE, UNREAD_PLANE
from geoload.kernels.tile_addresses import TileAddresses
from geoload.model.tiling import Tiling
from geoload.model.windows import Windows
from geoload.store.arrays import ArraySpec, LayerArrays
from geoload.store.chunk_table import ChunkTable
from geoload.store.policy import get_store_policy
from geoload.store.shard import Shard
from geoload.utils.arrays import group_indices_by_key
from geoload.utils.progress import ProgressCallback, no_progress
from geoload.utils.types import FloatArray, IntArray

# Each open shard holds its index in memory.
_MAX_OPEN_SHARDS = 32_768
# Unmapped or compressed chunks are read in runs of this size. Each run costs 0.4 ms in Python.
_SCRATCH_BYTES = 24 << 20
# The first repair may fail only because it overlaps with another thread's.
_MAX_REPAIRS_PER_SHARD = 2


class ShardProvider(Protocol):
    """The shards of one layer: how they are obtained, verified and repaired."""

    @property
    def repair_hint(self) -> str:
        """The advice for a corruption that `repair_shard` did not fix."""

    def ensure_shards(self, shard_indices: list[int], /) -> None:
        """Build or fetch, concurrently, whatever is needed to open these shards."""

    def open_shard(self, spec: ArraySpec, shard_index: int, /) -> Shard:
        """Open a shard of the array `spec`. Raise `CorruptShardError` if it is missing or its index is corrupt."""

    def list_existing_shards(self) -> list[int]:
        """Return the indices of the shards that are expected to exist."""

    def find_corruptions(self, shard_index: int, /) -> list[CorruptShardError]:
        """Verify every checksum of this shard in each array, and return the errors."""

    def repair_shard(self, error: CorruptShardError, /) -> None:
        """Restore the shard that `error` names, if that is possible."""


class _ChunkTables(NamedTuple):
    """The tables that map tiles to the addresses of their chunks."""

    values: ChunkTable
    validity: ChunkTable

    @property
    def uses_scratch_memory(self) -> bool:
        return self.values.uses_scratch_memory or self.validity.uses_scratch_memory


class ShardReader:
    """Locates tiles in the shards of a `ShardProvider`, and has it repair those that are corrupt.

    `shard_by_tile` and `slot_by_tile` give each tile's shard and its position there. With `reads_ahead`, the reader
    hints the chunks of a batch to the operating system while the page cache is cold.
    """

    def __init__(
        self,
        provider: ShardProvider,
        tiling: Tiling,
        arrays: LayerArrays,
        shard_by_tile: IntArray,
        slot_by_tile: IntArray,
        *,
        reads_ahead: bool = True,
    ) -> None:
        self._provider = provider
        self._tiling = tiling
        self._arrays = arrays
        self._shard_by_tile = shard_by_tile
        self._slot_by_tile = slot_by_tile
        self._disk_monitor = DiskMonitor() if reads_ahead else None
        self._tables: _ChunkTables | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_tables": None}  # Addresses are meaningless in another process.

    def locate_tiles(self, windows: Windows, bands: IntArray, with_values: bool = True) -> LocatedWindows:
        """Yield the addresses of consecutive slices of `windows`, as `TileSource.locate_tiles` describes."""
        tile_indices, offsets = self._tiling.find_overlapping_tiles(windows)
        tables = self._tables
        if tables is None or tables.uses_scratch_memory:
            self.is_disk_busy()  # Takes a baseline, so that reading the shards' indexes counts as disk activity.
            _, tables = self._call_with_repair(self._open_shards, tile_indices)  # Builds missing shards concurrently.
        windows_per_run = len(windows)
        if tables.uses_scratch_memory:
            window_bytes = tile_indices[0].size * len(bands) * self._arrays.values.plane_bytes
            windows_per_run = max(1, _SCRATCH_BYTES // window_bytes)
        for start in range(0, len(windows), windows_per_run):
            run = slice(start, start + windows_per_run)
            yield run, self._call_with_repair(self._locate_run, tile_indices[run], offsets[run], bands, with_values)

    def prefetch_tiles(self, windows: Windows, bands: IntArray) -> "PrefetchedShards | None":
        """Locate all `windows` at once if their chunks are mapped and verified already, and otherwise return None."""
        tables = self._tables
        if tables is None or tables.uses_scratch_memory or self.is_disk_busy():
            return None
        tile_indices, offsets = self._tiling.find_overlapping_tiles(windows)
        expiry_time = min(tables.values.expiry_time, tables.validity.expiry_time)
        if not tables.values.is_verified(tile_indices, bands):
            return None
        shard_indices = self.get_shard_indices(tile_indices)
        try:
            addresses = self._look_up_addresses(tables, shard_indices, tile_indices, offsets, bands)
        except CorruptShardError:  # `locate_tiles` will repair it.
            return None
        used_tables = tables if addresses.validity.any() else (tables.values,)
        return PrefetchedShards(self, used_tables, tile_indices, addresses, expiry_time)

    def load_chunks(self, windows: Windows, bands: IntArray, with_values: bool) -> None:
        """Request all unverified chunks under `windows` at once. A remote shard downloads them concurrently."""
        tile_indices, _ = self._tiling.find_overlapping_tiles(windows)
        _, tables = self._call_with_repair(self._open_shards, tile_indices)
        required_tables = tables if with_values else (tables.validity,)
        for table in required_tables:
            with suppress(CorruptShardError):  # `locate_tiles` will raise it again, and repair the shard.
                table.prefetch_chunks(tile_indices, bands, only_unverified=True)

    def read_summaries(self, tile_indices: IntArray, progress: ProgressCallback = no_progress) -> FloatArray:
        """Return the stored summaries of ascending tile indices, as (tile, band, field).

        This is a `SummaryReader`. It is too fast to report `progress`.
        """
        shard_indices = self._shard_by_tile[tile_indices]
        slots = self._slot_by_tile[tile_indices]
        open_shard = self._provider.open_shard
        return self._call_with_repair(read_summaries, self._arrays.summary, shard_indices, slots, open_shard)

    def get_shard_indices(self, tile_indices: IntArray) -> list[int]:
        """Return the distinct shards that hold these tiles. A tile index of -1 is ignored."""
        return list(set(self._shard_by_tile[tile_indices[tile_indices >= 0]].tolist()))

    def is_disk_busy(self) -> bool:
        """Return whether chunks are probably read from disk, and not from the page cache."""
        return self._disk_monitor is not None and self._disk_monitor.is_busy()

    def _open_shards(self, tile_indices: IntArray) -> tuple[list[int], _ChunkTables]:
        """Open the shards that hold these tiles, and return their indices and the tables that refer to them."""
        shard_indices = self.get_shard_indices(tile_indices)
        self._provider.ensure_shards(shard_indices)
        tables = self._tables
        if tables is None or len(tables.values) > _MAX_OPEN_SHARDS:
            tables = _ChunkTables(
                values=ChunkTable(self._arrays.values, self._shard_by_tile, self._slot_by_tile),
                validity=ChunkTable(self._arrays.validity, self._shard_by_tile, self._slot_by_tile),
            )
            self._tables = tables
        for table in tables:
            table.open_shards(shard_indices, self._provider.open_shard)
        return shard_indices, tables

    def _locate_run(
        self, tile_indices: IntArray, offsets: IntArray, bands: IntArray, with_values: bool
    ) -> TileAddresses:
        shard_indices, tables = self._open_shards(tile_indices)
        is_cold = self.is_disk_busy()
        return self._look_up_addresses(tables, shard_indices, tile_indices, offsets, bands, with_values, is_cold)

    def _look_up_addresses(
        self,
        tables: _ChunkTables,
        shard_indices: list[int],
        tile_indices: IntArray,
        offsets: IntArray,
        bands: IntArray,
        with_values: bool = True,
        is_cold: bool = False,
    ) -> TileAddresses:
        """Return the addresses of (window, tile row, tile column) tiles, whose shards are open in `tables`."""
        validity_addresses, validity_owner = tables.validity.locate_planes(tile_indices, bands, shard_indices, is_cold)
        if with_values:
            value_addresses, value_owner = tables.values.locate_planes(tile_indices, bands, shard_indices, is_cold)
        else:
            is_absent = (tile_indices[..., None] | bands) < 0  # The tile index or the band index is -1.
            value_addresses = np.where(is_absent, NO_PLANE, UNREAD_PLANE)
            value_owner = None
        verify_files = None
        if not is_cold and not tables.values.uses_scratch_memory:
            verify_files = partial(tables.values.check_unchanged, shard_indices)
        return TileAddresses(
            dtype=self._arrays.values.dtype,
            tile_shape=self._tiling.size,
            values=value_addresses,
            validity=validity_addresses,
            offsets=offsets,
            owners=(value_owner, validity_owner),
            verify_files=verify_files,
            get_mapped_files=partial(tables.values.get_file_table, tile_indices[:, 0, 0]),
        )

    def _call_with_repair[*Arguments, Result](
        self, read: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        """Call `read`. If it finds a corrupt shard, repair that shard and call it again."""
        repaired_shards: list[int] = []
        while True:
            try:
                return read(*arguments)
            except CorruptShardError as error:
                if repaired_shards.count(error.shard_index) >= _MAX_REPAIRS_PER_SHARD:
                    raise CorruptShardError(f"{error} {self._provider.repair_hint}", path=error.path) from None
                repaired_shards.append(error.shard_index)
                self._provider.repair_shard(error)
                self._tables = None  # Batches in progress keep the old tables alive.


class PrefetchedShards:
    """Addresses in mapped shards. They stay usable until a shard changes or its checksums are due again."""

    def __init__(
        self,
        reader: ShardReader,
        tables: tuple[ChunkTable, ...],
        tile_indices: IntArray,
        addresses: TileAddresses,
        expiry_time: float,
    ) -> None:
        self._reader = reader
        self._tables = tables
        self._tile_indices = tile_indices
        self._addresses = addresses
        self._expiry_time = expiry_time

    def get_addresses(self, window_slice: slice) -> TileAddresses | None:
        """Return the addresses of a slice of the windows, or None if they are stale and must be located again."""
        if get_store_policy().clock() > self._expiry_time or self._reader.is_disk_busy():
            return None
        shard_indices = self._reader.get_shard_indices(self._tile_indices[window_slice])
        try:
            for table in self._tables:
                table.check_unchanged(shard_indices)
        except CorruptShardError:
            return None
        return self._addresses[window_slice]


def read_summaries(
    spec: ArraySpec, shard_indices: IntArray, slots: IntArray, open_shard: Callable[[ArraySpec, int], Shard]
) -> FloatArray:
    """Return the summaries in the given shards and slots of the array `spec`, as (tile, band, field)."""
    summaries = np.empty((len(slots), *spec.tile_shape))

    def read_shard(group: tuple[int, IntArray]) -> None:
        shard_index, row_indices = group
        chunks = np.empty((len(row_indices), spec.chunk_bytes), np.uint8)
        shard = open_shard(spec, shard_index)
        shard.read_chunks_into(shard.get_entries(slots[row_indices].tolist()), chunks)
        summaries[row_indices] = chunks.view(np.float64).reshape(-1, *spec.tile_shape)

    # Each shard may take a network request.
    run_in_threads(read_shard, group_indices_by_key(shard_indices), MAX_CONCURRENT_IMAGERY_REQUESTS)
    return summaries
