"""Raw memory access for kernels, whose input lies in memory maps and buffers that no single array covers.

An address is an int64. A function marked `@intrinsic` returns its Numba signature and a generator of LLVM code. Its
first parameter is supplied by Numba, and kernels call it without that one.
"""

import ctypes
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from geoload.kernels.jit import inlined
from geoload.utils.buffer_pool import allocate_pooled_array
from geoload.utils.types import Array

CACHE_LINE_BYTES = 64
_HALF_PAGE_BYTES = 2048  # A staging buffer of half a page aliases the output at two offsets in each page.
_STAGING_OFFSET_BYTES = _HALF_PAGE_BYTES // 4
_INT32 = ir.IntType(32)
_INT64 = ir.IntType(64)
_BYTE_POINTER = ir.IntType(8).as_pointer()
_PREFETCH_FLAGS = (_INT32(0), _INT32(3), _INT32(1))  # for reading, into all cache levels, as data


def allocate_staging_buffer(output: Array, item_count: int) -> Array:
    """Return a buffer in which items collect before `stream_bytes` copies them to `output`.

    Its offset within a page is slightly greater than that of `output`. A processor treats a load as dependent on an
    earlier store to the same offset of another page (4K aliasing), which cost an eighth of the throughput.
    """
    nbytes = item_count * output.itemsize
    buffer = allocate_pooled_array((nbytes + _HALF_PAGE_BYTES,), np.uint8)
    start = (output.ctypes.data + _STAGING_OFFSET_BYTES - buffer.ctypes.data) % _HALF_PAGE_BYTES
    start &= -CACHE_LINE_BYTES
    return buffer[start : start + nbytes].view(output.dtype)


def find_c_function(library_path: str | None, name: str) -> int | None:
    """Return a function's address for `call_c_function`, or None if it is absent. A path of None means libc."""
    function = getattr(ctypes.CDLL(library_path), name, 0)
    return ctypes.cast(function, ctypes.c_void_p).value


@intrinsic
def call_c_function(typing_context: Any, address: Any, arguments: Any) -> Any:
    """Call the C function at `address` with a tuple of integers or addresses, and return its `int` result."""

    def generate_code(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        function_address, argument_tuple = operands
        words = [
            context.cast(builder, builder.extract_value(argument_tuple, index), argument_type, types.int64)
            for index, argument_type in enumerate(arguments)
        ]
        function_type = ir.FunctionType(_INT32, [_INT64] * len(words))
        return builder.call(builder.inttoptr(function_address, function_type.as_pointer()), words)

    return types.int32(types.int64, arguments), generate_code


@intrinsic
def as_pointer(typing_context: Any, address: Any, dtype: Any) -> Any:
    """Return `address` as an indexable pointer to items of `dtype`."""
    pointer_type = types.CPointer(dtype.dtype)

    def generate_code(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        address_value, _ = operands
        return builder.inttoptr(address_value, context.get_value_type(pointer_type))

    return pointer_type(types.int64, dtype), generate_code


@intrinsic
def get_address(typing_context: Any, pointer: Any) -> Any:
    """Return the address of a result of `as_pointer`."""

    def generate_code(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return builder.ptrtoint(*operands, _INT64)

    return types.int64(pointer), generate_code


def emit_prefetch(builder: Any, address: Any) -> None:
    """Append a prefetch instruction to the LLVM code of an intrinsic."""
    function_type = ir.FunctionType(ir.VoidType(), [_BYTE_POINTER, _INT32, _INT32, _INT32])
    function = builder.module.declare_intrinsic("llvm.prefetch", [_BYTE_POINTER], function_type)
    builder.call(function, [builder.inttoptr(address, _BYTE_POINTER), *_PREFETCH_FLAGS])


@intrinsic
def prefetch_line(typing_context: Any, address: Any) -> Any:
    """Prefetch the cache line at `address`. This is only a hint, so the address need not be mapped."""

    def generate_code(context: Any, builder: Any, signature: Any, operands: Any) -> None:
        emit_prefetch(builder, *operands)

    return types.void(types.int64), generate_code


@inlined
def prefetch_bytes(address: int, nbytes: int) -> None:
    """Prefetch a range of memory, which need not be mapped."""
    for line_address in range(address & -CACHE_LINE_BYTES, address + nbytes, CACHE_LINE_BYTES):
        prefetch_line(line_address)


@intrinsic
def copy_bytes(typing_context: Any, target: Any, source: Any, nbytes: Any) -> Any:
    """Copy `nbytes` from the address `source` to the address `target`. The two ranges may overlap."""

    def generate_code(context: Any, builder: Any, signature: Any, operands: Any) -> None:
        *addresses, byte_count = operands
        memmove = builder.module.declare_intrinsic("llvm.memmove", [_BYTE_POINTER, _BYTE_POINTER, byte_count.type])
        pointers = [builder.inttoptr(address, _BYTE_POINTER) for address in addresses]
        is_volatile = ir.IntType(1)(0)
        builder.call(memmove, [*pointers, byte_count, is_volatile])

    return types.void(types.int64, types.int64, types.int64), generate_code


@inlined
def stream_bytes(target: Any, source: Any, nbytes: int) -> None:
    """Copy with non-temporal stores, which bypass the caches and so do not read each line of `target` first.

    The kernel must call `finish_streaming` before it returns.
    """
    aligned_start = min(nbytes, -target % CACHE_LINE_BYTES)
    aligned_stop = nbytes - (nbytes - aligned_start) % CACHE_LINE_BYTES
    if aligned_start:
        copy_bytes(target, source, aligned_start)
    for offset in range(aligned_start, aligned_stop, CACHE_LINE_BYTES):
        _stream_line(target + offset, source + offset)
    if aligned_stop < nbytes:
        copy_bytes(target + aligned_stop, source + aligned_stop, nbytes - aligned_stop)


@intrinsic
def finish_streaming(typing_context: Any) -> Any:
    """Make the stores of `stream_bytes` visible to other threads."""

    def generate_code(context: Any, builder: Any, signature: Any, operands: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), generate_code


@intrinsic
def _stream_line(typing_context: Any, target: Any, source: Any) -> Any:
    """Copy one cache line to the aligned address `target` with a non-temporal store."""

    def generate_code(context: Any, builder: Any, signature: Any, operands: Any) -> None:
        target_address, source_address = operands
        line_pointer = ir.VectorType(_INT64, CACHE_LINE_BYTES // 8).as_pointer()
        line = builder.load(builder.inttoptr(source_address, line_pointer), align=1)
        store = builder.store(line, builder.inttoptr(target_address, line_pointer), align=CACHE_LINE_BYTES)
        store.set_metadata("nontemporal", builder.module.add_metadata([_INT32(1)]))

    return types.void(types.int64, types.int64), generate_code
