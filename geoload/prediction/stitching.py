"""Laying out overlapping windows on a scene, and blending their scores into one map."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch

from geoload.model.boxes import Box
from geoload.utils.types import Shape
from geoload.utils.validation import validate_int

_MAX_DEFAULT_OVERLAP = 32
_MAX_DEFAULT_BLEND = 32


@dataclass(frozen=True)
class OverlapOptions:
    """The size of windows, and how they overlap.

    Neighboring windows share `overlap + blend` pixels. Each discards its outer half of `overlap`, where a model sees
    its own padding. Their scores are blended linearly over the remaining `blend` pixels.
    """

    size: Shape
    overlap: int
    blend: int

    @classmethod
    def from_arguments(cls, size: Shape, overlap: object, blend: object) -> Self:
        """Validate the arguments of `predict`, and replace None with the default."""
        min_side = min(size)
        if overlap is None:
            overlap = min(_MAX_DEFAULT_OVERLAP, min_side // 4)
        overlap = validate_int(f"With a size of {min_side}, overlap", overlap, 0, min_side - 1)
        max_blend = (min_side - overlap) // 2
        if blend is not None:
            return cls(size, overlap, validate_int("blend", blend, 0, max_blend))
        # The default keeps the stride as divisible as `size` and `overlap` are, which a model with pooling needs.
        alignment = math.gcd(*size, overlap, _MAX_DEFAULT_BLEND)
        return cls(size, overlap, min(overlap, max_blend, _MAX_DEFAULT_BLEND) // alignment * alignment)


class _AxisLayout(NamedTuple):
    window_starts: list[int]
    output_edges: list[int]  # Where the output of each window starts, followed by the length of the axis.


def _compute_axis_layout(options: OverlapOptions, window_side: int, length: int) -> _AxisLayout:
    """Lay out windows along one axis. The last is moved inside the scene, since models treat padding unlike an edge."""
    stride = window_side - options.overlap - options.blend
    regular_starts = range(0, length - window_side, stride)
    inner_edges = [start + stride + options.overlap // 2 for start in regular_starts]
    return _AxisLayout([*regular_starts, max(length - window_side, 0)], [0, *inner_edges, length])


class WindowGrid:
    """The windows of one scene. `row` and `column` index the windows, not the pixels."""

    def __init__(self, options: OverlapOptions, scene_shape: Shape) -> None:
        self.blend = options.blend
        self.scene_height, self.scene_width = scene_shape
        window_height, window_width = options.size
        self._rows = _compute_axis_layout(options, window_height, self.scene_height)
        self._columns = _compute_axis_layout(options, window_width, self.scene_width)
        self.row_count = len(self._rows.window_starts)
        self.column_count = len(self._columns.window_starts)

    def get_origin(self, row: int, column: int) -> tuple[int, int]:
        """Return the top and left of a window, in pixels of the scene."""
        return self._rows.window_starts[row], self._columns.window_starts[column]

    def get_output_box(self, row: int, column: int) -> Box:
        """Return the pixels of the scene that are final once a window is processed. These boxes partition the scene."""
        top, bottom = self._rows.output_edges[row : row + 2]
        left, right = self._columns.output_edges[column : column + 2]
        return Box(top, left, bottom, right)

    def get_used_slices(self, row: int, column: int) -> tuple[slice, slice]:
        """Return the part of a window that is used: its output box, and the strips that blend into later windows."""
        box = self.get_output_box(row, column)
        top, left = self.get_origin(row, column)
        bottom = min(box.bottom + self.blend, self.scene_height)
        right = min(box.right + self.blend, self.scene_width)
        return slice(box.top - top, bottom - top), slice(box.left - left, right - left)


class Stitcher:
    """Blends the scores of windows, which arrive scene by scene in row-major order. It retains only the strips.

    It takes a segment at a time, which is a sequence of adjacent windows of one row. The number of tensor operations
    does not depend on the length of the segment, and none of them waits for `device`.
    """

    def __init__(self, blend: int, device: torch.device) -> None:
        self._blend = blend
        weights = (np.arange(blend, dtype=np.float32) + 0.5) / max(blend, 1)
        self._weights = torch.from_numpy(weights).to(device)
        self._window_grid: WindowGrid | None = None
        self._upper_strip = self._weights.new_empty(0)
        self._left_strip = self._weights.new_empty(0)

    def add_segment(
        self, window_grid: WindowGrid, row: int, columns: range, window_scores: Sequence[torch.Tensor]
    ) -> torch.Tensor:
        """Return the final (channel, y, x) scores of the output boxes of a segment, side by side.

        Each item of `window_scores` is the used part of a window as (channel, y, x). It must not be modified later.
        """
        if window_grid is not self._window_grid:
            self._begin_scene(window_grid, channel_count=len(window_scores[0]))
        boxes = [window_grid.get_output_box(row, column) for column in columns]
        scores = self._join_windows(window_scores, [box.right - box.left for box in boxes], columns.start > 0)
        height, _ = boxes[0].shape
        upper_strip = self._upper_strip[:, :, boxes[0].left : boxes[-1].right]
        if row > 0:
            _blend_scores(upper_strip, scores[:, : self._blend], self._weights[:, None])
        if row + 1 < window_grid.row_count:
            upper_strip.copy_(scores[:, height:])
        return scores[:, :height]

    def _begin_scene(self, window_grid: WindowGrid, channel_count: int) -> None:
        self._window_grid = window_grid
        strip_height = self._blend if window_grid.row_count > 1 else 0
        self._upper_strip = self._weights.new_zeros(channel_count, strip_height, window_grid.scene_width)

    def _join_windows(
        self, window_scores: Sequence[torch.Tensor], widths: Sequence[int], has_left_neighbor: bool
    ) -> torch.Tensor:
        """Return the first `widths` columns of the windows in one new tensor, each blended with its left neighbor."""
        earlier_strips = []
        later_strips = []
        interiors: list[torch.Tensor] = []
        for scores, width in zip(window_scores, widths, strict=True):
            strip_width = self._blend if interiors or has_left_neighbor else 0
            left_strip, interior, right_strip = scores.tensor_split([strip_width, width], dim=2)
            if strip_width:
                earlier_strips.append(self._left_strip)
                later_strips.append(left_strip)
            interiors.append(interior)
            self._left_strip = right_strip
        if not later_strips:
            return torch.cat(interiors, dim=2)
        blended_strips = torch.stack(later_strips)
        _blend_scores(torch.stack(earlier_strips), blended_strips, self._weights)
        parts = [] if has_left_neighbor else [interiors.pop(0)]
        for blended_strip, interior in zip(blended_strips.unbind(), interiors, strict=True):
            parts += [blended_strip, interior]
        return torch.cat(parts, dim=2)


def _blend_scores(earlier_scores: torch.Tensor, later_scores: torch.Tensor, later_weights: torch.Tensor) -> None:
    """Interpolate into `later_scores`, in a form that is exact where the two are equal.

    A fused operation, such as `lerp`, would round differently from one device to another.
    """
    later_scores.sub_(earlier_scores).mul_(later_weights).add_(earlier_scores)
