"""The interface between a dataset and `TileStream`. A stream uses nothing else of a dataset but its length."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from geoload.batching.batch_plan import BatchPlan
from geoload.batching.channels import ChannelGroup
from geoload.batching.field_reader import ReaderConverter
from geoload.batching.fields import FieldSpecs, PixelField
from geoload.training.batches import Batch
from geoload.training.epochs import DatasetEpochs
from geoload.training.pipeline import TransformPipeline
from geoload.utils.types import IntArray


class SourceTraits(NamedTuple):
    """The properties of a `BatchSource` that decide how a stream reads it."""

    sample_count: int
    sample_bytes: int  # This is the size of a sample whose images are normalized.
    plane_count: int  # This is the number of (y, x) planes in a sample, which the size of a plan grows with.
    image_fields: Mapping[str, PixelField]  # These are the keys that `dtype` and `channels_last` apply to.
    channel_groups: Sequence[ChannelGroup]  # These are the bands that are read from each layer.
    is_random: bool  # Windows or augmentation differ between epochs.
    has_transform: bool  # `transform_samples` must be called.
    has_request_latency: bool  # Every read waits for a network response.
    limits_lookahead: bool  # Reading far ahead would evict shards that the sample order still needs.


class SampleOrder(Protocol):
    """A permutation of the samples of one epoch."""

    def get_indices(self, positions: IntArray) -> IntArray:
        """Return the sample index at each position of the epoch."""


class BatchSource(Protocol):
    """Plans any samples of a dataset, as a pure function of the epoch and their indices. It is thread-safe.

    A stream requests it from the dataset whenever it needs it, and never pickles it.
    """

    @property
    def epochs(self) -> DatasetEpochs:
        """The record of epochs that all streams over the dataset share."""

    @property
    def pipeline(self) -> TransformPipeline | None:
        """The user's transform, which `transform_samples` runs."""

    def get_traits(self) -> SourceTraits:
        """Return the properties that decide how a stream reads this source."""

    def get_specs(self) -> FieldSpecs:
        """Return the spec of each key that a plan of `plan_batch` writes."""

    def get_fingerprint(self, shuffle: bool) -> dict[str, Any]:
        """Return all that determines an epoch's windows and their order, as JSON values for a checkpoint."""

    def get_sample_order(self, epoch: int) -> SampleOrder:
        """Return the shuffled order of an epoch."""

    def plan_batch(self, sample_indices: IntArray, epoch: int, *, prefetch_tiles: bool = False) -> BatchPlan:
        """Return the plan of these samples. `prefetch_tiles` is as in `BatchRequest`."""

    def transform_samples(self, batch: Batch, sample_indices: IntArray, epoch: int) -> list[Any]:
        """Return the result of the user's transform for each sample of `batch`."""

    def map_readers(self, convert_reader: ReaderConverter) -> "BatchSource":
        """Return a source whose specs and plans come from the converted readers."""


class StreamableDataset(Protocol):
    """A dataset that `TileStream` accepts."""

    @property
    def batch_source(self) -> BatchSource:
        """The source of this dataset's batches."""

    def __len__(self) -> int:
        """Return the number of samples in an epoch."""
