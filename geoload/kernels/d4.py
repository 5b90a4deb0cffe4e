"""The eight flips and quarter rotations of a square, which form the dihedral group D4.

A D4 code has three bits, which apply in this order: `TRANSPOSE`, `FLIP_Y` (reverse the rows) and `FLIP_X`.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from geoload.kernels.jit import inlined, kernel
from geoload.kernels.memory import as_pointer, stream_bytes
from geoload.utils.buffer_pool import allocate_pooled_array
from geoload.utils.types import Array, IntArray

FLIP_X = 1
FLIP_Y = 2
TRANSPOSE = 4
TRANSPOSE_BLOCK_SIDE = 8  # A larger block would not fit in the registers of AVX2.
_FLOAT32_BYTES = 4


class D4Flags(NamedTuple):
    """The bits of D4 codes as booleans, or as boolean arrays or tensors, in the order in which they apply."""

    transpose: Any
    flip_y: Any
    flip_x: Any


def decode_d4(d4_codes: Any) -> D4Flags:
    """Return the flags of one code, or of a NumPy array or a tensor of codes."""
    return D4Flags((d4_codes & TRANSPOSE) > 0, (d4_codes & FLIP_Y) > 0, (d4_codes & FLIP_X) > 0)


def invert_d4(planes: Array, d4_code: int) -> Array:
    """Return a view of transformed planes (..., y, x) in the orientation that they had before `d4_code` applied."""
    flags = decode_d4(d4_code)
    if flags.flip_x:
        planes = planes[..., ::-1]
    if flags.flip_y:
        planes = planes[..., ::-1, :]
    if flags.transpose:
        planes = planes.swapaxes(-1, -2)
    return planes


def apply_d4(planes: Array, d4_codes: IntArray) -> None:
    """Transform `planes` (window, ..., y, x) in place, with one code for each window."""
    height, width = planes.shape[-2:]
    assert planes.flags.c_contiguous and len(planes) == len(d4_codes)
    assert height == width or not (d4_codes & TRANSPOSE).any()
    unsigned_planes = planes.view(f"u{planes.itemsize}").reshape(len(planes), -1, height, width)
    _apply_d4(unsigned_planes, d4_codes, allocate_pooled_array((height * width,), unsigned_planes.dtype))


@kernel()
def _apply_d4(planes: Array, d4_codes: IntArray, scratch: Array) -> None:
    window_count, channel_count, height, width = planes.shape
    pixel_count = height * width
    for plane_index in range(window_count * channel_count):
        d4_code = d4_codes[plane_index // channel_count]
        plane_address = np.int64(planes.ctypes.data) + plane_index * pixel_count * planes.itemsize
        pixels = as_pointer(plane_address, planes.dtype)
        first_pixel = pixels[0]
        needs_transform = False  # A constant plane needs none, and most planes of validity are all True.
        for index in range(pixel_count if d4_code else 0):
            scratch[index] = pixels[index]
            needs_transform |= pixels[index] != first_pixel
        if not needs_transform:
            continue
        for y in range(height):
            target_y = height - 1 - y if d4_code & FLIP_Y else y
            target = as_pointer(plane_address + target_y * width * planes.itemsize, planes.dtype)
            if d4_code & TRANSPOSE:
                source_start = y
                source_step = width
            else:
                source_start = y * width
                source_step = 1
            source = as_pointer(np.int64(scratch.ctypes.data) + source_start * planes.itemsize, planes.dtype)
            # The loops over contiguous items are separate, so that LLVM vectorizes them.
            if source_step == 1 and d4_code & FLIP_X:
                for x in range(width):
                    target[x] = source[width - 1 - x]
            elif source_step == 1:
                for x in range(width):
                    target[x] = source[x]
            else:
                for x in range(width):
                    source_x = width - 1 - x if d4_code & FLIP_X else x
                    target[x] = source[source_x * source_step]


@inlined
def write_staged_rows(
    plane: Any, staging: Any, first_y: int, row_count: int, height: int, width: int, d4_code: int, scratch: Any
) -> None:
    """Stream the float32 rows at the address `staging` into the plane at `plane`, transformed by `d4_code`.

    They are the rows from `first_y` on of the untransformed plane. `scratch` is the address of room for one row, or
    for `TRANSPOSE_BLOCK_SIDE` columns.
    """
    row_bytes = width * _FLOAT32_BYTES
    scratch_values = as_pointer(scratch, np.float32)
    if not d4_code:
        stream_bytes(plane + first_y * row_bytes, staging, row_count * row_bytes)
    elif not d4_code & TRANSPOSE:
        for row in range(row_count):
            source = staging + row * row_bytes
            if d4_code & FLIP_X:
                source_values = as_pointer(source, np.float32)
                for x in range(width):
                    scratch_values[x] = source_values[width - 1 - x]
                source = scratch
            target_y = height - 1 - first_y - row if d4_code & FLIP_Y else first_y + row
            stream_bytes(plane + target_y * row_bytes, source, row_bytes)
    else:
        first_row = staging
        row_stride = row_bytes
        target_x = first_y
        if d4_code & FLIP_X:
            first_row = staging + (row_count - 1) * row_bytes
            row_stride = -row_bytes
            target_x = height - first_y - row_count
        column_bytes = row_count * _FLOAT32_BYTES
        for x in range(0, width, TRANSPOSE_BLOCK_SIDE):
            column_count = min(TRANSPOSE_BLOCK_SIDE, width - x)
            columns = first_row + x * _FLOAT32_BYTES
            block_rows = row_count - row_count % TRANSPOSE_BLOCK_SIDE if column_count == TRANSPOSE_BLOCK_SIDE else 0
            for row in range(0, block_rows, TRANSPOSE_BLOCK_SIDE):
                _transpose_block(scratch + row * _FLOAT32_BYTES, columns + row * row_stride, row_stride, column_bytes)
            for row in range(block_rows, row_count):
                source_values = as_pointer(columns + row * row_stride, np.float32)
                for column in range(column_count):
                    scratch_values[column * row_count + row] = source_values[column]
            for column in range(column_count):
                target_y = width - 1 - x - column if d4_code & FLIP_Y else x + column
                target = plane + target_y * row_bytes + target_x * _FLOAT32_BYTES
                stream_bytes(target, scratch + column * column_bytes, column_bytes)


@intrinsic
def _transpose_block(typing_context: Any, target: Any, source: Any, source_stride: Any, target_stride: Any) -> Any:
    """Transpose a square block of float32 from the address `source` to `target`. The row strides are in bytes."""
    side = TRANSPOSE_BLOCK_SIDE
    half = side // 2

    def generate_code(context: Any, builder: Any, signature: Any, operands: Any) -> None:
        target_address, source_address, source_row_bytes, target_row_bytes = operands
        row_pointer = ir.VectorType(ir.FloatType(), side).as_pointer()

        def get_row_pointer(address: Any, row_bytes: Any, row: int) -> Any:
            return builder.inttoptr(builder.add(address, builder.mul(row_bytes, address.type(row))), row_pointer)

        rows = [builder.load(get_row_pointer(source_address, source_row_bytes, row), align=4) for row in range(side)]
        interleave_masks = [
            ir.VectorType(ir.IntType(32), side)([start + lane // 2 + lane % 2 * side for lane in range(side)])
            for start in (0, half)
        ]
        for _ in range(side.bit_length() - 1):  # Interleaving the two halves log2(side) times is a transposition.
            rows = [
                builder.shuffle_vector(rows[row], rows[row + half], mask)
                for row in range(half)
                for mask in interleave_masks
            ]
        for row, values in enumerate(rows):
            builder.store(values, get_row_pointer(target_address, target_row_bytes, row), align=4)

    return types.void(types.int64, types.int64, types.int64, types.int64), generate_code
