"""The inverse of Blosc's bit shuffle. The wheels of numcodecs use SSE2 for it, which takes twice as long as LZ4 itself.

A shuffled block has one row for each bit of an item, lowest first, and each row holds that bit of all items.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from geoload.kernels.jit import inlined

_VECTOR_BYTES = 32
_LANE_BYTES = 16  # Processors interleave bytes quickly only within a lane of this size.
ITEMS_PER_STEP = 8 * _VECTOR_BYTES
_WORD_VECTOR = ir.VectorType(ir.IntType(64), _VECTOR_BYTES // 8)
_BYTE_VECTOR = ir.VectorType(ir.IntType(8), _VECTOR_BYTES)
_ONE_IN_EACH_BYTE = 0x0101010101010101


@inlined
def unshuffle_bits(target: Any, source: Any, item_count: int, dtype: Any) -> None:
    """Unshuffle one block from the address `source` to `target`. `item_count` is a multiple of `ITEMS_PER_STEP`."""
    row_bytes = item_count // 8
    for row_offset in range(0, row_bytes, _VECTOR_BYTES):
        _unshuffle_step(target, source, row_bytes, row_offset, dtype)


@intrinsic
def _unshuffle_step(typing_context: Any, target: Any, source: Any, row_bytes: Any, row_offset: Any, dtype: Any) -> Any:
    """Restore the `ITEMS_PER_STEP` items whose bits start at byte `row_offset` of each row."""
    row_count = dtype.dtype.bitwidth

    def generate_code(context: Any, builder: Any, signature: Any, operands: Any) -> None:
        target_address, source_address, row_stride, offset, _ = operands
        int64 = target_address.type

        def get_pointer(address: Any, byte_offset: Any, vector_type: Any) -> Any:
            return builder.inttoptr(builder.add(address, byte_offset), vector_type.as_pointer())

        first_row = builder.add(source_address, offset)
        first_item = builder.add(target_address, builder.mul(offset, int64(row_count)))
        bit_rows = [
            builder.load(get_pointer(first_row, builder.mul(row_stride, int64(row)), _WORD_VECTOR), align=1)
            for row in range(row_count)
        ]
        rows_by_byte = [_emit_bit_transpose(builder, bit_rows[row : row + 8]) for row in range(0, row_count, 8)]
        byte_rows = [builder.bitcast(rows[item], _BYTE_VECTOR) for item in range(8) for rows in rows_by_byte]
        vectors = _emit_byte_interleave(builder, byte_rows)
        for lane_start in range(0, _VECTOR_BYTES, _LANE_BYTES):
            lane_mask = _create_shuffle_mask(range(lane_start, lane_start + _LANE_BYTES))
            for index, vector in enumerate(vectors):
                lane = builder.shuffle_vector(vector, vector, lane_mask)
                lane_offset = int64(lane_start * row_count + index * _LANE_BYTES)
                builder.store(lane, get_pointer(first_item, lane_offset, lane.type), align=1)

    return types.void(types.int64, types.int64, types.int64, types.int64, dtype), generate_code


def _emit_bit_transpose(builder: Any, rows: list[Any]) -> list[Any]:
    """Transpose eight rows bitwise: within each byte, bit `i` of row `k` becomes bit `k` of row `i`."""
    for distance, byte_mask in ((1, 0x55), (2, 0x33), (4, 0x0F)):
        shift = _WORD_VECTOR([distance] * _WORD_VECTOR.count)
        mask = _WORD_VECTOR([byte_mask * _ONE_IN_EACH_BYTE] * _WORD_VECTOR.count)
        for low in range(8):
            if low & distance:
                continue
            high = low + distance
            difference = builder.and_(builder.xor(builder.lshr(rows[low], shift), rows[high]), mask)
            rows[high] = builder.xor(rows[high], difference)
            rows[low] = builder.xor(rows[low], builder.shl(difference, shift))
    return rows


def _emit_byte_interleave(builder: Any, rows: list[Any]) -> list[Any]:
    """Reorder the bytes within each lane: the first bytes of all rows, then their second bytes, and so on."""
    half = len(rows) // 2
    masks = [_create_interleave_mask(0), _create_interleave_mask(_LANE_BYTES // 2)]
    for _ in range(half.bit_length()):
        rows = [builder.shuffle_vector(rows[row], rows[row + half], mask) for row in range(half) for mask in masks]
    return rows


def _create_interleave_mask(first_byte: int) -> Any:
    """Return the mask that takes bytes alternately from two vectors, from `first_byte` on in each lane."""
    return _create_shuffle_mask(
        [
            lane_start + first_byte + byte // 2 + byte % 2 * _VECTOR_BYTES
            for lane_start in range(0, _VECTOR_BYTES, _LANE_BYTES)
            for byte in range(_LANE_BYTES)
        ]
    )


def _create_shuffle_mask(indices: Sequence[int]) -> Any:
    return ir.VectorType(ir.IntType(32), len(indices))(list(indices))
