"""Blending the scores of a segment of windows."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from geoload.prediction.stitching import OverlapOptions, Stitcher, WindowGrid

OPTIONS = OverlapOptions(size=(16, 16), overlap=2, blend=4)
WINDOW_GRID = WindowGrid(OPTIONS, (36, 96))  # Its 3 x 9 windows start every 10 px.


class OperationCounter(TorchDispatchMode):
    """Counts the tensor operations that are not views, each of which is a launch on a GPU."""

    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.count += not function.is_view
        return function(*args, **(kwargs or {}))


def stitch_scene(scores, segment_length):
    """Return the (channel, y, x) map of `scores` (row, column, channel, y, x), and each segment's operation count."""
    stitcher = Stitcher(OPTIONS.blend, scores.device)
    rows = []
    operation_counts = []
    for row in range(WINDOW_GRID.row_count):
        segments = []
        for start in range(0, WINDOW_GRID.column_count, segment_length):
            columns = range(start, min(start + segment_length, WINDOW_GRID.column_count))
            used_scores = [scores[row, column, :, *WINDOW_GRID.get_used_slices(row, column)] for column in columns]
            with OperationCounter() as counter:
                segments.append(stitcher.add_segment(WINDOW_GRID, row, columns, used_scores))
            operation_counts.append(counter.count)
        rows.append(torch.cat(segments, dim=2))
    return torch.cat(rows, dim=1), operation_counts


def compute_axis_weights(window_index, window_count):
    weights = np.ones(16)
    fade_in = [0, 1 / 8, 3 / 8, 5 / 8, 7 / 8]
    if window_index > 0:
        weights[:5] = fade_in
    if window_index + 1 < window_count:
        weights[-5:] = fade_in[::-1]
    return weights


@pytest.mark.parametrize("segment_length", [1, 4, 9])
def test_map_is_the_weighted_sum_of_the_windows(segment_length):
    scores = np.random.default_rng(0).normal(size=(3, 9, 2, 16, 16)).astype(np.float32)
    expected = np.zeros((2, 36, 96))
    for row, column in np.ndindex(3, 9):
        weights = np.outer(compute_axis_weights(row, 3), compute_axis_weights(column, 9))
        expected[:, 10 * row : 10 * row + 16, 10 * column : 10 * column + 16] += scores[row, column] * weights
    actual, _ = stitch_scene(torch.from_numpy(scores), segment_length)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_operation_count_does_not_grow_with_the_segment():
    scores = torch.empty(3, 9, 2, 16, 16, device="meta")  # Reading a value, which would wait for a GPU, raises here.
    _, short_segment_counts = stitch_scene(scores, 2)
    _, long_segment_counts = stitch_scene(scores, 9)
    assert max(long_segment_counts) == max(short_segment_counts) <= 10
