"""One pass over all pixels of a layer, which collects what `geoload check` needs."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
from crc32c import crc32c

from geoload.backends.layer_backend import LayerBackend
from geoload.backends.statistics.image_validity import ImageValidity, find_complete_tiles
from geoload.backends.statistics.untagged_fill import Fill, FillDetector
from geoload.errors import GeoloadError
from geoload.executors.threads import map_in_threads
from geoload.kernels.summary import COUNT, MAX, MEAN, MIN, SUMMARY_FIELDS, convert_summary_to_physical_units
from geoload.store.tile_batch import TileBatch
from geoload.utils.arrays import group_indices_by_key
from geoload.utils.hashing import hash_text
from geoload.utils.progress import ProgressCallback
from geoload.utils.types import Array, FloatArray, IntArray

MIN_REFLECTANCE = -0.02
MAX_REFLECTANCE = 1.6


@dataclass(frozen=True)
class _TileCounts:
    """The counts of one tile batch. The fields are those of `PixelCounts`, by tile instead of by frame."""

    summary: FloatArray  # (tile, band, summary field), in stored units
    pixel_counts: IntArray
    valid_pixel_counts: IntArray
    content_hashes: IntArray
    too_dark_counts: IntArray
    too_bright_counts: IntArray
    class_counts: Counter[int]


class _ReadResult(NamedTuple):
    """The counts of some tiles, or the error that reading them raised."""

    tile_indices: IntArray
    outcome: _TileCounts | GeoloadError


class PixelCounts:
    """The counts and extremes of a layer by frame. Values are in physical units, and only valid ones count."""

    def __init__(self, frame_count: int, band_count: int, tile_count: int) -> None:
        self.read_errors: list[str] = []
        self.class_counts: Counter[int] = Counter()
        self.fills: list[Fill] = []
        # The axis is (tile,). It is True if some band is valid throughout the tile, or if the tile cannot be read.
        self.is_tile_complete = np.ones(tile_count, np.bool_)

        # The axis is (frame,).
        self.is_readable = np.ones(frame_count, np.bool_)  # False if any tile could not be read.
        self.pixel_counts = np.zeros(frame_count, np.int64)  # Excludes the padding of tiles.
        self.valid_pixel_counts = np.zeros(frame_count, np.int64)  # Pixels that are valid in any band.
        self.content_hashes = np.zeros(frame_count, np.int64)  # The sum of the tiles' hashes.

        # The axes are (frame, band).
        shape = (frame_count, band_count)
        self.value_counts = np.zeros(shape, np.int64)
        self.sums = np.zeros(shape)
        self.minimums = np.full(shape, np.inf)
        self.maximums = np.full(shape, -np.inf)
        self.too_dark_counts = np.zeros(shape, np.int64)  # Values of scaled bands below `MIN_REFLECTANCE`.
        self.too_bright_counts = np.zeros(shape, np.int64)  # Values of scaled bands above `MAX_REFLECTANCE`.

    def add_tiles(self, frame_indices: IntArray, counts: _TileCounts, physical_summary: FloatArray) -> None:
        """Add the counts of some tiles to those of their frames."""
        np.add.at(self.pixel_counts, frame_indices, counts.pixel_counts)
        np.add.at(self.valid_pixel_counts, frame_indices, counts.valid_pixel_counts)
        np.add.at(self.content_hashes, frame_indices, counts.content_hashes)
        np.add.at(self.too_dark_counts, frame_indices, counts.too_dark_counts)
        np.add.at(self.too_bright_counts, frame_indices, counts.too_bright_counts)
        value_counts = physical_summary[..., COUNT]
        has_data = value_counts > 0
        np.add.at(self.value_counts, frame_indices, value_counts.astype(np.int64))
        np.add.at(self.sums, frame_indices, value_counts * physical_summary[..., MEAN])
        np.minimum.at(self.minimums, frame_indices, np.where(has_data, physical_summary[..., MIN], np.inf))
        np.maximum.at(self.maximums, frame_indices, np.where(has_data, physical_summary[..., MAX], -np.inf))
        self.class_counts.update(counts.class_counts)


def count_pixels(
    backend: LayerBackend, progress: ProgressCallback, image_validity: ImageValidity | None = None
) -> PixelCounts:
    """Count all pixels of a layer, recording read errors. With `image_validity`, only those under imagery count."""
    layer = backend.layer
    frame_count, band_count = layer.scale.shape
    tile_count = len(backend.tiling)
    counts = PixelCounts(frame_count, band_count, tile_count)
    fill_detector = FillDetector(backend, None if backend.files is None else backend.files.layer_frames)
    suspect_tiles = [np.empty(0, np.int64)]
    suspect_summaries = [np.empty((0, band_count, len(SUMMARY_FIELDS)))]

    read_groups = backend.group_tiles_by_read(np.arange(tile_count))
    count_read_group = partial(_count_read_group, backend, image_validity)
    results = map_in_threads(count_read_group, read_groups, backend.source.access_hints.thread_count)
    finished_count = 0
    for tile_indices, outcome in chain.from_iterable(results):
        frame_indices = backend.tiling.get_windows(tile_indices).scene_indices
        finished_count += len(tile_indices)
        progress(f"tiles of {layer.name}", finished_count, tile_count)
        if isinstance(outcome, GeoloadError):
            counts.read_errors.append(str(outcome))
            counts.is_readable[frame_indices] = False
            continue
        summary = outcome.summary
        counts.is_tile_complete[tile_indices] = find_complete_tiles(backend, tile_indices, summary)
        if backend.value_format == "packed":
            is_suspect = fill_detector.select_suspects(summary)
            suspect_tiles.append(tile_indices[is_suspect])
            suspect_summaries.append(summary[is_suspect])
            summary = convert_summary_to_physical_units(
                summary, layer.scale[frame_indices], layer.offset[frame_indices]
            )
        counts.add_tiles(frame_indices, outcome, summary)

    try:
        counts.fills = fill_detector.find_fills(np.concatenate(suspect_tiles), np.concatenate(suspect_summaries))
    except GeoloadError as error:  # The neighbor of a suspect tile may be unreadable.
        counts.read_errors.append(str(error))
    return counts


def _count_read_group(
    backend: LayerBackend, image_validity: ImageValidity | None, tile_indices: IntArray
) -> list[_ReadResult]:
    """Count one read group. If it fails, count each frame separately, so that one error does not hide others."""
    result = _read_and_count(backend, image_validity, tile_indices)
    frame_indices = backend.tiling.get_windows(tile_indices).scene_indices
    if not isinstance(result.outcome, GeoloadError) or frame_indices[0] == frame_indices[-1]:
        return [result]
    return [
        _read_and_count(backend, image_validity, tile_indices[group])
        for _, group in group_indices_by_key(frame_indices)
    ]


def _read_and_count(backend: LayerBackend, image_validity: ImageValidity | None, tile_indices: IntArray) -> _ReadResult:
    try:
        image_mask = image_validity.read_under(backend, tile_indices) if image_validity else None
        with backend.read_tile_batch(tile_indices) as tile_batch:
            if image_mask is not None:
                valid_mask = np.broadcast_to(image_mask[:, None], tile_batch.values.shape)
                if tile_batch.valid_mask is not None:
                    valid_mask = valid_mask & tile_batch.valid_mask
                tile_batch = replace(tile_batch, valid_mask=valid_mask)
            return _ReadResult(tile_indices, _count_tile_batch(backend, tile_indices, tile_batch))
    except GeoloadError as error:
        return _ReadResult(tile_indices, error)


def _count_tile_batch(backend: LayerBackend, tile_indices: IntArray, tile_batch: TileBatch) -> _TileCounts:
    layer = backend.layer
    tile_count = len(tile_indices)
    counts = _TileCounts(
        summary=tile_batch.summary,
        pixel_counts=np.zeros(tile_count, np.int64),
        valid_pixel_counts=np.zeros(tile_count, np.int64),
        content_hashes=np.zeros(tile_count, np.int64),
        too_dark_counts=np.zeros((tile_count, len(layer.bands)), np.int64),
        too_bright_counts=np.zeros((tile_count, len(layer.bands)), np.int64),
        class_counts=_count_classes(tile_batch) if layer.kind == "classes" else Counter(),
    )
    for index, (frame_index, top, left) in enumerate(backend.tiling.get_windows(tile_indices).locations.tolist()):
        height, width = (backend.frames.shapes[frame_index] - (top, left)).tolist()
        values = tile_batch.values[index, :, :height, :width]
        counts.pixel_counts[index] = values[0].size
        if tile_batch.valid_mask is None:
            valid_mask = np.broadcast_to(True, values.shape)
            counts.valid_pixel_counts[index] = values[0].size
        else:
            valid_mask = tile_batch.valid_mask[index, :, :height, :width]
            counts.valid_pixel_counts[index] = np.count_nonzero(valid_mask.any(axis=0))

        summary = counts.summary[index]
        checksum = crc32c(tile_batch.values[index].data)
        counts.content_hashes[index] = hash_text(f"{top} {left} {checksum} {summary.sum()}")

        # The summary shows which bands exceed the limits at all, so most bands need no pass over their values.
        raw_minimums = (MIN_REFLECTANCE - layer.offset[frame_index]) / layer.scale[frame_index]
        raw_maximums = (MAX_REFLECTANCE - layer.offset[frame_index]) / layer.scale[frame_index]
        for band_index in np.flatnonzero(layer.is_scaled & (summary[:, MIN] < raw_minimums)):
            is_too_dark = (values[band_index] < raw_minimums[band_index]) & valid_mask[band_index]
            counts.too_dark_counts[index, band_index] = np.count_nonzero(is_too_dark)
        for band_index in np.flatnonzero(layer.is_scaled & (summary[:, MAX] > raw_maximums)):
            is_too_bright = (values[band_index] > raw_maximums[band_index]) & valid_mask[band_index]
            counts.too_bright_counts[index, band_index] = np.count_nonzero(is_too_bright)
    return counts


def _count_classes(tile_batch: TileBatch) -> Counter[int]:
    values: Array = tile_batch.values
    if tile_batch.valid_mask is not None:
        values = values[tile_batch.valid_mask]
    class_ids, pixel_counts = np.unique(values, return_counts=True)
    return Counter(dict(zip(class_ids.tolist(), pixel_counts.tolist(), strict=True)))
