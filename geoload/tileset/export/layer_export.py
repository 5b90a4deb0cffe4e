"""The export of one layer: its shards in the new store, and the origin of each of their tiles."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Self

import numpy as np

from geoload.backends.layer_backend import LayerBackend
from geoload.backends.shard_reader import read_summaries
from geoload.backends.statistics.band_stats import compute_stats
from geoload.backends.statistics.image_validity import ImageValidity
from geoload.errors import CorruptShardError
from geoload.model.layer_description import LayerDescription
from geoload.model.normalization import Normalization
from geoload.model.types import Compression, ValueFormat
from geoload.model.windows import Windows
from geoload.store.array_names import get_axis_prefix
from geoload.store.arrays import LayerArrays
from geoload.store.backend import StoreBackend
from geoload.store.destination import LayerShards
from geoload.store.file_checksums import view_digests_as_strings
from geoload.store.shard_tags import SHARD_ID_BYTES
from geoload.store.tile_batch import TileBatch
from geoload.tileset.export.normalization import normalize_tiles
from geoload.tileset.tileset import TileSet
from geoload.utils.arithmetic import ceil_div
from geoload.utils.arrays import expand_counts
from geoload.utils.hashing import hash_json
from geoload.utils.types import Array, FloatArray, IntArray

_NOT_REUSABLE = -1


class LayerExport:
    """One layer of a store that is being written. It is pickled for the workers of a cluster."""

    def __init__(
        self,
        tileset: TileSet,
        name: str,
        value_format: ValueFormat,
        compression: Compression,
        normalization: Normalization | None,
    ) -> None:
        """Lay out the layer `name`. Without a `normalization`, as for labels, its values remain raw."""
        backend = tileset.get_backend(name)
        self.backend = backend
        self.normalization = normalization
        self._value_format: ValueFormat = value_format if normalization else "packed"
        dtype = np.dtype(value_format) if normalization else backend.dtype
        axis_prefix = get_axis_prefix(name, tileset.layers)
        arrays = LayerArrays.create(
            name, dtype, len(backend.layer.bands), backend.tiling.size, compression, axis_prefix
        )
        self.tile_count = len(backend.tiling)
        self._tiles_per_shard = min(arrays.tiles_per_shard, self.tile_count)
        self.frame_digests = backend.get_frame_digests()
        self.shards = LayerShards(arrays, self._compute_shard_ids(arrays, tileset.version), self._tiles_per_shard)
        self._existing_layer: LayerBackend | None = None
        # This is each tile's index in the existing store.
        self._existing_tile_indices = np.broadcast_to(np.int64(_NOT_REUSABLE), self.tile_count)

    def reuse_tiles_from(self, existing_layer: LayerBackend) -> None:
        """Copy the frames whose files and settings are unchanged from an existing store, instead of decoding them."""
        existing_digests = view_digests_as_strings(existing_layer.get_frame_digests())
        if not _has_same_tile_layout(existing_layer, self.backend):
            return
        digests = view_digests_as_strings(self.frame_digests)
        order = np.argsort(existing_digests)
        existing_frames = order[np.searchsorted(existing_digests[order], digests).clip(max=len(order) - 1)]
        is_frame_unchanged = existing_digests[existing_frames] == digests
        windows = self.backend.tiling.get_windows(np.arange(self.tile_count))
        existing_windows = Windows.from_origins(existing_frames[windows.scene_indices], windows.origins, windows.size)
        overlapping_tiles, _ = existing_layer.tiling.find_overlapping_tiles(existing_windows)
        is_tile_unchanged = is_frame_unchanged[windows.scene_indices]
        self._existing_layer = existing_layer
        self._existing_tile_indices = np.where(is_tile_unchanged, overlapping_tiles[:, 0, 0], _NOT_REUSABLE)

    def list_tiles(self, shard_indices: list[int]) -> IntArray:
        """Return the indices of the tiles in these shards."""
        first_tiles = np.array(shard_indices, np.int64) * self._tiles_per_shard
        positions, slots = expand_counts(np.minimum(self.tile_count - first_tiles, self._tiles_per_shard))
        return first_tiles[positions] + slots

    def group_tiles_by_read(self, tile_indices: IntArray) -> list[IntArray]:
        """Divide ascending tile indices into the groups that `read_tiles` accepts, ordered by their first tile."""
        is_reusable = self._existing_tile_indices[tile_indices] != _NOT_REUSABLE
        read_groups = list(self.backend.group_tiles_by_read(tile_indices[~is_reusable]))
        if self._existing_layer is not None:
            read_groups += self._existing_layer.group_tiles_by_read(tile_indices[is_reusable])
        return sorted(read_groups, key=lambda read_group: read_group[0])

    @contextmanager
    def read_tiles(self, tile_indices: IntArray) -> Iterator[tuple[TileBatch, bool]]:
        """Yield a read group as it is to be stored, and whether it came from the source and not the existing store."""
        existing_batch = self._read_existing_tiles(tile_indices)
        if existing_batch is not None:
            yield self._to_stored_values(tile_indices, existing_batch), False
        else:
            with self._read_source_tiles(tile_indices) as batch:
                yield self._to_stored_values(tile_indices, batch), True

    def read_written_summaries(self, store: StoreBackend, tile_indices: IntArray) -> FloatArray:
        """Return (tile, band, statistic) summaries from the shards that have been written to `store`."""
        shard_indices, slots = np.divmod(tile_indices, self._tiles_per_shard)
        return read_summaries(self.shards.arrays.summary, shard_indices, slots, partial(self.shards.open_shard, store))

    def create_description(self, store: StoreBackend, first_layer: Self) -> LayerDescription:
        """Return the layer's entry in the root, with statistics from the summaries that `store` holds."""
        image_validity = ImageValidity.for_labels(self.backend, partial(first_layer.read_written_summaries, store))
        stats = compute_stats(self.backend, partial(self.read_written_summaries, store), None, image_validity)
        description = self.backend.create_description(stats)
        return description.model_copy(update={"values": self._value_format, "normalization": self.normalization})

    def _compute_shard_ids(self, arrays: LayerArrays, source_version: str) -> Array:
        """Return uint8 (shard, 16). An id depends only on its own tiles, so that a later store can reuse the shard."""
        spec = arrays.values
        # Normalized values also depend on the frames' scales and offsets, which their digests need not cover.
        scaling = [source_version, self.normalization] if self.normalization else None
        settings_hash = hash_json(
            spec.dtype.name, spec.tile_shape, spec.chunk_bands, spec.compression, self._tiles_per_shard, scaling
        )
        shard_count = ceil_div(self.tile_count, self._tiles_per_shard)
        shard_ids = np.empty((shard_count, SHARD_ID_BYTES), np.uint8)
        for shard_index in range(shard_count):
            windows = self.backend.tiling.get_windows(self.list_tiles([shard_index]))
            shard_hash = hashlib.blake2b(f"{settings_hash} {shard_index}".encode(), digest_size=SHARD_ID_BYTES)
            shard_hash.update(self.frame_digests[windows.scene_indices].tobytes())
            shard_hash.update(windows.origins.astype("<i8").tobytes())
            shard_ids[shard_index] = np.frombuffer(shard_hash.digest(), np.uint8)
        return shard_ids

    def _read_existing_tiles(self, tile_indices: IntArray) -> TileBatch | None:
        """Return the tiles from the existing store, or None if it lacks them or they are corrupt."""
        if self._existing_layer is None or self._existing_tile_indices[tile_indices[0]] == _NOT_REUSABLE:
            return None
        try:
            with self._existing_layer.read_tile_batch(self._existing_tile_indices[tile_indices]) as batch:
                return batch
        except CorruptShardError:
            return None

    @contextmanager
    def _read_source_tiles(self, tile_indices: IntArray) -> Iterator[TileBatch]:
        read_groups = self.backend.group_tiles_by_read(tile_indices)
        if len(read_groups) == 1:
            with self.backend.read_tile_batch(tile_indices) as batch:
                yield batch
            return
        # These tiles were grouped for the existing store, whose copy of them is corrupt.
        batches = []
        for read_group in read_groups:
            with self.backend.read_tile_batch(read_group) as batch:
                batches.append(batch)
        yield TileBatch.from_batches(batches)[np.argsort(np.concatenate(read_groups))]

    def _to_stored_values(self, tile_indices: IntArray, batch: TileBatch) -> TileBatch:
        if self.normalization is None:
            return batch
        return normalize_tiles(self.backend, tile_indices, batch, self.normalization, self._value_format)


def _has_same_tile_layout(existing_layer: LayerBackend, source_layer: LayerBackend) -> bool:
    """Return whether equal frames have equal raw tiles in both layers."""
    return (
        existing_layer.value_format == "packed"
        and existing_layer.dtype == source_layer.dtype
        and existing_layer.tiling.size == source_layer.tiling.size
        and np.array_equal(np.array(existing_layer.frames.footprints), np.array(source_layer.frames.footprints))
    )
