"""The `BatchSource` of a `TileDataset`."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch

from geoload.batching.batch_plan import BatchPlan
from geoload.batching.field_reader import BatchRequest, ReaderConverter
from geoload.batching.fields import FieldSpecs, count_spec_bytes
from geoload.batching.sample_reader import SampleReader
from geoload.kernels.random_bits import generate_random_bits
from geoload.sampling.augmenter import Augmenter
from geoload.sampling.bound_samplers import BoundSampler
from geoload.sampling.order import InterleavedShardShuffle, ShuffledOrder, choose_shard_shuffle
from geoload.sampling.samplers import Sampler
from geoload.tileset.tileset import TileSet
from geoload.training.batch_source import SourceTraits
from geoload.training.batches import Batch
from geoload.training.epochs import DatasetEpochs
from geoload.training.pipeline import TransformPipeline
from geoload.utils.hashing import hash_text
from geoload.utils.types import IntArray, Shape

_TRANSFORM_SALT = 0x3333_3333  # It makes the random numbers of transforms independent of the sampler's.
_RANDOM_KEY_LIMIT = 2**62


@dataclass(kw_only=True, slots=True, eq=False)
class TileBatchSource:
    """The parts of a `TileDataset` that determine its batches. It holds only references, so it is cheap to create.

    All randomness derives from one random key for each sample. In a stream, that key is a hash of seed and epoch.
    """

    tileset: TileSet
    split: str | None
    size: Shape
    sampler: Sampler
    augmenter: Augmenter
    seed: int
    sample_count: int
    reader: SampleReader
    bound_sampler: BoundSampler
    pipeline: TransformPipeline | None
    epochs: DatasetEpochs

    @property
    def is_random(self) -> bool:
        """Whether the windows or their augmentation depend on the random keys."""
        return self.sampler.is_random or self.augmenter.is_random

    def get_traits(self) -> SourceTraits:
        return SourceTraits(
            sample_count=self.sample_count,
            sample_bytes=count_spec_bytes(self.get_specs()),
            plane_count=self.reader.plane_count * (self.augmenter.view_count or 1),
            image_fields=self.reader.image_fields,
            channel_groups=self.reader.channel_groups,
            is_random=self.is_random,
            has_transform=self.pipeline is not None,
            has_request_latency=self.tileset.get_backend().source.access_hints.has_request_latency,
            limits_lookahead=self.get_shard_shuffle() is not None,
        )

    def get_specs(self) -> FieldSpecs:
        specs = self.reader.get_specs(self.size)
        if self.augmenter.view_count is None:
            return specs
        return {key: spec.with_views(self.augmenter.view_count) for key, spec in specs.items()}

    def get_fingerprint(self, shuffle: bool) -> dict[str, Any]:
        from geoload.training.fingerprint import compute_fingerprint  # The first batch does not need this module.

        return compute_fingerprint(self, shuffle)

    def get_sample_order(self, epoch: int) -> ShuffledOrder:
        shard_shuffle = self.get_shard_shuffle()
        indices_by_location = None
        if shard_shuffle is not None:
            indices_by_location = self.bound_sampler.sort_by_location(self._hash_epoch("windows", epoch))
        return ShuffledOrder(self._hash_epoch("order", epoch), self.sample_count, shard_shuffle, indices_by_location)

    def plan_batch(self, sample_indices: IntArray, epoch: int, *, prefetch_tiles: bool = False) -> BatchPlan:
        return self.plan_with_keys(sample_indices, self.get_random_keys(len(sample_indices), epoch), prefetch_tiles)

    def transform_samples(self, batch: Batch, sample_indices: IntArray, epoch: int | None) -> list[Any]:
        """Return the transformed samples. Without an `epoch`, the transform uses the global generators as they are."""
        assert self.pipeline
        seeds = None
        if epoch is not None:
            random_keys = self.get_random_keys(len(sample_indices), epoch)
            seeds = generate_random_bits(random_keys ^ _TRANSFORM_SALT, sample_indices).tolist()
        return self.pipeline.transform_batch(batch, seeds, has_views=self.augmenter.view_count is not None)

    def map_readers(self, convert_reader: ReaderConverter) -> Self:
        return replace(self, reader=self.reader.map_readers(convert_reader))

    def get_random_keys(self, sample_count: int, epoch: int | None) -> IntArray:
        """Return the random keys of `sample_count` samples. Without an `epoch`, they come from torch's generator."""
        if epoch is None and self.is_random:
            return torch.randint(_RANDOM_KEY_LIMIT, (sample_count,), device="cpu").numpy()
        return np.full(sample_count, self._hash_epoch("windows", epoch or 0))

    def plan_with_keys(
        self, sample_indices: IntArray, random_keys: IntArray, prefetch_tiles: bool = False
    ) -> BatchPlan:
        """Return the plan of the samples that have these indices and random keys."""
        windows = self.bound_sampler.get_windows(random_keys, sample_indices)
        point_indices = self.bound_sampler.get_point_indices(sample_indices)
        request = BatchRequest(windows, sample_indices, point_indices=point_indices, prefetch_tiles=prefetch_tiles)
        return self.reader.plan_batch(self.augmenter.augment_request(request, random_keys))

    def get_shard_shuffle(self) -> InterleavedShardShuffle | None:
        """Return the shuffle for a store that exceeds its local cache, or None if the samples are shuffled fully."""
        backends = self.reader.backends
        return choose_shard_shuffle(self.tileset, backends, self.split, self.sampler, self.size, self.sample_count)

    def _hash_epoch(self, purpose: str, epoch: int) -> int:
        return hash_text(f"{purpose} {self.seed} {epoch}")
