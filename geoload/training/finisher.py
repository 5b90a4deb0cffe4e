"""The work on a batch between the prefetcher and the training loop."""

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch.utils.data import default_collate, get_worker_info

from geoload.errors import ArgumentError
from geoload.executors.threads import map_one_ahead
from geoload.training.batch_source import BatchSource, SourceTraits
from geoload.training.batches import Batch, unbind_batch
from geoload.training.devices import can_pin_memory, copy_to_device
from geoload.training.image_format import ImageFormat
from geoload.training.policy import TransformLimits
from geoload.training.prefetcher import PrefetchedBatches, StepSchedule


class OutputOptions(NamedTuple):
    """The arguments of `TileStream` that decide the form of its batches."""

    dtype: torch.dtype
    channels_last: bool
    pin_memory: bool | None
    collate_fn: Callable[[list[Any]], Any] | None


class BatchFinisher:
    """Marks filler samples, transforms and collates, and then copies to the device and casts.

    A batch that the prefetcher has written on the device needs only the first of these.

    Attributes:
        traits: The traits of the source.
        image_format: The dtype and memory format of the finished images.
        is_collated: Whether batches are divided into samples, for a transform or a `collate_fn`.
    """

    def __init__(
        self,
        source: BatchSource,
        device: torch.device | None,
        options: OutputOptions,
        transform_limits: TransformLimits,
    ) -> None:
        self.traits = source.get_traits()
        _validate_options(options, self.traits)
        self.image_format = ImageFormat(self.traits.image_fields.keys(), options.dtype, options.channels_last)
        self.is_collated = self.traits.has_transform or options.collate_fn is not None
        self._source = source
        self._device = device
        self._options = options
        self._transform_limits = transform_limits

    @property
    def requires_pinned_input(self) -> bool:
        """Whether the prefetcher must allocate pinned memory. Collated batches are pinned after collation."""
        return self._is_pinned and not self.is_collated

    def finish_batches(
        self, batches: PrefetchedBatches, schedule: StepSchedule, is_on_device: bool
    ) -> Generator[Batch]:
        """Yield the finished form of each batch that the prefetcher yields for `schedule`."""
        with closing(self._transform_and_collate(batches, schedule)) as ready_batches:
            yield from ready_batches if is_on_device else self._copy_and_cast(ready_batches)

    def _copy_and_cast(self, ready_batches: Iterator[Batch]) -> Generator[Batch]:
        if self._device is not None and self._device.type == "cuda":
            from geoload.training.cuda.transfer import transfer_batches  # The CPU does not need this module.

            yield from transfer_batches(ready_batches, self._device, self._pin_batch, self._cast_images)
        elif self.image_format.is_cast and self._is_host_only and not self.is_collated and not get_worker_info():
            yield from map_one_ahead(self._cast_images, ready_batches)
        else:
            for batch in ready_batches:
                pinned_batch = self._pin_batch(batch) if self.is_collated else batch
                yield self._cast_images(copy_to_device(pinned_batch, self._device))

    @property
    def _is_host_only(self) -> bool:
        return self._device is None or self._device.type == "cpu"

    @cached_property
    def _is_pinned(self) -> bool:
        """Whether finished host batches are pinned. It is lazy, since querying CUDA makes a later fork unsafe."""
        return not get_worker_info() and self._options.pin_memory is not False and can_pin_memory()

    def _transform_and_collate(self, batches: PrefetchedBatches, schedule: StepSchedule) -> Generator[Batch]:
        inputs = self._mark_filler_batches(batches, schedule)
        if not self.traits.has_transform:
            for batch, _ in inputs:
                yield self._collate_samples(unbind_batch(batch)) if self.is_collated else batch
            return
        from geoload.training.transform_runner import TransformRunner  # Only a transform needs this module.

        is_stacked = self._options.collate_fn is None
        runner = TransformRunner(self._source, schedule.epoch, self._transform_limits, is_stacked, self._is_pinned)
        with closing(runner.transform_batches(inputs, len(schedule.step_starts))) as results:
            for result in results:
                yield self._collate_samples(result) if isinstance(result, list) else result

    def _mark_filler_batches(self, batches: PrefetchedBatches, schedule: StepSchedule) -> PrefetchedBatches:
        # A shuffled epoch is for training, where a repeated sample stays a real one.
        has_filler_samples = schedule.order is None
        padding_start = schedule.partition.get_padding_start()
        for step_start, (batch, sample_indices) in zip(schedule.step_starts, batches, strict=True):
            if has_filler_samples and step_start >= padding_start:
                self._mark_as_filler(batch)
            yield batch, sample_indices

    def _mark_as_filler(self, batch: Batch) -> None:
        """Make every sample of `batch` invalid and unlabeled, so that it adds nothing to a summed metric."""
        for key, spec in self._source.get_specs().items():
            if spec.filler_value is not None:
                with torch.inference_mode():  # The tensor may have been allocated in that mode.
                    batch[key].fill_(spec.filler_value)

    def _collate_samples(self, samples: list[Any]) -> Batch:
        collate = self._options.collate_fn or default_collate
        try:
            collated = collate(samples)
        except RuntimeError as error:
            error.add_note("For samples of unequal sizes, pass `collate_fn=geoload.transforms.pad_collate`.")
            raise
        if not isinstance(collated, Mapping):
            raise ArgumentError(
                f"A TileStream's batches are dicts, and this is a {type(collated).__name__}. "
                "Return a dict from `transform` and `collate_fn`."
            )
        return dict(collated)

    def _pin_batch(self, batch: Batch) -> Batch:
        if not self._is_pinned:
            return batch
        return {key: value.pin_memory() if getattr(value, "is_cpu", False) else value for key, value in batch.items()}

    def _cast_images(self, batch: Batch) -> Batch:
        if not self.image_format.is_cast:
            return batch
        keys = batch.keys() & self.image_format.keys
        return batch | {key: self.image_format.cast_image(batch[key], self._is_pinned) for key in keys}


def _validate_options(options: OutputOptions, traits: SourceTraits) -> None:
    if options.dtype not in (torch.float32, torch.float16, torch.bfloat16):
        raise ArgumentError(f"dtype is {options.dtype!r}. Pass torch.float32, torch.bfloat16 or torch.float16.")
    if options.channels_last and any(field.dates for field in traits.image_fields.values()):
        raise ArgumentError("channels_last is for (N,C,H,W) batches, and these are time series. Omit it.")
