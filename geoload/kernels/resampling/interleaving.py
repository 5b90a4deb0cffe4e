"""Conversion between planes and interleaved pixels, in which all channels of a pixel are consecutive float32 values.

A rotated window reads its source in no contiguous order, so the filter is vectorized over channels instead of pixels.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from geoload.kernels.arithmetic import MAX_FILTERED_MAGNITUDE, emit_cast_to_float32, emit_normalize
from geoload.kernels.vector_code import emit_load, emit_shuffle, emit_store, emit_transpose_halves

PLANES_PER_CALL = 4
PIXELS_PER_CALL = 8
MAX_LANE_COUNT = 16
FLOAT32_BYTES = 4
# A lane table holds the int64 address of each lane's plane, then their float32 centers, and then their multipliers.
CENTERS_OFFSET = 8 * MAX_LANE_COUNT
MULTIPLIERS_OFFSET = CENTERS_OFFSET + FLOAT32_BYTES * MAX_LANE_COUNT
LANE_TABLE_BYTES = MULTIPLIERS_OFFSET + FLOAT32_BYTES * MAX_LANE_COUNT
RAW_DTYPES = (
    "uint16", "int16", "uint8", "int8", "uint32", "int32", "uint64", "int64", "float16", "float32", "float64"
)  # fmt: skip
_QUAD = ir.VectorType(ir.FloatType(), PLANES_PER_CALL)


def _emit_offset(builder: Any, address: Any, stride: Any, index: int) -> Any:
    return builder.add(address, builder.mul(stride, stride.type(index)))


def _emit_load_planes(context: Any, builder: Any, dtype_index: Any, addresses: list[Any], pixel_count: int) -> Any:
    """Return a float32 vector of the values at each address. Their dtype is `RAW_DTYPES[dtype_index]`.

    The dtype is selected at run time, so that one compilation of a kernel serves all of them.
    """
    dispatch_block = builder.block
    case_blocks = [builder.append_basic_block() for _ in RAW_DTYPES]
    end_block = builder.append_basic_block()
    builder.position_at_end(end_block)
    results = [builder.phi(ir.VectorType(ir.FloatType(), pixel_count)) for _ in addresses]
    builder.position_at_end(dispatch_block)
    switch = builder.switch(dtype_index, case_blocks[0])
    for index, (dtype, case_block) in enumerate(zip(RAW_DTYPES, case_blocks, strict=True)):
        switch.add_case(dtype_index.type(index), case_block)
        builder.position_at_end(case_block)
        is_float16 = dtype == "float16"
        raw_type = types.uint16 if is_float16 else getattr(types, dtype)
        for address, result in zip(addresses, results, strict=True):
            raw = emit_load(builder, address, ir.VectorType(context.get_data_type(raw_type), pixel_count))
            result.add_incoming(emit_cast_to_float32(builder, raw, raw_type, is_float16), case_block)
        builder.branch(end_block)
    builder.position_at_end(end_block)
    return results


def _emit_load_parameters(builder: Any, lane_table: Any, first_lane: Any, table_offset: int) -> Any:
    """Return the parameters of four lanes, in both halves of a vector."""
    lane_offset = builder.mul(first_lane, first_lane.type(FLOAT32_BYTES))
    quad = emit_load(builder, builder.add(builder.add(lane_table, lane_table.type(table_offset)), lane_offset), _QUAD)
    return emit_shuffle(builder, quad, quad, [*range(PLANES_PER_CALL)] * 2)


def _create_interleave_intrinsic(pixel_count: int) -> Any:
    """Return an intrinsic that normalizes `pixel_count` (1 or 8) values of four planes into interleaved pixels.

    The planes are those of the lane table from `first_lane` on, and the values start `source_offset` bytes into each.
    `target` is the address of the first pixel, and `pixel_bytes` is the distance to the next.
    """

    @intrinsic
    def interleave_values(typing_context: Any, lane_table: Any, first_lane: Any, source_offset: Any, dtype_index: Any,
                          target: Any, pixel_bytes: Any) -> Any:  # fmt: skip
        def generate_code(context: Any, builder: Any, signature: Any, operands: Any) -> None:
            table, lane, offset, dtype_value, target_address, stride = operands
            planes = builder.gep(builder.inttoptr(table, table.type.as_pointer()), [lane])
            addresses = [
                builder.add(builder.load(builder.gep(planes, [lane.type(index)])), offset)
                for index in range(PLANES_PER_CALL)
            ]
            vectors = _emit_load_planes(context, builder, dtype_value, addresses, pixel_count)
            lanes = [index % pixel_count for index in range(PIXELS_PER_CALL)]
            transposed = emit_transpose_halves(builder, [emit_shuffle(builder, raw, raw, lanes) for raw in vectors])
            centers = _emit_load_parameters(builder, table, lane, CENTERS_OFFSET)
            multipliers = _emit_load_parameters(builder, table, lane, MULTIPLIERS_OFFSET)
            pairs = [emit_normalize(builder, raw, centers, multipliers, MAX_FILTERED_MAGNITUDE) for raw in transposed]
            first_target = _emit_offset(builder, target_address, lane, FLOAT32_BYTES)
            for pixel in range(pixel_count):
                half, index = divmod(pixel, PLANES_PER_CALL)
                half_lanes = range(half * PLANES_PER_CALL, (half + 1) * PLANES_PER_CALL)
                quad = emit_shuffle(builder, pairs[index], pairs[index], half_lanes)
                emit_store(builder, _emit_offset(builder, first_target, stride, pixel), quad)

        return types.void(*[types.int64] * 6), generate_code

    return interleave_values


interleave_pixel = _create_interleave_intrinsic(1)
interleave_pixels = _create_interleave_intrinsic(PIXELS_PER_CALL)


@intrinsic
def deinterleave_pixels(typing_context: Any, source: Any, pixel_bytes: Any, target: Any, plane_bytes: Any) -> Any:
    """Copy four channels of eight interleaved pixels at the address `source` to four planes at `target`."""

    def generate_code(context: Any, builder: Any, signature: Any, operands: Any) -> None:
        source_address, source_stride, target_address, target_stride = operands
        quads = [
            emit_load(builder, _emit_offset(builder, source_address, source_stride, pixel), _QUAD)
            for pixel in range(PIXELS_PER_CALL)
        ]
        halves = zip(quads[:PLANES_PER_CALL], quads[PLANES_PER_CALL:], strict=True)
        vectors = [emit_shuffle(builder, lower, upper, range(PIXELS_PER_CALL)) for lower, upper in halves]
        for plane, values in enumerate(emit_transpose_halves(builder, vectors)):
            emit_store(builder, _emit_offset(builder, target_address, target_stride, plane), values)

    return types.void(types.int64, types.int64, types.int64, types.int64), generate_code
