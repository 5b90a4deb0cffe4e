"""The `FieldReader` that writes an image or a mask on the device, in place of the host's reader of that key."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from geoload.batching.field_reader import BatchRequest
from geoload.batching.fields import FieldSpecs
from geoload.batching.pixel_plan import NormalizedPixelPlan
from geoload.batching.readers.images import ImageReader
from geoload.batching.readers.masks import ClassMaskReader, RegressionTargetReader
from geoload.batching.warps import Warps
from geoload.training.cuda.launch import KernelCall, launch_kernel
from geoload.training.cuda.staging import upload_windows
from geoload.training.cuda.tile_cache import DeviceTileCache
from geoload.training.cuda.window_table import DeviceTiles, count_table_columns, write_window_table
from geoload.training.cuda.work_queue import WorkQueue
from geoload.utils.types import Shape

type PixelReader = ImageReader | ClassMaskReader | RegressionTargetReader

MAX_UPLOAD_BYTES = 64 << 20  # One launch uploads at most this many bytes, plus those of one sample.


class DevicePixelReader:
    """Enqueues the kernel for each channel group of a key. `read_into` must run inside `WorkQueue.use_stream`."""

    def __init__(self, host_reader: PixelReader, queue: WorkQueue, cache: DeviceTileCache | None) -> None:
        self._host_reader = host_reader
        self._field = host_reader.field
        self._kind = self._field.backend.layer.kind
        self._validity_key = host_reader.validity_key if isinstance(host_reader, ImageReader) else "valid"
        self._queue = queue
        self._cache = cache
        self._source_pixel_bytes = self._field.step_count * sum(
            len(group.band_indices) * group.backend.dtype.itemsize for group in self._field.channel_groups
        )
        self._output_channels = []
        for group in self._field.channel_groups:
            channel_indices = queue.allocate_host_tensor(group.channel_indices.shape, np.int64)
            channel_indices.numpy()[:] = group.channel_indices
            with queue.use_stream():
                self._output_channels.append(channel_indices.to(queue.device, non_blocking=True))

    def get_specs(self, size: Shape) -> FieldSpecs:
        specs = self._host_reader.get_specs(size)
        return {key: spec._replace(is_written_on_device=True) for key, spec in specs.items()}

    def plan_read(self, request: BatchRequest) -> NormalizedPixelPlan:
        """Return a plan in which flips and clip boxes are warps too, since the kernel knows no other geometry."""
        warps = request.warps or Warps.from_d4_codes(request.windows, request.d4_codes)
        prefetch_tiles = request.prefetch_tiles and self._cache is None
        return NormalizedPixelPlan(self._field, request._replace(warps=warps, prefetch_tiles=prefetch_tiles))

    def read_into(self, plan: NormalizedPixelPlan, rows: slice, batch: Mapping[str, Any]) -> None:
        """Enqueue `rows` in parts, since the source of zoomed-out samples has up to 128 times their pixel count."""
        output = batch[self._host_reader.key]
        valid = batch[self._validity_key] if self._validity_key else None
        part_starts = self._find_part_starts(plan, rows)
        for start, stop in pairwise([0, *part_starts, len(output)]):
            if start:
                self._queue.record_event(MAX_UPLOAD_BYTES)  # This limits the uploads that are pending.
            part_rows = slice(rows.start + start, rows.start + stop)
            self._launch_groups(plan, part_rows, output[start:stop], None if valid is None else valid[start:stop])

    def _find_part_starts(self, plan: NormalizedPixelPlan, rows: slice) -> list[int]:
        """Return the offset in `rows` at which each part after the first starts."""
        if self._cache is not None and self._cache.holds_all_tiles:
            return []
        assert plan.warps
        row_bytes = plan.warps.source_windows[rows].get_extents().prod(axis=1) * self._source_pixel_bytes
        part_indices = (row_bytes.cumsum() - row_bytes) // MAX_UPLOAD_BYTES
        part_starts: list[int] = (np.flatnonzero(np.diff(part_indices)) + 1).tolist()
        return part_starts

    def _launch_groups(
        self, plan: NormalizedPixelPlan, rows: slice, output: torch.Tensor, valid: torch.Tensor | None
    ) -> None:
        field = self._field
        assert plan.warps
        mappings, visible_boxes = plan.get_frame_warps(rows, slice(None))
        for group_index, group in enumerate(field.channel_groups):
            tiles = self._locate_tiles(plan, group_index, plan.get_frame_slice(rows))
            table_shape = (len(mappings), count_table_columns(tiles, visible_boxes, len(group.band_indices)))
            table = self._queue.allocate_host_tensor(table_shape, np.int64)
            parameters = plan.get_parameters(group_index, rows, slice(None))
            write_window_table(table.numpy(), tiles, mappings, visible_boxes, *parameters)
            call = KernelCall(
                table=table.to(self._queue.device, non_blocking=True),
                box_count=visible_boxes.shape[1],
                tile_column_count=tiles.addresses.shape[2],
                output=output.view(-1, field.channel_count, *plan.size),
                output_channels=self._output_channels[group_index],
                valid=valid,
                step_count=field.step_count,
                raw_dtype=group.backend.dtype,
                kind=self._kind,
                is_filtered=self._kind == "image" and plan.warps.is_filtered,
                merges_valid=group_index > 0,
            )
            launch_kernel(call)

    def _locate_tiles(self, plan: NormalizedPixelPlan, group_index: int, frames: slice) -> DeviceTiles:
        """Return the tiles of `frames` from the cache. A window that the cache cannot hold is uploaded instead."""
        windows = plan.windows_by_group[group_index][frames]
        if self._cache is None:
            runs = plan.locate_tiles(group_index, frames, with_values=True)
            return upload_windows(self._queue, runs, windows.get_extents(), self._allocate_bytes)
        group = self._field.channel_groups[group_index]
        tiles, is_missing = self._cache.locate_tiles(group, windows)
        if is_missing.any():
            missing_windows = windows[is_missing]
            runs = group.backend.source.locate_tiles(missing_windows, group.band_indices)
            uploaded = upload_windows(self._queue, runs, missing_windows.get_extents(), self._allocate_bytes)
            tiles.addresses[is_missing] = uploaded.addresses
            tiles.tile_shapes[is_missing] = uploaded.tile_shapes
            tiles.offsets[is_missing] = uploaded.offsets
            tiles.owners.extend(uploaded.owners)
        return tiles

    def _allocate_bytes(self, byte_count: int) -> torch.Tensor:
        return torch.empty(byte_count, dtype=torch.uint8, device=self._queue.device)
