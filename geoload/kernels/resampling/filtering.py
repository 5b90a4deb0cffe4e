"""Filtering one row of an output block from its `SourceBlock`, with all channels of a pixel in one vector."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from geoload.kernels.jit import inlined, subroutine
from geoload.kernels.memory import as_pointer
from geoload.kernels.resampling.interleaving import FLOAT32_BYTES
from geoload.kernels.resampling.mappings import FRACTION_BITS, HALF, MAX_RADIUS_PIXELS, ONE, Mapping, count_taps
from geoload.kernels.resampling.source_blocks import SourceBlock, get_pixel_index
from geoload.kernels.resampling.vectors import (
    VectorType,
    add_vectors,
    broadcast_scalar,
    divide_vectors,
    load_vector,
    multiply_add,
    multiply_vectors,
    select_lanes,
    select_maximum,
    select_minimum,
    store_vector,
    subtract_vectors,
)
from geoload.kernels.vector_code import emit_broadcast

MAX_ROW_LENGTH = 256
_WEIGHT_LANES = (0,) * 8
_WEIGHT_LANE_COUNT = len(_WEIGHT_LANES)
_WEIGHT_PITCH = MAX_ROW_LENGTH + 16  # The padding keeps the rows of weights in different cache sets.
AXIS_WEIGHT_BYTES = 2 * MAX_RADIUS_PIXELS * _WEIGHT_PITCH * FLOAT32_BYTES


class OutputRow(NamedTuple):
    """Consecutive output pixels, and the buffers in which they are computed."""

    length: int
    y: int  # the source position of the first pixel
    x: int
    y_weights: int  # the address of float32 weights (tap, pixel) along the source's y axis
    x_weights: int
    pixels: int  # the address of the interleaved result


@subroutine
def filter_row(row: OutputRow, mapping: Mapping, block: SourceBlock, lanes: Any) -> None:
    """Write the weights and the filtered pixels of `row`. An invalid tap counts as 0."""
    tap_count = count_taps(mapping.radius)
    # With a constant count, the compiler unrolls the loops over taps. These counts cover scales from 0.5 up.
    if tap_count == 2:
        _filter_row_with_taps(2, row, mapping, block, lanes)
    elif tap_count == 3:
        _filter_row_with_taps(3, row, mapping, block, lanes)
    elif tap_count == 4:
        _filter_row_with_taps(4, row, mapping, block, lanes)
    else:
        _filter_row_with_taps(tap_count, row, mapping, block, lanes)


@inlined
def _filter_row_with_taps(tap_count: int, row: OutputRow, mapping: Mapping, block: SourceBlock, lanes: Any) -> None:
    y = row.y + HALF - mapping.radius
    x = row.x + HALF - mapping.radius
    _write_weights(tap_count, y, mapping.y_per_column, mapping.radius, row.length, row.y_weights)
    _write_weights(tap_count, x, mapping.x_per_column, mapping.radius, row.length, row.x_weights)
    y_weights = as_pointer(row.y_weights, np.float32)
    x_weights = as_pointer(row.x_weights, np.float32)
    pixel_bytes = len(lanes) * FLOAT32_BYTES
    zeros = broadcast_scalar(0, lanes)
    for pixel in range(row.length):
        tap_row = block.pixels + get_pixel_index(block, y >> FRACTION_BITS, x >> FRACTION_BITS) * pixel_bytes
        total = zeros
        for y_tap in range(tap_count):
            row_total = zeros
            for x_tap in range(tap_count):
                values = load_vector(tap_row + x_tap * pixel_bytes, lanes)
                row_total = multiply_add(values, x_weights[x_tap * _WEIGHT_PITCH + pixel], row_total)
            total = multiply_add(row_total, y_weights[y_tap * _WEIGHT_PITCH + pixel], total)
            tap_row += block.pitch * pixel_bytes
        store_vector(row.pixels + pixel * pixel_bytes, total)
        y += mapping.y_per_column
        x += mapping.x_per_column


@inlined
def _write_weights(tap_count: int, first_tap_position: int, step: int, radius: int, length: int, weights: int) -> None:
    """Write the weights (tap, pixel) of `length` pixels along one axis. Those of a pixel add up to 1."""
    zeros = broadcast_scalar(0, _WEIGHT_LANES)
    ones = broadcast_scalar(1, _WEIGHT_LANES)
    diameter = broadcast_scalar(2 * radius / ONE, _WEIGHT_LANES)
    for pixel in range(0, length, _WEIGHT_LANE_COUNT):
        # This is the distance from the start of the filter to the center of a tap.
        distance = subtract_vectors(ones, _compute_fractions(first_tap_position + pixel * step, step))
        total = zeros
        for tap in range(tap_count):
            weight = select_maximum(select_minimum(distance, subtract_vectors(diameter, distance)), zeros)
            store_vector(weights + (tap * _WEIGHT_PITCH + pixel) * FLOAT32_BYTES, weight)
            total = add_vectors(total, weight)
            distance = add_vectors(distance, ones)
        reciprocal = divide_vectors(ones, total)
        for tap in range(tap_count):
            address = weights + (tap * _WEIGHT_PITCH + pixel) * FLOAT32_BYTES
            store_vector(address, multiply_vectors(load_vector(address, _WEIGHT_LANES), reciprocal))


@intrinsic
def _compute_fractions(typing_context: Any, start: Any, step: Any) -> Any:
    """Return the fractional parts of the eight fixed-point positions `start + lane * step`."""

    def generate_code(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        integers = ir.VectorType(ir.IntType(32), _WEIGHT_LANE_COUNT)
        floats = ir.VectorType(ir.FloatType(), _WEIGHT_LANE_COUNT)
        starts, steps = (
            emit_broadcast(builder, builder.trunc(operand, integers.element), integers.count) for operand in operands
        )
        positions = builder.add(starts, builder.mul(steps, integers(list(range(_WEIGHT_LANE_COUNT)))))
        return builder.fmul(builder.sitofp(builder.and_(positions, integers(ONE - 1)), floats), floats(1 / ONE))

    return VectorType(_WEIGHT_LANE_COUNT)(types.int64, types.int64), generate_code


@subroutine
def exclude_invalid_taps(row: OutputRow, mapping: Mapping, block: SourceBlock, valid_row: Any, lanes: Any) -> None:
    """Correct the result of `filter_row` in a block that has invalid pixels, and set `valid_row` where it has data.

    A channel is valid where its nearest source pixel is, and is then the weighted mean of its valid taps. A channel
    without an invalid tap is divided by exactly 1, so the result does not depend on which blocks take this path.
    """
    tap_count = count_taps(mapping.radius)
    all_bits = (1 << len(lanes)) - 1
    invalid_bits = as_pointer(block.invalid_bits, np.uint16)
    y_weights = as_pointer(row.y_weights, np.float32)
    x_weights = as_pointer(row.x_weights, np.float32)
    ones = broadcast_scalar(1, lanes)
    for pixel in range(row.length):
        y = row.y + pixel * mapping.y_per_column
        x = row.x + pixel * mapping.x_per_column
        nearest_bits = np.int64(invalid_bits[get_pixel_index(block, y >> FRACTION_BITS, x >> FRACTION_BITS)])
        valid_row[pixel] |= nearest_bits != all_bits
        first_y = (y + HALF - mapping.radius) >> FRACTION_BITS
        first_x = (x + HALF - mapping.radius) >> FRACTION_BITS
        first_tap = get_pixel_index(block, first_y, first_x)
        address = row.pixels + pixel * len(lanes) * FLOAT32_BYTES
        if nearest_bits == all_bits:
            store_vector(address, broadcast_scalar(0, lanes))
            continue
        if _has_uniform_bits(invalid_bits, first_tap, block.pitch, tap_count, nearest_bits):
            continue
        # Subtracting the invalid weights from 1 would lose precision where few taps are valid.
        valid_weight = broadcast_scalar(0, lanes)
        any_invalid_bits = np.int64(0)
        for y_tap in range(tap_count):
            for x_tap in range(tap_count):
                weight = y_weights[y_tap * _WEIGHT_PITCH + pixel] * x_weights[x_tap * _WEIGHT_PITCH + pixel]
                tap_bits = np.int64(invalid_bits[first_tap + y_tap * block.pitch + x_tap])
                valid_weight = multiply_add(select_lanes(ones, ~tap_bits), weight, valid_weight)
                any_invalid_bits |= tap_bits
        divisor = add_vectors(select_lanes(valid_weight, any_invalid_bits), select_lanes(ones, ~any_invalid_bits))
        mean = divide_vectors(load_vector(address, lanes), divisor)
        store_vector(address, select_lanes(mean, ~nearest_bits))


@inlined
def _has_uniform_bits(invalid_bits: Any, first_tap: int, pitch: int, tap_count: int, expected_bits: Any) -> bool:
    for y_tap in range(tap_count):
        for x_tap in range(tap_count):
            if invalid_bits[first_tap + y_tap * pitch + x_tap] != expected_bits:
                return False
    return True
