"""The plan for reading one pixel field, which the readers of images and masks share.

A row is one sample. A frame window is one date of one sample, so a row has `step_count` consecutive frame windows.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from operator import itemgetter

import numpy as np

from geoload.batching.field_reader import BatchRequest
from geoload.batching.fields import PixelField
from geoload.kernels.d4 import apply_d4, invert_d4
from geoload.kernels.tile_addresses import TileAddresses
from geoload.kernels.validity import compute_band_valid_masks, write_valid_mask
from geoload.model.windows import Windows
from geoload.utils.buffer_pool import allocate_pooled_array
from geoload.utils.types import Array, IntArray

type ClippedSlices = list[tuple[int, tuple[slice, slice]]]  # Each item is a row, and (y, x) slices outside its region.

_get_row = itemgetter(0)


class PixelPlan:
    """The frame windows that one pixel field reads for some windows. It is not modified after construction.

    With `prefetch_tiles`, the tiles of all windows are located at once, provided that this requires no I/O.
    """

    def __init__(self, field: PixelField, request: BatchRequest) -> None:
        self.field = field
        self.size = request.windows.size
        self.row_count = len(request.windows)
        self.d4_codes = request.d4_codes
        self.warps = request.warps
        windows = request.warps.source_windows if request.warps else request.windows
        self.clipped_slices: ClippedSlices = [] if request.warps else list(windows.iter_clipped_slices())
        self.windows_by_group = _get_frame_windows(field, windows)
        self.prefetched_by_group = None
        if request.prefetch_tiles:
            self.prefetched_by_group = [
                group.backend.source.prefetch_tiles(frame_windows, group.band_indices)
                for group, frame_windows in zip(field.channel_groups, self.windows_by_group, strict=True)
            ]

    def iter_tile_addresses(
        self, rows: slice, valid_mask: Array | None = None, with_values: bool = True
    ) -> Iterator[tuple[int, slice, TileAddresses]]:
        """Yield a channel group's index, a slice of the frame windows of `rows`, and the addresses of their tiles.

        Once the iterator is exhausted, `valid_mask` (row, [time,] y, x) is True where any channel has data, and is
        augmented and clipped. Without `with_values`, the addresses are usable only for validity.
        """
        frames = self.get_frame_slice(rows)
        frame_mask = None if valid_mask is None else valid_mask.reshape(-1, *self.size)
        for group_index in range(len(self.windows_by_group)):
            group_mask = frame_mask
            if group_index > 0 and frame_mask is not None:
                group_mask = allocate_pooled_array(frame_mask.shape, np.bool_)
            for frame_slice, addresses in self.locate_tiles(group_index, frames, with_values):
                yield group_index, frame_slice, addresses
                if group_mask is not None:
                    write_valid_mask(addresses, group_mask[frame_slice])
            if group_index > 0 and frame_mask is not None:
                frame_mask |= group_mask
        if valid_mask is None:
            return
        if self.d4_codes is not None:
            apply_d4(valid_mask, self.d4_codes[rows])
        if self.clipped_slices:
            self.zero_clipped_pixels(rows, valid_mask)

    def read_valid_mask(self) -> Array:
        """Return a boolean (row, y, x) array that is True where any channel has data on any date. No value is read."""
        valid_mask = allocate_pooled_array((self.row_count, self.field.step_count, *self.size), np.bool_)
        for _ in self.iter_tile_addresses(slice(0, self.row_count), valid_mask, with_values=False):
            pass
        if self.field.dates:
            return np.asarray(valid_mask.any(axis=1))
        return valid_mask[:, 0]

    def read_channel_validity(self) -> Array:
        """Return a boolean (frame window, channel, y, x) array that is True for data. It ignores d4 codes and clips."""
        field = self.field
        validity = np.empty((self.row_count * field.step_count, field.channel_count, *self.size), np.bool_)
        all_rows = slice(0, self.row_count)
        for group_index, frame_slice, addresses in self.iter_tile_addresses(all_rows, with_values=False):
            channel_indices = field.channel_groups[group_index].channel_indices
            for index, frame_validity in enumerate(validity[frame_slice]):
                frame_validity[channel_indices] = compute_band_valid_masks(addresses, index, self.size)
        return validity

    def get_frame_slice(self, rows: slice) -> slice:
        """Return the frame windows of `rows`."""
        return slice(rows.start * self.field.step_count, rows.stop * self.field.step_count)

    def get_frame_warps(self, rows: slice, frame_slice: slice) -> tuple[IntArray, IntArray]:
        """Return the mappings and the visible boxes of the frame windows of an item of `iter_tile_addresses`."""
        assert self.warps
        frame_rows = np.arange(rows.start, rows.stop).repeat(self.field.step_count)[frame_slice]
        return self.warps.mappings[frame_rows], self.warps.visible_boxes[frame_rows]

    def get_clipped_slices(self, rows: slice) -> ClippedSlices:
        """Return the items of `clipped_slices` that belong to `rows`."""
        start = bisect_left(self.clipped_slices, rows.start, key=_get_row)
        stop = bisect_left(self.clipped_slices, rows.stop, key=_get_row)
        return self.clipped_slices[start:stop]

    def zero_clipped_pixels(self, rows: slice, pixels: Array) -> None:
        """Set to 0 the augmented `pixels` (row, ..., y, x) that lie outside the region of their window."""
        for row, slices in self.get_clipped_slices(rows):
            d4_code = 0 if self.d4_codes is None else self.d4_codes[row]
            invert_d4(pixels[row - rows.start], d4_code)[..., *slices] = 0

    def locate_tiles(self, group_index: int, frames: slice, with_values: bool) -> Iterable[tuple[slice, TileAddresses]]:
        """Return the prefetched addresses of `frames` if they are still valid, and otherwise locate the tiles."""
        prefetched = self.prefetched_by_group[group_index] if self.prefetched_by_group else None
        if prefetched is not None:
            addresses = prefetched.get_addresses(frames)
            if addresses is not None:
                return [(slice(0, frames.stop - frames.start), addresses)]
        group = self.field.channel_groups[group_index]
        frame_windows = self.windows_by_group[group_index][frames]
        return group.backend.source.locate_tiles(frame_windows, group.band_indices, with_values)


class NormalizedPixelPlan(PixelPlan):
    """A `PixelPlan` with the parameters of `(x - center) * multiplier` for each frame window and channel."""

    def __init__(self, field: PixelField, request: BatchRequest) -> None:
        super().__init__(field, request)
        self.parameters_by_group = [
            scaling.get_center_and_multiplier(frame_windows.scene_indices)
            for scaling, frame_windows in zip(field.scalings, self.windows_by_group, strict=True)
        ]

    def get_parameters(self, group_index: int, rows: slice, frame_slice: slice) -> tuple[Array, Array]:
        """Return the float32 center and multiplier (frame window, channel) for an item of `iter_tile_addresses`."""
        center, multiplier = self.parameters_by_group[group_index]
        frames = self.get_frame_slice(rows)
        return center[frames][frame_slice], multiplier[frames][frame_slice]


def _get_frame_windows(field: PixelField, windows: Windows) -> list[Windows]:
    """Return the frame windows of each channel group. A layer without dates repeats for each date of the others."""
    if not field.dates:
        return [windows] * len(field.channel_groups)
    dated_windows = field.dates.get_frame_windows(windows)
    windows_by_group = []
    for group in field.channel_groups:
        if group.backend.layer.series:
            windows_by_group.append(dated_windows)
        else:
            undated_windows = windows.repeat_each(field.step_count)
            undated_windows.origins[:] = dated_windows.origins
            windows_by_group.append(undated_windows)
    return windows_by_group
