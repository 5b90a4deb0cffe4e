"""Setting up the device's readers, output and tile cache for each iteration of a stream."""

import logging
import math
from functools import cache, partial
from typing import Any, NamedTuple

import torch

from geoload.batching.field_reader import FieldReader
from geoload.batching.readers.images import ImageReader
from geoload.batching.readers.masks import ClassMaskReader, RegressionTargetReader
from geoload.errors import ArgumentError
from geoload.training.batch_source import BatchSource
from geoload.training.cuda.output import DeviceOutput
from geoload.training.cuda.tile_cache import DeviceTileCache
from geoload.training.cuda.work_queue import WorkQueue
from geoload.training.image_format import ImageFormat

_logger = logging.getLogger("geoload")


class DeviceIteration(NamedTuple):
    """What a prefetcher needs to write the batches of one iteration on the device."""

    source: BatchSource
    output: DeviceOutput
    is_resident: bool  # The cache has room for every tile, so a warm batch costs the host only Python's time.


class DeviceAssembly:
    """The device side of one stream. It keeps the tile cache from one epoch to the next."""

    def __init__(self, device: torch.device, max_cache_bytes: int) -> None:
        """Raise `ArgumentError` if the device cannot have a cache of `max_cache_bytes`. Without one, CUDA is unused."""
        self._device = device
        self._max_cache_bytes = max_cache_bytes
        self._cache: DeviceTileCache | None = None
        if max_cache_bytes:
            self._check_cache_is_feasible(WorkQueue(device).device)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cache": None}

    def begin_iteration(self, source: BatchSource, image_format: ImageFormat) -> DeviceIteration:
        """Return the parts of an iteration. Where Triton cannot run, the host's readers stay in place."""
        queue = WorkQueue(self._device)
        if self._max_cache_bytes and (self._cache is None or self._cache.device != queue.device):
            self._cache = DeviceTileCache(queue, source.get_traits().channel_groups, self._max_cache_bytes)
        if find_triton_error(queue.device) is None:
            source = source.map_readers(partial(convert_reader, queue=queue, cache=self._cache))
        is_resident = self._cache is not None and self._cache.holds_all_tiles
        return DeviceIteration(source, DeviceOutput(queue, source.get_specs(), image_format), is_resident)

    def free_cache(self) -> None:
        self._cache = None

    def _check_cache_is_feasible(self, device: torch.device) -> None:
        triton_error = find_triton_error(device)
        if triton_error is not None:
            raise ArgumentError(
                f"device_cache needs Triton, which cannot run on {device} ({triton_error}). Install Triton and a C "
                "compiler, or omit `device_cache`."
            )
        free_bytes, total_bytes = read_device_memory(device)
        if self._max_cache_bytes > free_bytes:
            raise ArgumentError(
                f"device_cache is {self._max_cache_bytes / 1e9:,.1f} GB, and {device} has {free_bytes / 1e9:,.1f} GB "
                f"free of {total_bytes / 1e9:,.1f} GB. Reduce `device_cache`, and leave memory for the model."
            )


def read_device_memory(device: torch.device) -> tuple[float, float]:
    """Return the bytes that torch can still allocate on `device`, and all of its bytes. The CPU has no limit here."""
    if device.type != "cuda":
        return math.inf, math.inf
    unreserved_bytes, total_bytes = torch.cuda.mem_get_info(device)
    return unreserved_bytes + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device), total_bytes


def convert_reader(reader: FieldReader[Any], queue: WorkQueue, cache: DeviceTileCache | None) -> FieldReader[Any]:
    """Return the device's counterpart of a host reader, or that reader itself if it has none."""
    from geoload.training.cuda.readers import DevicePixelReader  # It imports Triton, which may be absent.

    if isinstance(reader, ImageReader | ClassMaskReader | RegressionTargetReader):
        return DevicePixelReader(reader, queue, cache)
    return reader


@cache
def find_triton_error(device: torch.device) -> str | None:
    """Return why Triton cannot run on `device`, or None if it can. The reason is logged once."""
    try:
        from geoload.training.cuda.launch import run_trial_kernel

        with WorkQueue(device).use_stream():
            run_trial_kernel(device)
    except Exception as error:  # Its compilers raise many classes of errors.
        reason = f"{type(error).__name__}: {error}"
        _logger.warning("Triton cannot run on %s, so batches are assembled on the CPU. %s", device, reason)
        return reason
    return None
