"""How scenes are divided into tiles, tiles are grouped into read groups, and read groups into packs."""

import functools
import math

import numpy as np

from geoload.cache.policy import CachePolicy, get_cache_policy
from geoload.model.layer import Layer
from geoload.model.scenes import Scenes
from geoload.model.tiling import Tiling
from geoload.utils.arithmetic import ceil_div
from geoload.utils.hashing import hash_text
from geoload.utils.types import Array, IntArray, Shape

_MAX_TILE_SIDE = 256
_MIN_TILE_SIDE = 8
_MIN_SIDE_TO_REDUCE_PADDING = 32
_MAX_PADDING_FACTOR = 2  # The tiles of a layer hold at most this many pixels for each pixel of its scenes.
_NEGLIGIBLE_PIXEL_COUNT = 1 << 22  # A layer of up to this many pixels may have any amount of padding.


def choose_tile_shape(scenes: Scenes, layer: Layer) -> Shape:
    """Return the (height, width) of the layer's tiles."""
    max_tile_bytes = get_cache_policy().max_tile_bytes
    pixel_bytes = len(layer.bands) * layer.dtype.itemsize
    side = _MAX_TILE_SIDE
    while side > _MIN_TILE_SIDE and side * side * pixel_bytes > max_tile_bytes:
        side //= 2
    chip_shape = scenes.chip_size
    if chip_shape and math.prod(chip_shape) * pixel_bytes <= max_tile_bytes:
        chip_height, chip_width = chip_shape
        if chip_height % side or chip_width % side:
            return chip_shape  # A 264 px chip would otherwise take four tiles.
    # Many small scenes beside a large one would otherwise be mostly padding.
    max_padded_pixel_count = max(_MAX_PADDING_FACTOR * scenes.shapes.prod(axis=1).sum(), _NEGLIGIBLE_PIXEL_COUNT)
    while True:
        height, width = np.minimum(scenes.shapes.max(axis=0), side).tolist()
        padded_pixel_count = len(Tiling(scenes, (height, width))) * height * width
        if side <= _MIN_SIDE_TO_REDUCE_PADDING or padded_pixel_count <= max_padded_pixel_count:
            return height, width
        side //= 2


class PackLayout:
    """The assignment of a layer's tiles to read groups and packs.

    A read group is a rectangle of tiles that covers complete blocks of its files, so that each block is decoded once.
    A pack is a sequence of consecutive read groups, and a tile's slot is its index within its pack.
    """

    def __init__(
        self, frame_ids: list[str], block_shapes: IntArray, tiling: Tiling, tile_bytes: int, joins_chips: bool
    ) -> None:
        """Compute the layout. `block_shapes` is (frame, 2), the height and width of the blocks of each frame's files.

        With `joins_chips`, frames of a single tile share read groups, because the Python overhead of a read group
        exceeds the time that it takes to decode a chip.
        """
        policy = get_cache_policy()
        tile_count = len(tiling)
        frame_by_tile, read_keys = _compute_read_keys(tiling, block_shapes, tile_bytes, policy)
        # The `offsets` below are positions in this order, in which each read group and each pack is contiguous.
        self._ordered_tiles = np.lexsort(read_keys)
        ordered_frames = frame_by_tile[self._ordered_tiles]
        starts_read = np.concatenate([[True], np.diff(read_keys[:, self._ordered_tiles]).any(axis=0)])
        read_offsets = np.append(np.flatnonzero(starts_read), tile_count)
        tile_count_by_frame = np.bincount(frame_by_tile)
        first_reads = _find_first_reads(
            frame_ids,
            frame_sizes=(tile_count_by_frame * tile_bytes).tolist(),
            read_frames=ordered_frames[starts_read].tolist(),
            read_sizes=(np.diff(read_offsets) * tile_bytes).tolist(),
            policy=policy,
        )
        pack_offsets = np.append(read_offsets[first_reads], tile_count)
        if joins_chips:
            starts_read[1:] &= ~_find_joined_chips((tile_count_by_frame == 1)[ordered_frames], tile_bytes, policy)
            starts_read[pack_offsets[:-1]] = True
            read_offsets = np.append(np.flatnonzero(starts_read), tile_count)
        self._read_offsets = read_offsets
        self._first_read_by_pack = np.searchsorted(read_offsets, pack_offsets)

        self.tile_counts: IntArray = np.diff(pack_offsets)  # It is indexed by pack.
        ordered_packs = np.repeat(np.arange(len(self.tile_counts)), self.tile_counts)
        self.read_group_by_tile = self._to_tile_order(starts_read.cumsum() - 1)
        self.pack_by_tile = self._to_tile_order(ordered_packs)
        self.slot_by_tile = self._to_tile_order(np.arange(tile_count) - pack_offsets[ordered_packs])

    def get_read_group(self, read_index: int) -> IntArray:
        """Return the tile indices of a read group in ascending order."""
        return self._ordered_tiles[self._read_offsets[read_index] : self._read_offsets[read_index + 1]]

    def list_read_groups(self, pack_index: int) -> list[IntArray]:
        """Return the tile indices of each read group of a pack."""
        read_indices = range(self._first_read_by_pack[pack_index], self._first_read_by_pack[pack_index + 1])
        return [self.get_read_group(read_index) for read_index in read_indices]

    def _to_tile_order(self, ordered_values: IntArray) -> IntArray:
        """Return an array that is indexed by tile, from one that is in the order of the read groups."""
        values = np.empty(len(ordered_values), np.int64)
        values[self._ordered_tiles] = ordered_values
        return values


def _compute_read_keys(
    tiling: Tiling, block_shapes: IntArray, tile_bytes: int, policy: CachePolicy
) -> tuple[IntArray, IntArray]:
    """Return the frame of each tile, and (3, tile) keys for `np.lexsort` that are equal within a read group."""
    tile_height, tile_width = tiling.size
    frames, tops, lefts = tiling.get_windows(np.arange(len(tiling))).locations.T
    rows = tops // tile_height
    columns = lefts // tile_width
    first_tiles = np.searchsorted(frames, np.arange(len(block_shapes)))
    row_counts = (np.maximum.reduceat(rows, first_tiles) + 1).tolist()
    column_counts = (np.maximum.reduceat(columns, first_tiles) + 1).tolist()
    target_tile_count = min(
        max(1, policy.target_read_bytes // tile_bytes), policy.max_read_pixels // math.prod(tiling.size)
    )
    max_tile_count = max(1, policy.max_read_bytes // tile_bytes)
    read_shapes = [
        _choose_read_shape(row_count, column_count, tuple(block_shape), tiling.size, target_tile_count, max_tile_count)
        for row_count, column_count, block_shape in zip(row_counts, column_counts, block_shapes.tolist(), strict=True)
    ]
    rows_per_read, columns_per_read = np.array(read_shapes)[frames].T
    return frames, np.stack([columns // columns_per_read, rows // rows_per_read, frames])


@functools.lru_cache
def _choose_read_shape(
    row_count: int,
    column_count: int,
    block_shape: Shape,
    tile_shape: Shape,
    target_tile_count: int,
    max_tile_count: int,
) -> Shape:
    """Return the shape of a read group, in tiles, for a frame of `row_count` by `column_count` tiles."""
    block_height, block_width = block_shape
    tile_height, tile_width = tile_shape
    height = min(row_count, ceil_div(block_height, tile_height))
    width = min(column_count, ceil_div(block_width, tile_width))
    width = min(column_count, width * max(1, target_tile_count // (height * width)), max_tile_count)
    height = min(height * max(1, target_tile_count // (height * width)), max_tile_count // width)
    return height, width


def _find_first_reads(
    frame_ids: list[str], frame_sizes: list[int], read_frames: list[int], read_sizes: list[int], policy: CachePolicy
) -> list[int]:
    """Return the index of the first read group of each pack. Sizes are in bytes."""
    first_reads = []
    available_bytes = 0  # This much still fits in the current pack.
    previous_frame = -1
    is_previous_small = False
    for read_index, frame in enumerate(read_frames):
        if frame != previous_frame:
            is_small = frame_sizes[frame] < policy.min_unshared_pack_bytes
            # A boundary that depends only on the frame's id stays where it is when other scenes are added or removed.
            frames_per_pack = min(policy.max_pack_bytes // 2 // frame_sizes[frame], policy.mean_scenes_per_pack)
            shares_pack = is_small and is_previous_small and hash_text(frame_ids[frame]) % frames_per_pack != 0
            if not shares_pack:
                available_bytes = 0
            is_previous_small = is_small
            previous_frame = frame
        if read_sizes[read_index] > available_bytes:
            first_reads.append(read_index)
            available_bytes = policy.max_pack_bytes
        available_bytes -= read_sizes[read_index]
    return first_reads


def _find_joined_chips(is_chip: Array, tile_bytes: int, policy: CachePolicy) -> Array:
    """Return, for each tile but the first, whether it is a chip that joins the read group of the preceding chip."""
    chips_per_read = min(max(policy.target_read_bytes // 2 // tile_bytes, 1), policy.max_chips_per_read)
    return np.asarray(is_chip[1:] & is_chip[:-1] & (np.arange(1, len(is_chip)) % chips_per_read != 0))
