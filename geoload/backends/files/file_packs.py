"""The packs that are decoded from a layer's source files."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from geoload.backends.files.decode import decode_tiles, get_bounding_box
from geoload.cache.pack_layout import PackLayout, choose_tile_shape
from geoload.catalog.model import LayerFrames
from geoload.filesystems.retry import get_retry_policy, use_retry_policy
from geoload.model.scenes import Scenes
from geoload.model.tiling import Tiling
from geoload.store.arrays import LayerArrays
from geoload.store.tile_batch import TileBatch
from geoload.utils.types import IntArray


class FilePackSource:
    """A `PackSource` that divides a layer into tiles, read groups and packs, and decodes them from its files.

    `frames` has one scene for each item of `layer_frames.frames`.
    """

    def __init__(self, frames: Scenes, layer_frames: LayerFrames) -> None:
        layer = layer_frames.layer
        self._layer_frames = layer_frames
        self._is_mosaic = frames.footprints is not None
        self._retry_policy = get_retry_policy()
        self.tiling = Tiling(frames, choose_tile_shape(frames, layer))
        self.arrays = LayerArrays.create("tiles", layer.dtype, len(layer.bands), self.tiling.size, "none")
        joins_chips = not layer_frames.is_remote and not self._is_mosaic
        tile_bytes = self.arrays.values.tile_bytes
        self.layout = PackLayout(frames.ids, layer_frames.block_shapes, self.tiling, tile_bytes, joins_chips)

    def get_pack_fingerprint(self, pack_index: int) -> object:
        """Return a JSON value that is equal for two packs only if their tiles are equal."""
        read_groups = self.list_read_groups(pack_index)
        windows = self.tiling.get_windows(np.concatenate(read_groups))
        files_fingerprint: object
        if self._is_mosaic:  # Only the files under this pack count, so that adding a file elsewhere does not rename it.
            files_fingerprint = list(map(self._get_read_group_fingerprint, read_groups))
        else:
            files_fingerprint = self._layer_frames.digests[windows.scene_indices].tobytes().hex()
        options_fingerprint = self._layer_frames.decode_options.get_fingerprint()
        return self.tiling.size, options_fingerprint, files_fingerprint, windows.origins.tolist()

    def list_read_groups(self, pack_index: int) -> list[IntArray]:
        """Return the tile indices of a pack, in the groups that `decode_tiles` accepts."""
        return self.layout.list_read_groups(pack_index)

    def get_read_group_indices(self, tile_indices: IntArray) -> IntArray:
        """Return the index of each tile's read group."""
        return self.layout.read_group_by_tile[tile_indices]

    def get_read_group(self, group_index: int) -> IntArray:
        """Return the tile indices of a read group, in ascending order."""
        return self.layout.get_read_group(group_index)

    @contextmanager
    def decode_tiles(self, tile_indices: IntArray) -> Iterator[TileBatch]:
        """Decode tiles of one read group from the files, under the retry policy with which they were opened."""
        windows = self.tiling.get_windows(tile_indices)
        with (
            use_retry_policy(self._retry_policy),
            decode_tiles(self._layer_frames.frames, self._layer_frames.decode_options, windows) as tile_batch,
        ):
            yield tile_batch

    def _get_read_group_fingerprint(self, tile_indices: IntArray) -> object:
        windows = self.tiling.get_windows(tile_indices)
        frame = self._layer_frames.frames[windows.scene_indices[0]]
        return frame.get_fingerprint(self._layer_frames.decode_options, get_bounding_box(windows))
