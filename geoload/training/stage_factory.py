"""Choosing where a stream assembles its batches, and creating the prefetcher and the finisher of each iteration."""

from typing import TYPE_CHECKING

import torch
from torch.utils.data import get_worker_info

from geoload.errors import ArgumentError
from geoload.training.batch_output import HostOutput
from geoload.training.batch_source import BatchSource
from geoload.training.finisher import BatchFinisher, OutputOptions
from geoload.training.policy import StreamPolicy, TransformLimits
from geoload.training.prefetch_limits import compute_prefetch_limits, compute_resident_limits
from geoload.training.prefetcher import BatchPrefetcher
from geoload.utils.validation import parse_byte_count

if TYPE_CHECKING:
    from geoload.training.cuda.assembly import DeviceAssembly


class StageFactory:
    """Holds the arguments of `TileStream` that decide how its batches are made, and not which samples they hold."""

    def __init__(
        self, device: torch.device | None, options: OutputOptions, thread_count: int | None, prefetch_bytes: int
    ) -> None:
        self.device = device
        self.options = options
        self._thread_count = thread_count
        self._prefetch_bytes = prefetch_bytes
        self._device_assembly: DeviceAssembly | None = None

    @property
    def assembles_on_device(self) -> bool:
        return self._device_assembly is not None

    def select_assembly(self, source: BatchSource, device_cache: int | str, policy: StreamPolicy) -> None:
        """Let the device assemble the batches if it can. Raise `ArgumentError` for an invalid option or cache."""
        finisher = self.create_finisher(source, policy)
        cache_bytes = 0 if device_cache in (0, None) else parse_byte_count("device_cache", device_cache)
        if self.device is None or self.device.type not in policy.assembling_device_types:
            cause = f"device is {self.device}. Pass device='cuda'"
        elif finisher.is_collated:
            cause = "`transform` and `collate_fn` run on the CPU. Use `augment` or transform batches on the GPU"
        else:
            from geoload.training.cuda.assembly import DeviceAssembly  # The CPU does not need this module.

            self._device_assembly = DeviceAssembly(self.device, cache_bytes)
            return
        if cache_bytes:
            raise ArgumentError(
                f"device_cache={device_cache!r} keeps tiles on a CUDA device, but {cause}, or omit `device_cache`."
            )

    def create_finisher(self, source: BatchSource, policy: StreamPolicy) -> BatchFinisher:
        transform_limits = TransformLimits(self._thread_count, self._prefetch_bytes // 2, policy.transform)
        return BatchFinisher(source, self.device, self.options, transform_limits)

    def create_prefetcher(
        self, source: BatchSource, finisher: BatchFinisher, batch_size: int, policy: StreamPolicy
    ) -> BatchPrefetcher:
        """Return the prefetcher. Raise `ArgumentError` in a `DataLoader` worker, if the device is not the CPU."""
        if get_worker_info() and self.device is not None and self.device.type != "cpu":
            raise ArgumentError(
                f"A DataLoader worker cannot send batches to {self.device}. Iterate the TileStream itself, "
                "which is faster, or omit `device`."
            )
        traits = finisher.traits
        read_bytes = self._prefetch_bytes // 2 if traits.has_transform else self._prefetch_bytes
        limits = compute_prefetch_limits(traits, policy.prefetch, batch_size, self._thread_count, read_bytes)
        if self._device_assembly is None:
            output = HostOutput(source.get_specs(), finisher.requires_pinned_input)
            return BatchPrefetcher(source, output, limits, policy.prefetch)
        iteration = self._device_assembly.begin_iteration(source, finisher.image_format)
        if iteration.is_resident:
            limits = compute_resident_limits(traits, policy.prefetch, batch_size, self._prefetch_bytes)
        return BatchPrefetcher(iteration.source, iteration.output, limits, policy.prefetch)

    def free_device_cache(self) -> None:
        if self._device_assembly is not None:
            self._device_assembly.free_cache()
