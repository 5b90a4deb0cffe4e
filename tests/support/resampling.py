"""A slow reference for `RandomAffine` in float64. It knows a sample's geometry only from its `transform`."""

import math

import numpy as np
from affine import Affine

from tests.support.imagery import TRANSFORM


def get_pixel_affine(sample_transform, scene_transform=TRANSFORM):
    """Return the affine from a sample's pixels to its scene's."""
    return ~scene_transform @ Affine(*sample_transform.tolist())


def compute_source_positions(pixel_affine, size):
    """Return the scene's y and x under the center of each pixel of a sample, rounded to geoload's 1/65,536 px."""
    rows, columns = np.indices(size) + 0.5
    x, y = pixel_affine @ (columns, rows)
    return np.rint(y * 65_536) / 65_536, np.rint(x * 65_536) / 65_536


def take_pixels(planes, rows, columns):
    """Return `planes[..., rows, columns]`, with 0 outside them."""
    height, width = planes.shape[-2:]
    is_inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    pixels = planes[..., rows.clip(0, height - 1), columns.clip(0, width - 1)]
    return np.where(is_inside, pixels, planes.dtype.type(0))


def resample_nearest(planes, pixel_affine, size):
    y, x = compute_source_positions(pixel_affine, size)
    return take_pixels(planes, np.floor(y).astype(int), np.floor(x).astype(int))


def resample_bilinear(planes, valid_mask, pixel_affine, size):
    """Return the triangle-weighted mean of the valid pixels, and 0 where the nearest pixel is invalid."""
    y, x = compute_source_positions(pixel_affine, size)
    radius = max(1, math.sqrt(abs(pixel_affine.determinant)))
    values = np.where(valid_mask, planes, 0).astype(np.float64)
    total = 0
    total_weight = 0
    offsets = range(-math.ceil(radius), math.ceil(radius) + 1)
    for row_offset in offsets:
        rows = np.floor(y).astype(int) + row_offset
        for column_offset in offsets:
            columns = np.floor(x).astype(int) + column_offset
            weight = np.maximum(radius - abs(rows + 0.5 - y), 0) * np.maximum(radius - abs(columns + 0.5 - x), 0)
            total = total + weight * take_pixels(values, rows, columns)
            total_weight = total_weight + weight * take_pixels(valid_mask, rows, columns)
    is_valid = resample_nearest(valid_mask, pixel_affine, size)
    return np.where(is_valid, total / np.where(is_valid, total_weight, 1), 0)
