"""The tiles and pixels that statistics count. They depend on the data alone, and never on what is cached."""

import numpy as np

from geoload.backends.layer_backend import LayerBackend
from geoload.backends.statistics.image_validity import ImageValidity
from geoload.executors.threads import map_in_threads
from geoload.kernels.random_bits import generate_random_bits
from geoload.kernels.summary import COUNT, summarize_tiles
from geoload.model.boxes import Box
from geoload.model.regions import Regions
from geoload.model.splits import Split
from geoload.model.windows import Windows
from geoload.store.tile_batch import TileBatch
from geoload.utils.arrays import expand_counts
from geoload.utils.hashing import hash_text
from geoload.utils.types import Array, FloatArray, IntArray


class TileSelection:
    """The tiles of a split or of a whole layer. With `image_validity`, only pixels under valid imagery count.

    Attributes:
        sampling_order: The tile indices in a pseudorandom order. A sample is a prefix of it.
        pixel_count: The area of the split or the layer, valid or not.
    """

    def __init__(self, backend: LayerBackend, split: Split | None, image_validity: ImageValidity | None = None) -> None:
        self._backend = backend
        self._image_validity = image_validity
        if split is None:
            tile_indices = np.arange(len(backend.tiling))
            self._boxes_by_partial_tile: dict[int, list[Box]] = {}
            self.pixel_count = int(backend.frames.shapes.prod(axis=1).sum())
        else:
            cells, _ = _get_frame_regions(backend, split).partition_into_cells(backend.tiling.size)
            tile_indices, self._boxes_by_partial_tile = _find_tiles_of_cells(backend, cells)
            self.pixel_count = int(cells.areas.sum())
        self.sampling_order = _shuffle_tiles(backend, tile_indices)

    def compute_valid_mask(self, tile_indices: IntArray, tile_batch: TileBatch) -> Array:
        """Return a boolean (tile, band, y, x) array that is True for the pixels of `tile_batch` that count."""
        if tile_batch.valid_mask is None:
            valid_mask = np.ones(tile_batch.values.shape, np.bool_)
        else:
            valid_mask = tile_batch.valid_mask.copy()
        for index, tile_index in enumerate(tile_indices.tolist()):
            if tile_index in self._boxes_by_partial_tile:
                is_in_split = np.zeros(self._backend.tiling.size, np.bool_)
                for box in self._boxes_by_partial_tile[tile_index]:
                    is_in_split[box.top : box.bottom, box.left : box.right] = True
                valid_mask[index] &= is_in_split
        if self._image_validity is not None:
            valid_mask &= self._image_validity.read_under(self._backend, tile_indices)[:, None]
        return valid_mask

    def restrict_summaries(self, tile_indices: IntArray, summaries: FloatArray) -> None:
        """Update the `summaries` of whole tiles in place, so that they cover only the pixels that count."""
        is_partial = np.isin(tile_indices, list(self._boxes_by_partial_tile))
        if self._image_validity is not None:
            is_partial |= self._image_validity.find_tiles_over_invalid(self._backend, tile_indices)
        is_partial &= summaries[..., COUNT].any(axis=1)
        read_groups = self._backend.group_tiles_by_read(tile_indices[is_partial])
        partial_summaries = map_in_threads(self._summarize_group, read_groups)
        for read_group, group_summaries in zip(read_groups, partial_summaries, strict=True):
            summaries[np.searchsorted(tile_indices, read_group)] = group_summaries

    def _summarize_group(self, tile_indices: IntArray) -> FloatArray:
        with self._backend.read_tile_batch(tile_indices) as tile_batch:
            pass  # Reading the image inside this context could exceed the decode budget, and deadlock.
        return summarize_tiles(tile_batch.values, self.compute_valid_mask(tile_indices, tile_batch))


def sample_tiles(backend: LayerBackend, tile_count: int) -> IntArray:
    """Return the first `tile_count` tiles that the statistics of the whole layer use, in ascending order."""
    return np.sort(TileSelection(backend, None).sampling_order[:tile_count])


def _get_frame_regions(backend: LayerBackend, split: Split) -> Regions:
    """Return the regions of `split` on the backend's frames. In a time series, each is repeated for every date."""
    regions = split.regions
    series = backend.layer.series
    if series is None:
        return regions
    region_indices, date_indices = expand_counts(np.diff(series.frame_offsets)[regions.scenes])
    frame_indices = series.frame_offsets[regions.scenes[region_indices]] + date_indices
    return Regions(frame_indices, regions.boxes[region_indices])


def _find_tiles_of_cells(backend: LayerBackend, cells: Regions) -> tuple[IntArray, dict[int, list[Box]]]:
    """Return the tiles that contain `cells`, and the cells (in tile pixels) of each partly covered tile."""
    tile_shape = backend.tiling.size
    tile_origins = cells.origins // tile_shape * tile_shape
    tile_windows = Windows.from_origins(cells.scenes, tile_origins, tile_shape)
    overlapping_tiles, _ = backend.tiling.find_overlapping_tiles(tile_windows)
    tile_by_cell = overlapping_tiles[:, 0, 0]
    tile_indices, rank_by_cell = np.unique(tile_by_cell, return_inverse=True)
    covered_areas = np.bincount(rank_by_cell, cells.areas)[rank_by_cell]
    tile_areas = np.minimum(backend.frames.shapes[cells.scenes] - tile_origins, tile_shape).prod(axis=1)
    is_in_partial_tile = covered_areas < tile_areas
    boxes_in_tile = (cells.boxes - np.tile(tile_origins, 2))[is_in_partial_tile]
    boxes_by_partial_tile: dict[int, list[Box]] = {}
    for tile_index, box in zip(tile_by_cell[is_in_partial_tile].tolist(), boxes_in_tile.tolist(), strict=True):
        boxes_by_partial_tile.setdefault(tile_index, []).append(Box(*box))
    return tile_indices[tile_indices >= 0], boxes_by_partial_tile


def _shuffle_tiles(backend: LayerBackend, tile_indices: IntArray) -> IntArray:
    """Sort tiles by a hash of scene id and origin, so that adding a scene changes little of a sample."""
    windows = backend.tiling.get_windows(tile_indices)
    frame_hashes = np.array([hash_text(frame_id) for frame_id in backend.frames.ids])
    sort_keys = generate_random_bits(frame_hashes[windows.scene_indices], windows.rows << 32 | windows.columns)
    return tile_indices[np.argsort(sort_keys, kind="stable")]
