"""Complete tiles in memory, and the writer that distributes them over a layer's three arrays."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from geoload.kernels.summary import COUNT, summarize_tiles
from geoload.kernels.validity import pack_validity_bits
from geoload.model.axes import TILE_AXES, check_axes
from geoload.store.arrays import LayerArrays
from geoload.store.shard_tags import create_tag
from geoload.store.shard_writer import ShardWriter
from geoload.utils.types import Array, FloatArray, IntArray


@dataclass(frozen=True)
class TileBatch:
    """Complete tiles with all of their bands."""

    values: Array  # (tile, band, y, x)
    valid_mask: Array | None  # (tile, band, y, x), True where a pixel is valid. It may be None if all pixels are.
    summary: FloatArray  # (tile, band, statistic), computed from the raw values

    @classmethod
    def from_values(cls, values: Array, valid_mask: Array | None) -> Self:
        """Create a batch, and compute its summary."""
        return cls(values, valid_mask, summarize_tiles(values, valid_mask))

    @classmethod
    def from_batches(cls, batches: list[Self]) -> Self:
        """Concatenate batches along the tile axis."""
        valid_masks = [
            np.ones(batch.values.shape, np.bool_) if batch.valid_mask is None else batch.valid_mask for batch in batches
        ]
        return cls.from_values(np.concatenate([batch.values for batch in batches]), np.concatenate(valid_masks))

    def __getitem__(self, selection: slice | IntArray) -> "TileBatch":
        valid_mask = None if self.valid_mask is None else self.valid_mask[selection]
        return TileBatch(self.values[selection], valid_mask, self.summary[selection])


class TileBatchWriter:
    """A writer of one shard of each of a layer's arrays. As a context manager, it closes uncommitted files."""

    def __init__(
        self,
        arrays: LayerArrays,
        directory: Path,
        shard_index: int,
        tile_count: int,
        is_shared: bool = False,
        shard_ids: Array | None = None,
    ) -> None:
        """Create the shards below `directory`. They are tagged if `shard_ids` is given; see also `ShardWriter`."""
        self._values_spec = arrays.values
        self._directory = directory
        self._writers = []
        for spec in arrays:
            path = directory / spec.get_shard_key(shard_index)
            tag = create_tag(shard_ids, spec, shard_index)
            self._writers.append(ShardWriter(spec, path, tile_count, is_shared, tag))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        for writer in self._writers:
            writer.close()

    def write_batch(self, slots: IntArray, batch: TileBatch) -> None:
        """Write each tile of `batch` into its slot. Any thread may call this."""
        spec = self._values_spec
        expected_sizes = dict(zip(TILE_AXES, (len(slots), *spec.tile_shape), strict=True))
        check_axes(spec.name, TILE_AXES, batch.values.shape, expected_sizes, "Open the source again.", self._directory)
        values_writer, validity_writer, summary_writer = self._writers
        valid_counts = batch.summary[..., COUNT]  # (tile, band)
        # A plane is omitted if it has no valid pixel and all of its bytes are zero.
        is_fill = valid_counts == 0
        is_fill[is_fill] = ~batch.values[is_fill].view(np.uint8).any(axis=(1, 2))
        values_writer.write_tiles(slots, batch.values, is_fill)
        if batch.valid_mask is not None:
            is_all_valid = valid_counts == batch.valid_mask[0, 0].size
            validity_writer.write_tiles(slots, pack_validity_bits(batch.valid_mask), is_all_valid)
        summary_writer.write_tiles(slots, batch.summary, np.zeros_like(is_fill))

    def commit_shards(self, durable: bool) -> None:
        """Complete the three shards. With `durable`, sync each to the disk before it is renamed."""
        for writer in self._writers:
            writer.commit(durable)
