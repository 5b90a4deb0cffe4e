"""Integer arithmetic that works on Python integers and on NumPy arrays alike."""

from typing import Any, overload

from geoload.utils.types import Array, IntArray


@overload
def ceil_div(dividend: int, divisor: int) -> int: ...
@overload
def ceil_div(dividend: Array, divisor: int | tuple[int, ...] | Array) -> IntArray: ...
@overload
def ceil_div(dividend: int, divisor: Array) -> IntArray: ...
def ceil_div(dividend: Any, divisor: Any) -> Any:
    """Return the quotient of signed integers, rounded up."""
    return -(-dividend // divisor)


@overload
def round_up(value: int, multiple: int) -> int: ...
@overload
def round_up(value: Array, multiple: int | tuple[int, ...] | Array) -> IntArray: ...
def round_up(value: Any, multiple: Any) -> Any:
    """Return the smallest multiple of `multiple` that is at least `value`."""
    return ceil_div(value, multiple) * multiple
