"""The pipeline of a prediction.

One thread reads windows, the caller's thread runs the model, one thread blends, encodes and writes the scores, and one
compresses the finished maps. On CUDA, the caller's thread also enqueues the blending, the encoding and the download
behind the model's work, and the writing thread waits for the pixels.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass
from itertools import batched, chain, groupby
from typing import NamedTuple

import numpy as np
import torch

from geoload.batching.sample_reader import SampleReader
from geoload.executors.threads import map_in_threads
from geoload.model.boxes import Box
from geoload.model.scenes import Scenes
from geoload.model.windows import Windows
from geoload.prediction.download import PixelDownload
from geoload.prediction.existing_maps import ExistingMapPolicy
from geoload.prediction.map_file import MapFile
from geoload.prediction.model import ModelAdapter
from geoload.prediction.output_encoder import OutputEncoder
from geoload.prediction.stitching import OverlapOptions, Stitcher, WindowGrid
from geoload.prediction.window_reader import HostWindowReader, WindowImages, WindowReader
from geoload.utils.progress import ProgressCallback
from geoload.utils.types import Array

_MAX_PENDING_BATCHES = 2
_MAX_PENDING_MAPS = 16


@dataclass(eq=False)
class _SceneState:
    index: int
    window_grid: WindowGrid
    map_file: MapFile


class _Window(NamedTuple):
    scene: _SceneState
    row: int
    column: int

    def get_used_slices(self) -> tuple[slice, slice]:
        return self.scene.window_grid.get_used_slices(self.row, self.column)


class _ScoreBatch(NamedTuple):
    windows: tuple[_Window, ...]
    valid_masks: list[Array]  # These are those of `WindowImages`.
    scores: torch.Tensor | None  # This has a row for each window whose mask has a True, and is None if none does.


class _Segment(NamedTuple):
    """The windows of a batch that are in one row of one scene."""

    scene: _SceneState
    row: int
    columns: range
    valid_masks: list[Array]
    pixels: PixelDownload | None  # This is None if an earlier run wrote the row.


@dataclass(kw_only=True)
class PredictionRunner:
    """Computes the maps of scenes. An instance runs once."""

    scenes: Scenes
    reader: SampleReader
    model: ModelAdapter
    encoder: OutputEncoder
    overlap_options: OverlapOptions
    policy: ExistingMapPolicy
    batch_size: int
    progress: ProgressCallback
    checkpoint_interval_seconds: float = 5
    assembling_device_types: tuple[str, ...] = ("cuda",)  # These devices normalize, blend and encode.

    def __post_init__(self) -> None:
        self._assembles_on_device = self.model.device.type in self.assembling_device_types
        self._score_device = self.model.device if self._assembles_on_device else torch.device("cpu")
        self._window_reader = self._create_window_reader()
        self._stitcher = Stitcher(self.overlap_options.blend, self._score_device)
        self._zero_score = torch.zeros((), dtype=torch.float32, device=self._score_device)
        self._finished_window_count = 0
        self._open_files: set[MapFile] = set()
        self._has_unfinished_write = False

    def run_jobs(self, job_hash_by_scene: dict[int, str]) -> None:
        """Write the map of each scene index. On an error, completed rows of windows are saved for the next run."""
        window_grids = map(self._create_window_grid, job_hash_by_scene)
        window_count = sum(window_grid.row_count * window_grid.column_count for window_grid in window_grids)
        window_batches = batched(self._iter_windows(job_hash_by_scene), self.batch_size)
        try:
            with ExitStack() as stack:
                image_batches = stack.enter_context(_run_stage(self._read_batch, window_batches, _MAX_PENDING_BATCHES))
                score_batches = self._iter_score_batches(image_batches, window_count)
                segment_batches: Iterator[Iterable[_Segment]] = map(self._iter_segments, score_batches)
                if self._assembles_on_device:
                    segment_batches = map(list, segment_batches)  # Otherwise the writing thread runs the generators.
                file_lists = stack.enter_context(_run_stage(self._write_batch, segment_batches, _MAX_PENDING_BATCHES))
                complete_files = chain.from_iterable(file_lists)
                for _ in stack.enter_context(_run_stage(MapFile.publish_map, complete_files, _MAX_PENDING_MAPS)):
                    pass
        finally:
            for map_file in self._open_files:
                map_file.close()

    def _create_window_reader(self) -> WindowReader:
        if not self._assembles_on_device:
            return HostWindowReader(self.reader)
        from geoload.prediction.device_window_reader import DeviceWindowReader  # The host does not need its imports.

        return DeviceWindowReader(self.reader, self.overlap_options.size, self.model.device)

    def _create_window_grid(self, scene_index: int) -> WindowGrid:
        height, width = self.scenes.shapes[scene_index].tolist()
        return WindowGrid(self.overlap_options, (height, width))

    def _iter_windows(self, job_hash_by_scene: dict[int, str]) -> Iterator[_Window]:
        """Yield the remaining windows of each scene in row-major order."""
        for scene_index, job_hash in job_hash_by_scene.items():
            window_grid = self._create_window_grid(scene_index)
            scene = self.scenes[scene_index]
            map_file = MapFile(
                self.policy, scene.id, scene.grid, self.encoder.bands, job_hash, self.checkpoint_interval_seconds
            )
            state = _SceneState(scene_index, window_grid, map_file)
            # The last row of an earlier run is computed again, since it blends into the next.
            first_row = max(map_file.resumed_row_count - 1, 0)
            self._finished_window_count += first_row * window_grid.column_count
            for row in range(first_row, window_grid.row_count):
                for column in range(window_grid.column_count):
                    yield _Window(state, row, column)

    def _read_batch(self, windows: tuple[_Window, ...]) -> tuple[tuple[_Window, ...], WindowImages]:
        locations = [(scene.index, *scene.window_grid.get_origin(row, column)) for scene, row, column in windows]
        used_slices = [window.get_used_slices() for window in windows]
        source_windows = Windows(np.array(locations), self.overlap_options.size)
        return windows, self._window_reader.read_windows(source_windows, used_slices)

    def _iter_score_batches(
        self, image_batches: Iterator[tuple[tuple[_Window, ...], WindowImages]], window_count: int
    ) -> Iterator[_ScoreBatch]:
        for windows, (valid_masks, take_images) in image_batches:
            scores = self.model.compute_scores(take_images(), self._score_device) if take_images else None
            yield _ScoreBatch(windows, valid_masks, scores)
            self._finished_window_count += len(windows)
            self.progress("windows", self._finished_window_count, window_count)

    def _iter_segments(self, batch: _ScoreBatch) -> Iterator[_Segment]:
        """Blend and encode the scores of a batch on their device. The iterating thread must be in inference mode."""
        window_scores = self._get_used_scores(batch)
        start = 0
        for (scene, row), windows in groupby(batch.windows, key=lambda window: (window.scene, window.row)):
            first_column = batch.windows[start].column
            columns = range(first_column, first_column + len(list(windows)))
            indices = slice(start, start + len(columns))
            scores = self._stitcher.add_segment(scene.window_grid, row, columns, window_scores[indices])
            is_written = row < scene.map_file.resumed_row_count
            pixels = None if is_written else PixelDownload(self.encoder.encode_scores(scores))
            yield _Segment(scene, row, columns, batch.valid_masks[indices], pixels)
            start = indices.stop

    def _get_used_scores(self, batch: _ScoreBatch) -> list[torch.Tensor]:
        """Return the clipped (channel, y, x) scores of the used part of each window. They are 0 if it has no data."""
        remaining_scores: Iterator[torch.Tensor] = iter(())
        if batch.scores is not None:
            self.encoder.clip_scores(batch.scores)
            remaining_scores = iter(batch.scores)
        used_scores = []
        for window, valid_mask in zip(batch.windows, batch.valid_masks, strict=True):
            if valid_mask.any():
                used_scores.append(next(remaining_scores)[:, *window.get_used_slices()])
            else:
                used_scores.append(self._zero_score.expand(self.model.channel_count, *valid_mask.shape))
        return used_scores

    @torch.inference_mode()
    def _write_batch(self, segments: Iterable[_Segment]) -> list[MapFile]:
        """Write the segments of a batch, and return the maps that now have all their pixels."""
        if self._has_unfinished_write:  # The previous batch failed, so no later window may be recorded as finished.
            return []
        self._has_unfinished_write = True
        complete_files = []
        for segment in segments:
            map_file = segment.scene.map_file
            self._open_files.add(map_file)
            if segment.pixels is not None:
                self._write_pixels(segment, segment.pixels.wait_for_array())
            window_grid = segment.scene.window_grid
            if segment.columns.stop == window_grid.column_count:
                map_file.finish_row(segment.row)
                if segment.row + 1 == window_grid.row_count:
                    map_file.close()
                    self._open_files.remove(map_file)
                    complete_files.append(map_file)
        self._has_unfinished_write = False
        return complete_files

    def _write_pixels(self, segment: _Segment, pixels: Array) -> None:
        """Write the (band, y, x) pixels of a segment's output boxes, with nodata where the imagery has no data."""
        scene = segment.scene
        boxes = [scene.window_grid.get_output_box(segment.row, column) for column in segment.columns]
        segment_box = Box(boxes[0].top, boxes[0].left, boxes[-1].bottom, boxes[-1].right)
        for box, valid_mask in zip(boxes, segment.valid_masks, strict=True):
            height, width = box.shape
            offset = box.left - segment_box.left
            context = f"Scene {self.scenes.ids[scene.index]!r} near row {box.top}, column {box.left}"
            self.encoder.mask_pixels(pixels[:, :, offset : offset + width], valid_mask[:height, :width], context)
        scene.map_file.write_box(segment_box, pixels)


def _run_stage[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], max_pending: int
) -> AbstractContextManager[Iterator[Result]]:
    """Map `function` over `items` in order, on one thread that stops when the context exits."""
    return closing(map_in_threads(function, items, thread_count=1, max_pending=max_pending))
