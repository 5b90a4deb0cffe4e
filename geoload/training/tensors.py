"""The conversion of a user's array to a tensor with geoload's axis order."""

import numpy as np
import torch
from numpy.typing import ArrayLike

from geoload.errors import LayoutError

_AXIS_ORDER = "NTCHW"
_AXIS_BY_DIMENSION_NAME = {
    **dict.fromkeys(("band", "bands", "channel"), "C"),
    **dict.fromkeys(("y", "lat", "latitude", "row"), "H"),
    **dict.fromkeys(("x", "lon", "longitude", "col"), "W"),
    "time": "T",
}


def to_tensor(array: ArrayLike | torch.Tensor, *, layout: str) -> torch.Tensor:
    """Copy an array to a float32 tensor with its axes in the order (N, T, C, H, W). Values are not rescaled.

    Args:
        array: A NumPy array, an xarray `DataArray`, a tensor, or nested sequences of real numbers.
        layout: A letter for each axis of `array`, as in "HWC": N (batch), T (time), C (band), H (row) and W (column).
            H and W are required.

    Returns:
        A contiguous tensor that shares no memory with `array`. It has the axes in `layout`, and a C of length 1 if
        `layout` has none. A tensor stays on its device.

    Raises:
        LayoutError: `layout` is invalid, or contradicts the array's rank or named dimensions; or the array has masked
            values, or a dtype that is not real.
    """
    axes = _parse_layout(layout)
    if np.ma.is_masked(array):
        raise LayoutError("The array has masked values, which a tensor cannot represent. Pass `array.filled(0)`.")
    values = array if isinstance(array, torch.Tensor) else np.asarray(array)
    if values.ndim != len(axes):
        raise LayoutError(
            f"layout {layout!r} names {len(axes)} axes, but the shape is {tuple(values.shape)}. Name them all."
        )
    dimension_names = getattr(array, "dims", ())  # xarray names its axes.
    if any(_AXIS_BY_DIMENSION_NAME.get(name, axis) != axis for name, axis in zip(dimension_names, axes, strict=False)):
        raise LayoutError(
            f"layout is {layout!r}, but the array's axes are named {dimension_names}. Give them in that order."
        )
    is_real = not values.is_complex() if isinstance(values, torch.Tensor) else values.dtype.kind in "buif"
    if not is_real:
        raise LayoutError(f"The array has dtype {values.dtype}. Pass real numbers.")

    if "C" not in axes:
        values = values[None]
        axes = "C" + axes
    permutation = [axes.index(axis) for axis in _AXIS_ORDER if axis in axes]
    if isinstance(values, torch.Tensor):
        return values.permute(permutation).to(torch.float32, memory_format=torch.contiguous_format, copy=True)
    return torch.from_numpy(np.array(values.transpose(permutation), np.float32, order="C"))


def _parse_layout(layout: object) -> str:
    axes = layout.upper() if isinstance(layout, str) else ""
    if len(set(axes)) != len(axes) or not {"H", "W"} <= set(axes) <= set(_AXIS_ORDER):
        raise LayoutError(
            f"layout is {layout!r}. Name each axis once with N (batch), T (time), C (band), H and W, as in 'HWC'."
        )
    return axes
