"""The order of the samples in a shuffled epoch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from geoload.backends.layer_backend import LayerBackend
from geoload.kernels.random_bits import permute_indices
from geoload.sampling.samplers import GridTiles, Sampler
from geoload.tileset.tileset import TileSet
from geoload.utils.arrays import group_indices_by_key
from geoload.utils.types import IntArray, Shape

_MAX_CYCLE_LENGTH = 1024
_CACHE_HEADROOM_FACTOR = 3  # The local cache holds this many times the blocks that are in use.
_UNALIGNED_SHARDS_PER_BLOCK = 4  # Windows that cross tile borders also read neighboring shards, so blocks are longer.


@dataclass(frozen=True)
class InterleavedShardShuffle:
    """A shuffle that keeps few shards in use at a time, for a remote store that is larger than its local cache.

    Neighboring samples form blocks of `block_length`, each about one shard. The blocks are shuffled, and so are the
    samples within each. That sequence is divided into `cycle_length` subsequences, which are interleaved. So
    `cycle_length` blocks are in use at a time, they start at different steps, and a batch draws evenly from them.
    """

    sample_count: int
    block_length: int
    cycle_length: int

    def get_indices(self, random_key: int, positions: IntArray) -> IntArray:
        """Return the sample index at each position of the epoch."""
        cycle_indices, subsequence_indices = np.divmod(positions, self.cycle_length)
        min_length, longer_count = divmod(self.sample_count, self.cycle_length)
        subsequence_starts = subsequence_indices * min_length + np.minimum(subsequence_indices, longer_count)
        block_positions, offsets = np.divmod(subsequence_starts + cycle_indices, self.block_length)

        # The partial block stays last.
        full_block_count, partial_block_length = divmod(self.sample_count, self.block_length)
        full_blocks = permute_indices(random_key, full_block_count, np.minimum(block_positions, full_block_count - 1))
        blocks = np.where(block_positions < full_block_count, full_blocks, full_block_count)
        for block, rows in group_indices_by_key(blocks):
            length = self.block_length if block < full_block_count else partial_block_length
            offsets[rows] = permute_indices(random_key ^ (block + 1), length, offsets[rows])

        rotation = random_key % self.sample_count  # This moves the block boundaries in each epoch.
        indices: IntArray = blocks * self.block_length + offsets + rotation
        return indices % self.sample_count


def choose_shard_shuffle(
    tileset: TileSet,
    backends: Sequence[LayerBackend],
    split: str | None,
    sampler: Sampler,
    size: Shape,
    sample_count: int,
) -> InterleavedShardShuffle | None:
    """Return the shuffle for a dataset that reads `backends`, or None if it can be shuffled fully.

    The result depends only on the store and the arguments, and never on the machine, so all ranks agree on it.
    """
    hints = backends[0].source.access_hints
    if hints.local_cache_bytes is None:
        return None
    stored_bytes = sum(backend.source.access_hints.stored_bytes for backend in backends)
    if split is not None:
        stored_bytes = int(stored_bytes * _compute_area_fraction(tileset, split))
    if stored_bytes <= hints.local_cache_bytes:
        return None

    is_tile_grid = (
        isinstance(sampler, GridTiles) and sampler.stride is None and not np.any(np.mod(size, backends[0].tiling.size))
    )
    block_bytes = hints.shard_bytes
    if not (is_tile_grid or tileset.scenes.chip_size):
        block_bytes *= _UNALIGNED_SHARDS_PER_BLOCK
    block_length = min(max(sample_count * block_bytes // stored_bytes, 1), sample_count)
    cached_block_count = max(hints.local_cache_bytes // (_CACHE_HEADROOM_FACTOR * block_bytes), 1)
    max_cycle_length = min(cached_block_count, _MAX_CYCLE_LENGTH, sample_count)
    # With a power of two, each rank keeps to separate subsequences if a step has fewer samples than a cycle.
    cycle_length = 1 << (max_cycle_length.bit_length() - 1)
    return InterleavedShardShuffle(sample_count, block_length, cycle_length)


def _compute_area_fraction(tileset: TileSet, split: str) -> float:
    """Return the fraction of the area of all splits that belongs to `split`."""
    split_area = tileset.splits.named(split).regions.areas.sum()
    total_area = tileset.splits.regions.areas.sum()
    return float(split_area / total_area)


@dataclass(frozen=True)
class ShuffledOrder:
    """The order of the samples in one shuffled epoch."""

    random_key: int
    sample_count: int
    shard_shuffle: InterleavedShardShuffle | None = None
    indices_by_location: IntArray | None = None  # This is `BoundSampler.sort_by_location`, for `shard_shuffle`.

    def get_indices(self, positions: IntArray) -> IntArray:
        """Return the sample index at each position of the epoch."""
        if self.shard_shuffle is None:
            return permute_indices(self.random_key, self.sample_count, positions)
        indices = self.shard_shuffle.get_indices(self.random_key, positions)
        return indices if self.indices_by_location is None else self.indices_by_location[indices]
