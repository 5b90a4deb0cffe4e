"""The checks of source files for untagged fill values and unlisted classes. Stores and services have passed them."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from geoload.backends.layer_backend import LayerBackend
from geoload.backends.statistics.computed import ComputedStatistics, iter_summaries
from geoload.backends.statistics.image_validity import ImageValidity
from geoload.backends.statistics.tile_selection import sample_tiles
from geoload.catalog.model import LayerFrames
from geoload.errors import AmbiguousSourceError, SourceError, TransientError
from geoload.model.stats import Stats
from geoload.utils.progress import ProgressCallback, no_progress
from geoload.utils.types import FloatArray, IntArray

# For each kind of fill, statistics read at most this much of the suspect tiles.
_MAX_INSPECTED_PIXELS = 1 << 21
_MAX_INSPECTED_TILES = 128
# Rarer collars do not affect statistics, and among many chips a few shadows look like one.
_TILES_PER_COLLAR = 1000
_MAX_SAMPLED_PIXELS = 1 << 24
_MIN_SAMPLED_TILES = 16
# Provided normalization parameters need no statistics, so their first batch waits for only this small sample.
_QUICK_SAMPLE_PIXELS = 1 << 22
_MAX_QUICK_SAMPLE_TILES = 64


@dataclass(frozen=True, eq=False)
class FileValidator:
    """Validates the pixels of one layer's source files. Each method takes the backend that reads those files."""

    layer_frames: LayerFrames
    statistics: ComputedStatistics

    def validate_labels(self, backend: LayerBackend) -> None:
        """Raise for an unlisted class or an untagged fill value. This decodes a sample of labels, and no imagery."""
        self.statistics.get_masked_stats(backend, no_progress, split=None, image_validity=None)

    def validate_fill(self, backend: LayerBackend) -> None:
        """Raise `AmbiguousSourceError` for untagged fill in a small sample. A success is cached."""
        validate = partial(self._validate_quick_sample, backend)
        try:
            self.statistics.get_or_compute(backend, "stats", None, validate, "fill")
        except TransientError:
            raise
        except SourceError:  # A corrupt tile fails the samples that contain it, and no others.
            return

    def validate_sample(self, backend: LayerBackend, max_fraction: float) -> None:
        """Raise for untagged fill in at most `max_fraction` of the tiles, without writing to the cache."""
        tiling = backend.tiling
        tile_count = min(int(max_fraction * len(tiling)), _MAX_SAMPLED_PIXELS // math.prod(tiling.size))
        if backend.layer.kind != "classes" and tile_count >= min(_MIN_SAMPLED_TILES, len(tiling)):
            self._validate_tiles(backend, tile_count)

    def validate_summaries(self, backend: LayerBackend, tile_indices: IntArray, summaries: FloatArray) -> None:
        """Raise `AmbiguousSourceError` if the tiles with these summaries have an untagged fill value."""
        # A warm cache does not need this module.
        from geoload.backends.statistics.untagged_fill import FillDetector, describe_fills, is_resolved_by_config

        detector = FillDetector(backend, self.layer_frames, includes_collars=not self.layer_frames.declares_nodata)
        max_tile_count = _count_tiles(backend, _MAX_INSPECTED_PIXELS, _MAX_INSPECTED_TILES)
        min_collar_tile_count = len(tile_indices) // _TILES_PER_COLLAR
        fills = detector.find_fills(tile_indices, summaries, max_tile_count)
        fills = [fill for fill in fills if not is_resolved_by_config(fill, self.layer_frames)]
        fills = [fill for fill in fills if fill.kind != "collar" or fill.tile_count >= min_collar_tile_count]
        if fills:
            first_frame = self.layer_frames.frames[min(fills[0].frame_indices)]
            file = first_frame.products[0].assets[0].file
            message = " ".join(describe_fills(backend, fills))
            raise AmbiguousSourceError(f"{file}: {message}", ("layers", backend.layer.name, "nodata"), path=file)

    def compute_unvalidated_stats(self, backend: LayerBackend, progress: ProgressCallback) -> Stats:
        """Return statistics in which untagged fill counts as data."""
        image_validity = ImageValidity.for_labels(backend)
        return self.statistics.get_masked_stats(backend, progress, None, image_validity, validate=False)

    def _validate_quick_sample(self, backend: LayerBackend) -> bool:
        self._validate_tiles(backend, _count_tiles(backend, _QUICK_SAMPLE_PIXELS, _MAX_QUICK_SAMPLE_TILES))
        return True

    def _validate_tiles(self, backend: LayerBackend, tile_count: int) -> None:
        read_groups = backend.group_tiles_by_read(sample_tiles(backend, tile_count))
        thread_count = backend.source.access_hints.thread_count
        summaries = np.concatenate(list(iter_summaries(backend.read_tile_batch, read_groups, thread_count)))
        self.validate_summaries(backend, np.concatenate(read_groups), summaries)


def _count_tiles(backend: LayerBackend, max_pixel_count: int, max_tile_count: int) -> int:
    """Return the number of tiles that fit both limits, or 1 if none does."""
    return max(1, min(max_pixel_count // math.prod(backend.tiling.size), max_tile_count))
