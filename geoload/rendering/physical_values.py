"""Reading of values in physical units, for display."""

import numpy as np

from geoload.backends.layer_backend import LayerBackend
from geoload.model.boxes import Box
from geoload.model.windows import Windows
from geoload.utils.types import FloatArray, IntArray


def read_physical_values(
    backend: LayerBackend, frame_index: int, box: Box, band_indices: IntArray, step: int = 1
) -> FloatArray:
    """Return every `step`-th row and column of `box`, with the axes (band, y, x) and NaN where a value is missing."""
    values = _read_stored_values(backend, frame_index, box, band_indices, step)
    layer = backend.layer
    normalization = backend.normalization
    if normalization:  # A float store holds normalized values.
        band_names = [layer.bands[index] for index in band_indices]
        mean = np.array([normalization["mean"][name] for name in band_names])
        std = np.array([normalization["std"][name] for name in band_names])
        values = values * std[:, None, None] + mean[:, None, None]
    if not normalization or normalization["units"] == "raw":
        scale = layer.scale[frame_index, band_indices, None, None]
        offset = layer.offset[frame_index, band_indices, None, None]
        values = values * scale + offset
    return values


def _read_stored_values(
    backend: LayerBackend, frame_index: int, box: Box, band_indices: IntArray, step: int
) -> FloatArray:
    """Return the values as `backend` holds them. With `step` above 1, only the selected rows are read."""
    height, width = box.shape
    if step > 1:
        rows = np.arange(box.top, box.bottom, step)
        window_shape = (1, width)
    else:
        rows = np.array([box.top])
        window_shape = (height, width)
    locations = np.column_stack([np.full_like(rows, frame_index), rows, np.full_like(rows, box.left)])
    raw_windows = backend.read_raw_windows(Windows(locations, window_shape), band_indices)
    values = raw_windows.read_values()[..., ::step].astype(np.float64)  # (window, band, y, x)
    valid_mask = raw_windows.get_valid_mask()
    if valid_mask is not None:
        values[~valid_mask[..., ::step]] = np.nan
    return np.moveaxis(values, 1, 0).reshape(len(band_indices), -1, values.shape[-1])
