"""Kernels for label planes: copying them into a batch, and finding the pixels of a class."""

from typing import Any

import numpy as np

from geoload.kernels.jit import kernel
from geoload.kernels.memory import allocate_staging_buffer, as_pointer, finish_streaming, stream_bytes
from geoload.utils.types import Array, IntArray

_STAGING_LENGTH = 256


def copy_labeled_pixels(values: Array, labeled_mask: Array, valid_mask: Array, fill: float, output: Array) -> None:
    """Cast `values` (window, ..., y, x) into `output`, and write `fill` unless both masks are True.

    `labeled_mask` has the shape of `values`, and `valid_mask` has shape (window, y, x).
    """
    assert values.shape == labeled_mask.shape and values.size == output.size
    assert valid_mask.shape[-2:] == values.shape[-2:] and len(valid_mask) == len(output)
    assert all(array.flags.c_contiguous for array in (values, labeled_mask, valid_mask, output))
    shape = (len(output), -1, valid_mask[0].size)  # window, channel, pixel
    _copy_labeled_pixels(
        values.reshape(shape),
        labeled_mask.view(np.uint8).reshape(shape),
        valid_mask.view(np.uint8).reshape(len(output), -1),
        output.dtype.type(fill),
        output.reshape(shape),
        allocate_staging_buffer(output, _STAGING_LENGTH),
    )


@kernel()
def _copy_labeled_pixels(
    values: Array, labeled_mask: Array, valid_mask: Array, fill: Any, output: Array, staging: Array
) -> None:
    window_count, channel_count, pixel_count = output.shape
    for plane_index in range(window_count * channel_count):
        window = plane_index // channel_count
        for start in range(0, pixel_count, _STAGING_LENGTH):
            offset = plane_index * pixel_count + start
            count = min(_STAGING_LENGTH, pixel_count - start)
            source = as_pointer(np.int64(values.ctypes.data) + offset * values.itemsize, values.dtype)
            is_labeled = as_pointer(np.int64(labeled_mask.ctypes.data) + offset, np.uint8)
            is_valid = as_pointer(np.int64(valid_mask.ctypes.data) + window * pixel_count + start, np.uint8)
            for index in range(count):
                staging[index] = source[index]
            for index in range(count):
                staging[index] = staging[index] if is_labeled[index] & is_valid[index] else fill
            target_address = np.int64(output.ctypes.data) + offset * output.itemsize
            stream_bytes(target_address, np.int64(staging.ctypes.data), count * output.itemsize)
    finish_streaming()


def find_class_pixels(values: Array, labeled_mask: Array, classes: IntArray, ranks: IntArray) -> IntArray:
    """Return the row and column of one pixel in each window of `values` (window, y, x), with shape (window, 2).

    In window `n` it is the labeled pixel of class `classes[n]` that has `ranks[n]` such pixels before it.
    """
    positions = np.zeros((len(values), 2), np.int64)
    _find_class_pixels(values, labeled_mask, classes, ranks, positions)
    return positions


@kernel()
def _find_class_pixels(
    values: Array, labeled_mask: Array, classes: IntArray, ranks: IntArray, positions: IntArray
) -> None:
    window_count, height, width = values.shape
    for window in range(window_count):
        class_value = values.dtype.type(classes[window])
        remaining_count = ranks[window]
        for y in range(height):
            offset = (window * height + y) * width
            row = as_pointer(np.int64(values.ctypes.data) + offset * values.itemsize, values.dtype)
            is_labeled = as_pointer(np.int64(labeled_mask.ctypes.data) + offset, np.uint8)
            match_count = np.int32(0)
            for x in range(width):
                match_count = np.int32(match_count + ((row[x] == class_value) & is_labeled[x]))
            if match_count > remaining_count:
                for x in range(width):
                    remaining_count -= (row[x] == class_value) & is_labeled[x]
                    if remaining_count < 0:
                        positions[window, 0] = y
                        positions[window, 1] = x
                        break
                break
            remaining_count -= match_count
