"""`LayerBackend`: everything that consumers need of one layer, wherever its tiles are stored."""

import math
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol, Self, final

import numpy as np

from geoload.backends.raw_windows import RawWindows
from geoload.backends.tile_source import TileSource
from geoload.model.axes import TILE_AXES
from geoload.model.fingerprints import hash_fingerprints
from geoload.model.layer import Layer
from geoload.model.normalization import Normalization
from geoload.model.scenes import Scenes
from geoload.model.splits import Split
from geoload.model.stats import Stats
from geoload.model.tiling import Tiling
from geoload.model.types import ValueFormat
from geoload.model.windows import Windows
from geoload.store.tile_batch import TileBatch
from geoload.utils.progress import ProgressCallback, no_progress
from geoload.utils.types import Array, FloatArray, IntArray

if TYPE_CHECKING:
    from geoload.backends.files.file_source import FileSource
    from geoload.backends.files.validation import FileValidator
    from geoload.backends.shard_reader import ShardProvider
    from geoload.backends.store_layer import StoreLayer
    from geoload.model.layer_description import LayerDescription

_READ_GROUP_BYTES = 8 << 20


class StatisticsProvider(Protocol):
    """A source of a layer's statistics. `ComputedStatistics` works for any backend."""

    def get_stats(self, backend: "LayerBackend", progress: ProgressCallback, split: Split | None) -> Stats:
        """Return the statistics of the valid pixels in `split`, or in the whole layer, in physical units."""

    def get_percentiles(self, backend: "LayerBackend", split: Split | None) -> FloatArray:
        """Return the 2nd and 98th percentile as (2, band) in physical units, with NaN for a band without data."""


@final
@dataclass(kw_only=True, eq=False, repr=False)
class LayerBackend:
    """One layer of an opened dataset. It is thread-safe and picklable, and keeps working after a fork.

    Callers test the optional capabilities (`files`, `store`, `shards`) for None, and never the class of `source`.
    No component refers back to its backend, so dropping a backend releases its cache leases and mappings at once.

    Attributes:
        layer: The bands, dtype, scale and offset.
        frames: One scene for each frame. Windows that are passed to a backend lie on frames.
        tiling: The tiles that cover `frames`.
        version: A string that changes whenever a pixel does.
        source: The source of the raw pixels.
        statistics: The source of the statistics.
        value_format: "packed" if `source` holds raw values, and otherwise the dtype of its normalized values.
        normalization: The parameters with which float32 or float16 values were normalized.
        files: The source files and their packs in the cache, if the layer is decoded from files.
        validator: The checks for untagged fill values and unlisted classes, if the layer is decoded from files.
        store: The layer's part of a local or remote store, if it is read from one.
        shards: The shards whose checksums this machine can verify, if there are any.
        origin: The backend that `source` caches, if it is a cache. Statistics and digests come from it.
        first_layer: The dataset's first layer, or None for that layer itself. Labels count only where it is valid.
        dtype: The dtype of the values in `source`.
    """

    layer: Layer
    frames: Scenes
    tiling: Tiling
    version: str
    source: TileSource
    statistics: StatisticsProvider
    value_format: ValueFormat = "packed"
    normalization: Normalization | None = None
    files: "FileSource | None" = None
    validator: "FileValidator | None" = None
    store: "StoreLayer | None" = None
    shards: "ShardProvider | None" = None
    origin: "LayerBackend | None" = None
    first_layer: "LayerBackend | None" = None
    dtype: np.dtype[Any] = field(init=False)

    def __post_init__(self) -> None:
        self.dtype = get_stored_dtype(self.layer.dtype, self.value_format)

    def with_cache(self, cached_source: TileSource, shards: "ShardProvider | None" = None) -> Self:
        """Return a backend that reads its pixels from `cached_source`, which wraps this backend."""
        origin = self.origin or self
        return replace(self, source=cached_source, shards=shards, origin=origin, files=None, validator=None, store=None)

    def set_first_layer(self, first_layer: "LayerBackend") -> None:
        """Record the first layer of the dataset, also for the backend that computes this one's statistics."""
        self.first_layer = first_layer
        if self.origin is not None and self.origin.first_layer is None:
            self.origin.first_layer = first_layer

    def read_raw_windows(self, windows: Windows, bands: IntArray, with_values: bool = True) -> RawWindows:
        """Return the stored values and the validity of `windows`, or only the validity if not `with_values`."""
        shape = (len(windows), len(bands), *windows.size)
        return RawWindows(shape, self.dtype, self.source.locate_tiles(windows, bands, with_values), with_values)

    @property
    def tiles_per_read_group(self) -> int:
        """The maximum number of tiles in a read group, unless the blocks of source files decide the groups."""
        tile_bytes = len(self.layer.bands) * math.prod(self.tiling.size) * self.dtype.itemsize
        return max(1, _READ_GROUP_BYTES // tile_bytes)

    def group_tiles_by_read(self, tile_indices: IntArray) -> list[IntArray]:
        """Divide ascending tile indices into the read groups that `read_tile_batch` and `read_validity` accept."""
        if self.files is not None:
            return self.files.group_tiles_by_read(tile_indices)
        group_size = self.tiles_per_read_group
        return [tile_indices[start : start + group_size] for start in range(0, len(tile_indices), group_size)]

    def read_tile_batch(self, tile_indices: IntArray) -> AbstractContextManager[TileBatch]:
        """Return a context that holds the tiles of one read group. Values of float16 are widened to float32.

        Source files are decoded without writing to the cache.
        """
        if self.files is not None and not self.files.is_cached(tile_indices):
            return self.files.decode_tiles(tile_indices)
        raw_windows = self._read_raw_tiles(tile_indices, with_values=True)
        values = raw_windows.read_values()
        if self.dtype == np.float16:
            values = values.astype(np.float32)
        return nullcontext(TileBatch.from_values(values, raw_windows.get_valid_mask()))

    def read_validity(self, tile_indices: IntArray) -> Array:
        """Return a boolean (tile, y, x) array for one read group that is True where any band is valid.

        Source files are decoded without writing to the cache.
        """
        if self.files is not None and not self.files.is_cached(tile_indices):
            with self.files.decode_tiles(tile_indices) as tile_batch:
                valid_mask = tile_batch.valid_mask
        else:
            valid_mask = self._read_raw_tiles(tile_indices, with_values=False).get_valid_mask()
        if valid_mask is None:
            return np.ones((len(tile_indices), *self.tiling.size), np.bool_)
        return np.asarray(valid_mask.any(axis=1))

    def get_stats(self, progress: ProgressCallback = no_progress, split: Split | None = None) -> Stats:
        """Return the statistics of the valid pixels in `split`, or in the whole layer, in physical units."""
        return self.statistics.get_stats(self.origin or self, progress, split)

    def get_percentiles(self, split: Split | None = None) -> FloatArray:
        """Return the 2nd and 98th percentile as (2, band) in physical units, with NaN for a band without data."""
        return self.statistics.get_percentiles(self.origin or self, split)

    def compute_unvalidated_stats(self, progress: ProgressCallback) -> Stats:
        """Return statistics in which untagged fill counts as data. They are for inspection, not for normalization."""
        if self.validator is None:
            return self.get_stats(progress)
        return self.validator.compute_unvalidated_stats(self, progress)

    def get_frame_digests(self) -> Array:
        """Return a uint8 (frame, 16) array. Frames with equal digests have equal tiles, even in different datasets."""
        if self.origin is not None:
            return self.origin.get_frame_digests()
        if self.files is not None:
            return self.files.layer_frames.digests
        if self.store is not None:
            return self.store.read_frame_digests()
        # Nothing records which frames have changed, so all digests change with the version.
        return hash_fingerprints((self.version, self.layer.name, frame_id) for frame_id in self.frames.ids)

    def validate_labels(self) -> None:
        """Raise if a sample of the source files has an unlisted class or an untagged fill value."""
        if self.validator is not None:
            self.validator.validate_labels(self)

    def validate_fill(self) -> None:
        """Raise `AmbiguousSourceError` if a small sample of the source files has an untagged fill value."""
        backend = self.origin or self
        if backend.validator is not None:
            backend.validator.validate_fill(backend)

    def validate_sample(self, max_fraction: float = 1) -> None:
        """Raise like `validate_fill` for a larger sample, of at most `max_fraction` of the source files' tiles."""
        if self.validator is not None:
            self.validator.validate_sample(self, max_fraction)

    def create_description(self, stats: Stats) -> "LayerDescription":
        """Return the description of this layer that a store records and the service sends."""
        # The first batch does not need pydantic.
        from geoload.model.layer_description import LayerDescription, StatsJson

        return LayerDescription(
            kind=self.layer.kind,
            classes=self.layer.classes,
            is_series=self.layer.series is not None,
            bands=self.layer.bands,
            dtype=self.layer.dtype.name,
            axes=list(TILE_AXES),
            tile_shape=self.tiling.size,
            tile_count=len(self.tiling),
            values=self.value_format,
            normalization=self.normalization,
            exact_stats=self.layer.exact_stats,
            stats=StatsJson.from_stats(stats),
            share_stats=self.layer.share_stats,
            sensor=self.layer.sensor,
            formulas=self.layer.formulas,
        )

    def _read_raw_tiles(self, tile_indices: IntArray, with_values: bool) -> RawWindows:
        windows = self.tiling.get_windows(tile_indices)
        return self.read_raw_windows(windows, self.layer.get_band_indices(None), with_values)


def get_stored_dtype(raw_dtype: np.dtype[Any] | str, value_format: ValueFormat) -> np.dtype[Any]:
    """Return the dtype in which a layer of `raw_dtype` is stored in `value_format`."""
    return np.dtype(raw_dtype if value_format == "packed" else value_format)
