"""The geometry that distinguishes a collar in one tile from dark water or saturated cloud.

A collar reaches in from a side of the tile, and ends in a step to ordinary values. Natural regions end gradually.
"""

from dataclasses import dataclass

import numpy as np

from geoload.utils.types import Array, FloatArray, IntArray

MIN_COLLAR_FRACTION = 0.01  # of a tile's pixels
_MIN_SCANLINE_COUNT = 12
_MIN_ADJACENT_SCANLINES = 5
_MIN_SURROUNDING_CORNERS = 3
_MAX_TRANSITIONS_PER_SCANLINE = 3  # Clipped shadows are scattered, so most of their outline is off the boundary.
_STEP_LOOKAHEAD = 3  # pixels
_MIN_BOUNDARY_LENGTH = 0.7  # in scanlines, as a fraction of the tile's side
_HULL_TOLERANCE = 1.5  # pixels
_HULL_DIRECTION_COUNT = 1440
_MIN_CONVEXITY = 0.9
_MIN_BLENDED_CONVEXITY = 0.5
_MAX_RINGING_AMPLITUDE = 48
_MAX_RINGING_WIDTH = 24  # pixels: a JPEG block of 16, crossed diagonally
_PERCENTILE_STRIDE = 7
_DATA_LEVEL_PERCENTILE = 75
_OUTER_LEVEL_OFFSET = -2  # pixels
_NEIGHBORHOOD_MAJORITY = 5  # of 3 x 3 pixels
_RINGING_PERCENTILE = 99.5
_MIN_RINGING_FRACTION = 0.25

# For the top, bottom, left and right side: the (y, x) offset of the neighboring tile, in tiles.
SIDE_OFFSETS = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])


@dataclass(frozen=True, kw_only=True)
class _StepCriteria:
    offset: int  # the pixel beyond the boundary at which the step is measured
    percentile: int  # over the scanlines
    min_sharpness: float  # the step, as a fraction of the deviation `_STEP_LOOKAHEAD` pixels beyond the boundary
    min_contrast: float  # the step, as a fraction of the deviation of the tile's data
    min_integer_step: int


# Beside clipped natural values, the first pixel is often only just above the limit. A low percentile shows that.
_ABRUPT_STEP = _StepCriteria(offset=0, percentile=20, min_sharpness=0.7, min_contrast=0.25, min_integer_step=8)
# In imagery that was downsampled with its collar, the first pixel is a blend of both.
_BLENDED_STEP = _StepCriteria(offset=1, percentile=50, min_sharpness=0.8, min_contrast=0.6, min_integer_step=24)
_COMPRESSED_STEP = _StepCriteria(offset=0, percentile=50, min_sharpness=0.7, min_contrast=0.4, min_integer_step=24)


@dataclass(frozen=True, kw_only=True)
class TilePixels:
    """The part of a tile that lies inside its scene. The sides are in the order of `SIDE_OFFSETS`."""

    values: Array  # (band, y, x)
    valid_mask: Array  # (band, y, x)
    full_side_length: int  # the shorter side of a tile that does not overhang its scene
    is_outer_side: Array  # (side,): whether a collar may enter there
    borders_fill: Array  # (side,): whether the neighboring tile holds only the fill value


@dataclass(frozen=True)
class _Boundary:
    """The first data pixel of each scanline that enters the tile through fill."""

    points: IntArray  # (scanline, 2): y and x
    depths: IntArray  # (scanline,): the number of pixels before that point
    profiles: FloatArray  # (scanline, pixel): the deviation from the fill value, from the side inwards

    def get_deviations(self, offset: int) -> FloatArray:
        """Return each scanline's deviation `offset` pixels beyond its point, or 0 where that is before the tile."""
        indices = self.depths + offset
        return np.where(indices < 0, 0, self.profiles[np.arange(len(indices)), indices.clip(min=0)])


def has_fill_on_sides(values: Array, valid_mask: Array, fill_value: int) -> bool:
    """Return whether enough adjacent pixels on the sides of a tile are fill or missing for a collar to enter there."""
    is_outside = ((_get_perimeter(values) == fill_value) | ~_get_perimeter(valid_mask)).all(axis=0)
    return len(_drop_isolated_rows(is_outside)) >= _MIN_SCANLINE_COUNT


def _get_perimeter(planes: Array) -> Array:
    """Return the pixels on the sides of (band, y, x) `planes` as (band, pixel), clockwise from the top left."""
    return np.concatenate([planes[:, 0], planes[:, :, -1], planes[:, -1, ::-1], planes[:, ::-1, 0]], axis=1)


def has_exact_collar(tile: TilePixels, fill_value: int) -> bool:
    """Return whether valid pixels that equal `fill_value` in every band form a collar.

    Cloud saturates every band, and water can be 0 in one, so those cases need the shape of a footprint as well.
    """
    is_data = ((tile.values != fill_value) & tile.valid_mask).any(axis=0)
    is_fill = tile.valid_mask.any(axis=0) & ~is_data
    if is_fill.mean() < MIN_COLLAR_FRACTION and not tile.borders_fill.any():
        return False
    deviations = _compute_deviations(tile, fill_value)
    boundary = _trace_boundary(tile, deviations, is_data, is_fill)
    is_multiband_black = fill_value == 0 and len(tile.values) > 1
    if _is_step(tile, boundary, deviations[is_data], _ABRUPT_STEP):
        is_surrounded = np.count_nonzero(is_fill[[0, 0, -1, -1], [0, -1, 0, -1]]) >= _MIN_SURROUNDING_CORNERS
        transition_count = sum(np.count_nonzero(np.diff(is_fill, axis=axis)) for axis in (0, 1))
        is_solid = transition_count <= _MAX_TRANSITIONS_PER_SCANLINE * len(boundary.points)
        if is_solid and (is_multiband_black or (fill_value == 0 and is_surrounded)):
            return True
        return _measure_convexity(tile, boundary, is_data) >= _MIN_CONVEXITY
    if is_multiband_black and _is_step(tile, boundary, deviations[is_data], _BLENDED_STEP):
        return _measure_convexity(tile, boundary, is_data) >= _MIN_BLENDED_CONVEXITY
    return False


def measure_ringing(tile: TilePixels, fill_value: int) -> int:
    """Return the largest deviation from `fill_value` that lossy compression left in a collar, or 0 if it left none.

    The collar itself may be valid or missing.
    """
    is_exact = ~((tile.values != fill_value) & tile.valid_mask).any(axis=0)
    if is_exact.mean() < MIN_COLLAR_FRACTION or is_exact.all():
        return 0
    deviations = _compute_deviations(tile, fill_value)
    data_level = np.percentile(deviations[~is_exact][::_PERCENTILE_STRIDE], _DATA_LEVEL_PERCENTILE)
    tolerance = min(_MAX_RINGING_AMPLITUDE, data_level / 2)
    is_data = _remove_specks(deviations > tolerance)
    boundary = _trace_boundary(tile, deviations, is_data, ~is_data)
    if not _is_step(tile, boundary, deviations[is_data], _COMPRESSED_STEP):
        return 0
    is_outside = np.arange(boundary.profiles.shape[1]) < boundary.depths[:, None]
    outside_deviations = boundary.profiles[is_outside]
    if np.count_nonzero(outside_deviations == 0) < _MIN_RINGING_FRACTION * len(outside_deviations):
        return 0
    is_zero = boundary.profiles == 0
    widths = boundary.depths - is_zero.argmin(axis=1)
    has_fringe = (widths > 1) & (widths <= _MAX_RINGING_WIDTH)
    if has_fringe.mean() < _MIN_RINGING_FRACTION:
        return 0
    # A fringe that returns to the fill value is typical of compression. A smooth one may be a natural edge.
    returns_to_fill = (is_outside & is_zero & np.logical_or.accumulate(~is_zero, axis=1)).any(axis=1)
    is_oscillating = (has_fringe & returns_to_fill).mean() >= _MIN_RINGING_FRACTION
    min_convexity = _MIN_BLENDED_CONVEXITY if is_oscillating else _MIN_CONVEXITY
    if _measure_convexity(tile, boundary, is_data) < min_convexity:
        return 0
    fringe_deviations = boundary.profiles[is_outside & ~is_zero & has_fringe[:, None]]
    return int(np.percentile(fringe_deviations, _RINGING_PERCENTILE, method="higher"))


def _remove_specks(mask: Array) -> Array:
    """Return `mask` without the pixels that are in the minority among their 3 x 3 neighborhood."""
    padded = np.pad(mask, 1, mode="edge").astype(np.uint8)
    row_sums = padded[:-2] + padded[1:-1] + padded[2:]
    return np.asarray(mask & (row_sums[:, :-2] + row_sums[:, 1:-1] + row_sums[:, 2:] >= _NEIGHBORHOOD_MAJORITY))


def _compute_deviations(tile: TilePixels, fill_value: int) -> FloatArray:
    """Return each pixel's largest distance from `fill_value` in a valid band, as (y, x)."""
    deviations = np.zeros(tile.values.shape[1:])
    for values, valid_mask in zip(tile.values, tile.valid_mask, strict=True):
        np.maximum(deviations, np.abs(values.astype(np.float64) - fill_value), out=deviations, where=valid_mask)
    return deviations


def _view_from_side(plane: Array, side: int) -> Array:
    """Return a view of `plane` whose rows run inwards from `side`."""
    rows = plane.T if side < 2 else plane
    return rows[:, ::-1] if side % 2 else rows


def _trace_boundary(tile: TilePixels, deviations: FloatArray, is_data: Array, is_fill: Array) -> _Boundary:
    """Scan inwards from each outer side, and keep the scanlines on which fill directly precedes the first data."""
    pixel_indices = np.arange(is_data.size).reshape(is_data.shape)
    points = [np.empty(0, np.int64)]
    all_depths = [np.empty(0, np.int64)]
    profiles = [np.empty((0, max(is_data.shape)))]
    for side in np.flatnonzero(tile.is_outer_side | tile.borders_fill).tolist():
        data_rows = _view_from_side(is_data, side)
        row_count, row_length = data_rows.shape
        depths = data_rows.argmax(axis=1)
        follows_fill = _view_from_side(is_fill, side)[np.arange(row_count), depths - 1]
        follows_fill[depths == 0] = tile.borders_fill[side]
        rows = _drop_isolated_rows(follows_fill & data_rows.any(axis=1) & (depths + _STEP_LOOKAHEAD < row_length))
        points.append(_view_from_side(pixel_indices, side)[rows, depths[rows]])
        all_depths.append(depths[rows])
        padding = (0, 0), (0, max(is_data.shape) - row_length)
        profiles.append(np.pad(_view_from_side(deviations, side)[rows], padding))
    coordinates = np.column_stack(np.divmod(np.concatenate(points), is_data.shape[1]))
    return _Boundary(coordinates, np.concatenate(all_depths), np.concatenate(profiles))


def _drop_isolated_rows(is_selected: Array) -> IntArray:
    """Return the indices of the selected rows whose neighbors are selected too."""
    counts = np.convolve(is_selected.astype(np.int64), np.ones(_MIN_ADJACENT_SCANLINES, np.int64))
    return np.flatnonzero(counts == _MIN_ADJACENT_SCANLINES) - _MIN_ADJACENT_SCANLINES // 2


def _is_step(tile: TilePixels, boundary: _Boundary, data_deviations: FloatArray, criteria: _StepCriteria) -> bool:
    """Return whether the values rise abruptly to their ordinary level at the boundary."""
    if len(boundary.depths) < _MIN_SCANLINE_COUNT:
        return False
    levels = [boundary.get_deviations(offset) for offset in (_OUTER_LEVEL_OFFSET, criteria.offset, _STEP_LOOKAHEAD)]
    outer_level, step_level, inner_level = np.percentile(levels, criteria.percentile, axis=1)
    step = step_level - outer_level
    if tile.values.dtype.kind != "f" and step < criteria.min_integer_step:
        return False
    if step < criteria.min_sharpness * inner_level:
        return False
    return bool(step >= criteria.min_contrast * np.median(data_deviations))


def _measure_convexity(tile: TilePixels, boundary: _Boundary, is_data: Array) -> float:
    """Return the fraction of the boundary that lies on the convex hull of the data, or 0 for a short boundary."""
    if len(boundary.points) < _MIN_BOUNDARY_LENGTH * tile.full_side_length:
        return 0
    rows = np.flatnonzero(is_data.any(axis=1))
    first_columns = is_data[rows].argmax(axis=1)
    last_columns = is_data.shape[1] - 1 - is_data[rows, ::-1].argmax(axis=1)
    outline = np.column_stack([np.tile(rows, 2), np.concatenate([first_columns, last_columns])])
    angles = np.linspace(0, 2 * np.pi, _HULL_DIRECTION_COUNT, endpoint=False)
    directions = np.stack([np.sin(angles), np.cos(angles)])
    hull_distances = ((outline @ directions).max(axis=0) - boundary.points @ directions).min(axis=1)
    return float((hull_distances <= _HULL_TOLERANCE).mean())
