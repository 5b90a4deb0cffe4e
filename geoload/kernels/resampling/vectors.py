"""A Numba type for a vector of float32 in registers, and its operations.

A `lanes` argument is any tuple whose length is the number of lanes, since Numba compiles for each length separately.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from geoload.kernels.vector_code import emit_broadcast, emit_load, emit_select_lanes, emit_store


class VectorType(types.Type):  # type: ignore[misc]
    """The Numba type of `lane_count` float32 values."""

    def __init__(self, lane_count: int) -> None:
        self.lane_count = lane_count
        super().__init__(f"float32x{lane_count}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector_type: VectorType) -> None:
        super().__init__(manager, vector_type, ir.VectorType(ir.FloatType(), vector_type.lane_count))


@intrinsic
def load_vector(typing_context: Any, address: Any, lanes: Any) -> Any:
    """Return the vector at `address`."""
    vector_type = VectorType(len(lanes))

    def generate_code(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        address_value, _ = operands
        return emit_load(builder, address_value, context.get_value_type(vector_type))

    return vector_type(types.int64, lanes), generate_code


@intrinsic
def store_vector(typing_context: Any, address: Any, vector: Any) -> Any:
    """Store `vector` at `address`."""

    def generate_code(context: Any, builder: Any, signature: Any, operands: Any) -> None:
        emit_store(builder, *operands)

    return types.void(types.int64, vector), generate_code


@intrinsic
def broadcast_scalar(typing_context: Any, scalar: Any, lanes: Any) -> Any:
    """Return a vector with `scalar` in every lane."""

    def generate_code(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        scalar_value, _ = operands
        return emit_broadcast(builder, scalar_value, len(lanes))

    return VectorType(len(lanes))(types.float32, lanes), generate_code


@intrinsic
def select_lanes(typing_context: Any, vector: Any, word: Any) -> Any:
    """Return `vector` with 0 in each lane whose bit in `word` is 0."""

    def generate_code(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return emit_select_lanes(builder, *operands)

    return vector(vector, types.int64), generate_code


@intrinsic
def multiply_add(typing_context: Any, vector: Any, factor: Any, addend: Any) -> Any:
    """Return `vector * factor + addend` for a scalar `factor`, fused if the processor can do that."""

    def generate_code(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        vector_value, factor_value, addend_value = operands
        factors = emit_broadcast(builder, factor_value, vector.lane_count)
        function_type = ir.FunctionType(factors.type, [factors.type] * 3)
        function = builder.module.declare_intrinsic(f"llvm.fmuladd.v{vector.lane_count}f32", (), function_type)
        return builder.call(function, [vector_value, factors, addend_value])

    return vector(vector, types.float32, vector), generate_code


def _create_binary_intrinsic(emit_operation: Callable[[Any, Any, Any], Any]) -> Any:
    """Return an intrinsic that applies `emit_operation(builder, left, right)` to two vectors."""

    @intrinsic
    def apply_operation(typing_context: Any, left: Any, right: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
            return emit_operation(builder, *operands)

        return left(left, left), generate_code

    return apply_operation


def _emit_minimum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


def _emit_maximum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


add_vectors = _create_binary_intrinsic(ir.IRBuilder.fadd)
subtract_vectors = _create_binary_intrinsic(ir.IRBuilder.fsub)
multiply_vectors = _create_binary_intrinsic(ir.IRBuilder.fmul)
divide_vectors = _create_binary_intrinsic(ir.IRBuilder.fdiv)
select_minimum = _create_binary_intrinsic(_emit_minimum)
select_maximum = _create_binary_intrinsic(_emit_maximum)
