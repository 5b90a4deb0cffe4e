"""Generators of LLVM code for vectors, which several intrinsics share."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir

_INT32 = ir.IntType(32)


def emit_broadcast(builder: Any, scalar: Any, lane_count: int) -> Any:
    """Return a vector with `scalar` in every lane."""
    vector = builder.insert_element(ir.VectorType(scalar.type, lane_count)(None), scalar, _INT32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, lane_count)(None))


def emit_select_lanes(builder: Any, values: Any, word: Any) -> Any:
    """Return `values` with 0 in each lane whose bit in the 64-bit `word` is 0."""
    lane_count = values.type.count
    lane_bits = ir.VectorType(_INT32, lane_count)([1 << lane for lane in range(lane_count)])
    words = emit_broadcast(builder, builder.trunc(word, _INT32), lane_count)
    is_selected = builder.icmp_unsigned("==", builder.and_(words, lane_bits), lane_bits)
    return builder.select(is_selected, values, values.type(0.0))


def emit_shuffle(builder: Any, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    """Return the given lanes of the concatenation of two vectors."""
    return builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(lanes))(list(lanes)))


def emit_transpose_halves(builder: Any, vectors: Sequence[Any]) -> list[Any]:
    """Transpose four vectors of eight lanes as two 4 x 4 matrices, one in each half. No lane crosses the halves."""
    first, second, third, fourth = vectors
    results = []
    for pair_lanes in ((0, 8, 1, 9, 4, 12, 5, 13), (2, 10, 3, 11, 6, 14, 7, 15)):
        upper_pairs = emit_shuffle(builder, first, second, pair_lanes)
        lower_pairs = emit_shuffle(builder, third, fourth, pair_lanes)
        for quad_lanes in ((0, 1, 8, 9, 4, 5, 12, 13), (2, 3, 10, 11, 6, 7, 14, 15)):
            results.append(emit_shuffle(builder, upper_pairs, lower_pairs, quad_lanes))
    return results


def emit_load(builder: Any, address: Any, value_type: Any) -> Any:
    """Return the value at `address`, which need not be aligned."""
    return builder.load(builder.inttoptr(address, value_type.as_pointer()), align=1)


def emit_store(builder: Any, address: Any, value: Any) -> None:
    """Store `value` at `address`, which need not be aligned."""
    builder.store(value, builder.inttoptr(address, value.type.as_pointer()), align=1)
