"""Summaries of the valid pixels of each band, from which statistics are merged without reading pixels again.

The last axis of a summary array holds `SUMMARY_FIELDS`. M2 is the sum of squared deviations from the mean.
"""

import numpy as np

from geoload.kernels.jit import kernel
from geoload.utils.types import Array, FloatArray, IntArray

SUMMARY_FIELDS = ("count", "mean", "m2", "min", "max")
COUNT, MEAN, M2, MIN, MAX = range(len(SUMMARY_FIELDS))


def summarize_tiles(values: Array, valid_mask: Array | None) -> FloatArray:
    """Return the summary (tile, band, field) of `values` (tile, band, y, x), over pixels where `valid_mask` is True.

    A `valid_mask` of None means that all pixels are valid. All fields are 0 for a band without a valid pixel.
    """
    tile_count, band_count = values.shape[:2]
    summary = np.zeros((tile_count * band_count, len(SUMMARY_FIELDS)))
    planes = values.reshape(len(summary), -1)
    plane_masks = np.empty((0, 0), np.bool_) if valid_mask is None else valid_mask.reshape(planes.shape)
    scratch = np.empty(planes.shape[1] + 1, planes.dtype)
    _summarize_planes(planes, plane_masks, summary, scratch)
    return summary.reshape(tile_count, band_count, len(SUMMARY_FIELDS))


# Sums of integers of up to 16 bits are exact in float64, so reassociation does not change them.
@kernel(fastmath={"reassoc", "nnan", "nsz"})
def _summarize_planes(planes: Array, plane_masks: Array, summary: FloatArray, scratch: Array) -> None:
    for plane_index in range(len(planes)):
        pixels = planes[plane_index]
        if len(plane_masks):
            is_valid = plane_masks[plane_index]
            valid_count = 0
            for index in range(len(pixels)):
                valid_count += is_valid[index]
            if valid_count < len(pixels):  # Compact the valid pixels, without a branch.
                scratch_index = 0
                for index in range(len(pixels)):
                    scratch[scratch_index] = pixels[index]
                    scratch_index += is_valid[index]
                pixels = scratch[:valid_count]
        if len(pixels) == 0:
            continue
        minimum = pixels[0]
        maximum = pixels[0]
        shift = np.float64(pixels[0])  # This keeps the squares small when the mean is far from 0.
        total = 0.0
        square_total = 0.0
        for index in range(len(pixels)):
            deviation = np.float64(pixels[index]) - shift
            total += deviation
            square_total += deviation * deviation
            minimum = pixels[index] if pixels[index] < minimum else minimum
            maximum = pixels[index] if pixels[index] > maximum else maximum
        summary[plane_index, COUNT] = len(pixels)
        summary[plane_index, MEAN] = shift + total / len(pixels)
        summary[plane_index, M2] = max(square_total - total * total / len(pixels), 0.0)
        summary[plane_index, MIN] = minimum
        summary[plane_index, MAX] = maximum


def convert_summary_to_physical_units(summary: FloatArray, scale: FloatArray, offset: FloatArray) -> FloatArray:
    """Return the summary of `raw * scale + offset`, given that of the raw values."""
    count, mean, m2, minimum, maximum = np.moveaxis(summary, -1, 0)
    extremes = np.sort([minimum * scale + offset, maximum * scale + offset], axis=0)  # A negative scale swaps them.
    return np.stack([count, mean * scale + offset, m2 * scale**2, *extremes], axis=-1)


def merge_summaries(summaries: FloatArray) -> FloatArray:
    """Merge `summaries` (part, band, field) into one summary (band, field)."""
    count, mean, m2, minimum, maximum = np.moveaxis(summaries, -1, 0)
    merged_count = count.sum(axis=0)
    merged_mean = (count * mean).sum(axis=0) / np.maximum(merged_count, 1)
    merged_m2 = (m2 + count * (mean - merged_mean) ** 2).sum(axis=0)
    merged_minimum = minimum.min(axis=0, where=count > 0, initial=np.inf)
    merged_maximum = maximum.max(axis=0, where=count > 0, initial=-np.inf)
    return np.stack([merged_count, merged_mean, merged_m2, merged_minimum, merged_maximum], axis=-1)


@kernel()
def count_radix_digits(float_bits: Array, valid_mask: Array, prefixes: IntArray, counts: IntArray) -> None:
    """Run one pass of a radix selection over float32 values, given as uint32 `float_bits` (tile, band, pixel).

    Valid pixels are added to `counts` (band, prefix, 65536), by a 32-bit key that sorts as the values do. For a prefix
    of -1 the digit is the key's high 16 bits. For any other it is the low 16 bits, where the high bits equal it.
    """
    tile_count, band_count, pixel_count = float_bits.shape
    for tile in range(tile_count):
        for band in range(band_count):
            for prefix_index in range(prefixes.shape[1]):
                prefix = prefixes[band, prefix_index]
                for pixel in range(pixel_count):
                    bits = np.int64(float_bits[tile, band, pixel])
                    is_negative = bits >> 31
                    sort_key = bits ^ (0xFFFFFFFF if is_negative else 0x80000000)
                    if prefix < 0:
                        counts[band, prefix_index, sort_key >> 16] += valid_mask[tile, band, pixel]
                    elif sort_key >> 16 == prefix:
                        counts[band, prefix_index, sort_key & 0xFFFF] += valid_mask[tile, band, pixel]
