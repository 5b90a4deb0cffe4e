"""The normalization `(x - center) * multiplier` in float32, for one run of contiguous pixels.

It is written as vector instructions, because LLVM's own vectorized loop is slow on the short runs of a crop. Numba has
no float16, so such values arrive as uint16 with `is_float16=True`. Otherwise that argument is None, not False, so that
its type selects the code at compile time.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from geoload.kernels.jit import inlined
from geoload.kernels.memory import CACHE_LINE_BYTES, emit_prefetch, get_address
from geoload.kernels.vector_code import emit_broadcast, emit_select_lanes

FLOAT32_MAX = float(np.finfo(np.float32).max)
MAX_FILTERED_MAGNITUDE = FLOAT32_MAX / 4  # No weighted mean of such values overflows on the way.
_LANE_COUNT = 16
_MAX_UNALIGNED_RUN_LENGTH = 3 * _LANE_COUNT
_FLOAT16_SHIFT = 13  # the difference in mantissa bits from float32
_FLOAT16_FIELD_MASK = 0x8FFFE000  # the sign, exponent and mantissa after that shift
_FLOAT16_BIAS_FACTOR = 2.0**112  # the difference in exponent bias
_INT32 = ir.IntType(32)


def emit_cast_to_float32(builder: Any, raw: Any, raw_type: Any, is_float16: bool) -> Any:
    """Return the vector `raw`, whose items have the Numba type `raw_type`, as float32."""
    floats = ir.VectorType(ir.FloatType(), raw.type.count)
    if is_float16:
        words = ir.VectorType(_INT32, raw.type.count)
        shifted = builder.shl(builder.sext(raw, words), words(_FLOAT16_SHIFT))
        fields = builder.and_(shifted, words(_FLOAT16_FIELD_MASK))
        return builder.fmul(builder.bitcast(fields, floats), floats(_FLOAT16_BIAS_FACTOR))
    if isinstance(raw_type, types.Float):
        return builder.fptrunc(raw, floats)
    if raw_type.signed:
        return builder.sitofp(raw, floats)
    return builder.uitofp(raw, floats)


def emit_normalize(builder: Any, values: Any, centers: Any, multipliers: Any, max_magnitude: float) -> Any:
    """Return the normalized float32 vector `values`, clamped to `max_magnitude` because a sample is always finite."""
    values = builder.fmul(builder.fsub(values, centers), multipliers)
    for comparison, limit in ((">", max_magnitude), ("<", -max_magnitude)):
        limits = values.type(limit)
        values = builder.select(builder.fcmp_ordered(comparison, values, limits), limits, values)
    return values


def _create_normalize_intrinsic(lane_count: int) -> Any:
    """Return an intrinsic that normalizes `lane_count` values, from `source[index]` into `target[index]`.

    Its `validity_word` is None, or has one bit for each value, which is 1 if the value is valid. It prefetches the
    source `prefetch_offset` bytes ahead, because a burst of prefetches before each run would stall the processor.
    """

    @intrinsic
    def normalize_values(typing_context: Any, source: Any, target: Any, index: Any, center: Any, multiplier: Any,
                         is_float16: Any, validity_word: Any, prefetch_offset: Any) -> Any:  # fmt: skip
        def generate_code(context: Any, builder: Any, signature: Any, operands: Any) -> None:
            source_base, target_base, item_index, center_value, multiplier_value, _, word, offset = operands
            source_pointer = builder.gep(source_base, [item_index])
            target_pointer = builder.gep(target_base, [item_index])
            prefetch_address = builder.add(builder.ptrtoint(source_pointer, offset.type), offset)
            for line_offset in range(0, lane_count * source.dtype.bitwidth // 8, CACHE_LINE_BYTES):
                emit_prefetch(builder, builder.add(prefetch_address, offset.type(line_offset)))
            raw_vector = ir.VectorType(context.get_data_type(source.dtype), lane_count)
            raw = builder.load(builder.bitcast(source_pointer, raw_vector.as_pointer()), align=1)
            values = emit_cast_to_float32(builder, raw, source.dtype, is_float16 != types.none)
            centers = emit_broadcast(builder, center_value, lane_count)
            multipliers = emit_broadcast(builder, multiplier_value, lane_count)
            values = emit_normalize(builder, values, centers, multipliers, FLOAT32_MAX)
            if validity_word != types.none:
                values = emit_select_lanes(builder, values, word)
            builder.store(values, builder.bitcast(target_pointer, values.type.as_pointer()), align=4)

        signature = types.void(
            source, target, types.int64, types.float32, types.float32, is_float16, validity_word, types.int64
        )
        return signature, generate_code

    return normalize_values


_normalize_scalar = _create_normalize_intrinsic(1)
_normalize_vector = _create_normalize_intrinsic(_LANE_COUNT)


@inlined
def _get_second_vector_index(target: Any, count: int) -> int:
    """Return the index of a run's second vector. In a long run, no store from there on straddles two cache lines."""
    misaligned_count = get_address(target) % CACHE_LINE_BYTES >> 2 if count > _MAX_UNALIGNED_RUN_LENGTH else 0
    return _LANE_COUNT - misaligned_count


@inlined
def normalize_run(
    source: Any, target: Any, count: int, center: Any, multiplier: Any, is_float16: Any, prefetch_offset: int
) -> None:
    """Normalize `count` values from the pointer `source` into the float32 pointer `target`."""
    if count < _LANE_COUNT:
        for index in range(count):
            _normalize_scalar(source, target, index, center, multiplier, is_float16, None, prefetch_offset)
    else:
        last_index = count - _LANE_COUNT  # The first and last vectors may overlap their neighbors.
        _normalize_vector(source, target, 0, center, multiplier, is_float16, None, prefetch_offset)
        for index in range(_get_second_vector_index(target, count), last_index, _LANE_COUNT):
            _normalize_vector(source, target, index, center, multiplier, is_float16, None, prefetch_offset)
        _normalize_vector(source, target, last_index, center, multiplier, is_float16, None, prefetch_offset)


@inlined
def normalize_masked_run(source: Any, target: Any, count: int, center: Any, multiplier: Any, is_float16: Any,
                         prefetch_offset: int, validity_bits: Any, first_bit: int) -> None:  # fmt: skip
    """Do what `normalize_run` does, but write 0 for invalid values.

    `validity_bits` points to a row of bits, 1 for valid, in which `first_bit` belongs to `source[0]`.
    """
    if count < _LANE_COUNT:
        for index in range(count):
            bit = first_bit + index
            word = np.int64(validity_bits[bit >> 3]) >> (bit & 7)
            _normalize_scalar(source, target, index, center, multiplier, is_float16, word, prefetch_offset)
    else:
        for start in range(_get_second_vector_index(target, count) - _LANE_COUNT, count, _LANE_COUNT):
            index = min(max(start, 0), count - _LANE_COUNT)
            bit = first_bit + index
            first_byte = bit >> 3
            last_byte = (bit + _LANE_COUNT - 1) >> 3  # Reading `first_byte + 2` could pass the end of the row.
            word = np.int64(validity_bits[first_byte]) | np.int64(validity_bits[first_byte + 1]) << 8
            word = (word | np.int64(validity_bits[last_byte]) << 16) >> (bit & 7)
            _normalize_vector(source, target, index, center, multiplier, is_float16, word, prefetch_offset)
