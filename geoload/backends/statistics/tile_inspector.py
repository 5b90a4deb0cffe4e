"""Reading the tiles that may hold an untagged fill value."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from geoload.backends.files.decode import decode_tiles
from geoload.backends.layer_backend import LayerBackend
from geoload.catalog.model import LayerFrames
from geoload.executors.threads import map_in_threads
from geoload.model.windows import Windows
from geoload.store.tile_batch import TileBatch
from geoload.utils.types import Array, IntArray

# Takes a tile's index, and the (band, y, x) values and valid mask of its part inside the scene.
type TileCheck[Result] = Callable[[int, Array, Array], Result]


@dataclass(frozen=True, eq=False)
class TileInspector:
    """Applies a check to the bands `band_indices` of some tiles. `layer_frames` is None without source files."""

    backend: LayerBackend
    layer_frames: LayerFrames | None
    band_indices: IntArray

    def inspect_tiles[Result](self, tile_indices: IntArray, check: TileCheck[Result]) -> Iterator[tuple[int, Result]]:
        """Read the tiles concurrently, and yield each one's frame index with its result of `check`."""
        if not len(tile_indices):
            return
        read_groups = self.backend.group_tiles_by_read(np.sort(tile_indices))
        thread_count = self.backend.source.access_hints.thread_count
        for results in map_in_threads(partial(self._inspect_read_group, check), read_groups, thread_count):
            yield from results

    def is_resampled(self, frame_index: int) -> bool:
        """Return whether a source file of this frame has another grid than the frame."""
        if self.layer_frames is None:
            return False
        frame = self.layer_frames.frames[frame_index]
        return any(asset.grid != frame.grid for product in frame.products for asset in product.assets)

    def _inspect_read_group[Result](self, check: TileCheck[Result], tile_indices: IntArray) -> list[tuple[int, Result]]:
        windows = self.backend.tiling.get_windows(tile_indices)
        results = []
        with self._read_without_interpolation(tile_indices, windows) as tile_batch:
            valid_mask = tile_batch.valid_mask
            if valid_mask is None:
                valid_mask = np.broadcast_to(True, tile_batch.values.shape)
            for index, (frame_index, top, left) in enumerate(windows.locations.tolist()):
                height, width = self.backend.frames.shapes[frame_index] - (top, left)
                selection = (self.band_indices, slice(height), slice(width))
                result = check(
                    int(tile_indices[index]), tile_batch.values[index][selection], valid_mask[index][selection]
                )
                results.append((frame_index, result))
        return results

    def _read_without_interpolation(
        self, tile_indices: IntArray, windows: Windows
    ) -> AbstractContextManager[TileBatch]:
        """Read tiles with nearest resampling, since interpolation would blend a fill value into its neighbors."""
        if self.layer_frames is None or not any(map(self.is_resampled, set(windows.scene_indices.tolist()))):
            return self.backend.read_tile_batch(tile_indices)
        options = replace(self.layer_frames.decode_options, resampling="nearest")
        return decode_tiles(self.layer_frames.frames, options, windows)
