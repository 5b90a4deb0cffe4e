"""Copying the raw pixels of windows to the device, through pinned memory. Each window becomes one tile there."""

from collections.abc import Callable, Iterable

import numpy as np
import torch

from geoload.kernels.assemble import NO_PLANE
from geoload.kernels.pack_windows import pack_windows
from geoload.kernels.tile_addresses import TileAddresses
from geoload.kernels.validity import compute_band_valid_masks, find_masked_windows, pack_validity_bits
from geoload.training.cuda.window_table import ADDRESS_COUNT, VALIDITY_ADDRESS, VALUES_ADDRESS, DeviceTiles
from geoload.training.cuda.work_queue import WorkQueue
from geoload.utils.arithmetic import ceil_div, round_up
from geoload.utils.types import IntArray

_ALIGNMENT = 32  # This is the size of a memory sector of the device.

type AllocateOnDevice = Callable[[int], torch.Tensor]  # It returns that many bytes.


def upload_windows(
    queue: WorkQueue, runs: Iterable[tuple[slice, TileAddresses]], extents: IntArray, allocate: AllocateOnDevice
) -> DeviceTiles:
    """Enqueue the copies of windows of `extents` (window, 2) to memory from `allocate`.

    Values keep their stored dtype, and only windows that may have an invalid pixel get validity bits.
    """
    addresses = np.full((len(extents), ADDRESS_COUNT), NO_PLANE)
    owners: list[object] = []
    for run, tile_addresses in runs:
        run_extents = extents[run]
        masked_indices = find_masked_windows(tile_addresses, run_extents)
        channel_count = tile_addresses.values.shape[-1]
        value_sizes = count_value_bytes(run_extents, channel_count, tile_addresses.dtype.itemsize)
        sizes = np.concatenate([value_sizes, count_validity_bytes(run_extents[masked_indices], channel_count)])
        value_starts, validity_starts = np.split(sizes.cumsum() - sizes, [len(value_sizes)])
        device_bytes = allocate(int(sizes.sum()))

        host_bytes = queue.allocate_host_tensor((len(device_bytes),))
        pack_windows(tile_addresses, run_extents, host_bytes.numpy(), value_starts)
        for index, start in zip(masked_indices.tolist(), validity_starts.tolist(), strict=True):
            height, width = run_extents[index].tolist()
            bits = pack_validity_bits(compute_band_valid_masks(tile_addresses, index, (height, width)))
            host_bytes.numpy()[start : start + bits.size] = bits.ravel()
        device_bytes.copy_(host_bytes, non_blocking=True)
        addresses[run, VALUES_ADDRESS] = device_bytes.data_ptr() + value_starts
        addresses[run.start + masked_indices, VALIDITY_ADDRESS] = device_bytes.data_ptr() + validity_starts
        owners.append(device_bytes)
    return DeviceTiles(addresses[:, None, None], extents.copy(), np.zeros_like(extents), owners)


def count_value_bytes(extents: IntArray, channel_count: int, item_bytes: int) -> IntArray:
    """Return the device memory that the values of each window of `extents` take."""
    sizes: IntArray = round_up(extents.prod(axis=1) * channel_count * item_bytes, _ALIGNMENT)
    return sizes


def count_validity_bytes(extents: IntArray, channel_count: int) -> IntArray:
    """Return the device memory that the validity bits of each window of `extents` take."""
    heights, widths = extents.T
    sizes: IntArray = round_up(heights * ceil_div(widths, 8) * channel_count, _ALIGNMENT)
    return sizes
