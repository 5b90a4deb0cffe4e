"""Rejection sampling of random crops."""

from typing import override

import numpy as np

from geoload.errors import ArgumentError
from geoload.executors.threads import raise_if_cancelled
from geoload.kernels.random_bits import generate_random_bits
from geoload.model.windows import Windows
from geoload.sampling.bound_samplers import BoundSampler
from geoload.sampling.candidates import CandidateGenerator
from geoload.sampling.window_filter import MAX_PIXELS_PER_READ, WindowFilter
from geoload.utils.arithmetic import ceil_div
from geoload.utils.types import Array, IntArray

_MAX_INITIAL_ATTEMPTS = 1 << 14
_MAX_ATTEMPTS = 1 << 19  # A class that was accepted within the initial attempts almost never exceeds this.


class RandomWindows(BoundSampler):
    """The windows of `RandomCrops` and `BalancedCrops`.

    Each sample has a class and a deterministic, unbounded sequence of candidates, and takes the first that is
    accepted. Its window therefore does not depend on the batch that it is in. The constructor raises `ArgumentError`
    if no candidate of some class is accepted.
    """

    def __init__(self, sample_count: int, generator: CandidateGenerator, window_filter: WindowFilter) -> None:
        self._sample_count = sample_count
        self._generator = generator
        self._window_filter = window_filter
        self._class_count = len(generator.class_names)
        self._max_candidates_per_read = min(
            window_filter.max_windows_per_read, ceil_div(MAX_PIXELS_PER_READ, max(generator.label_pixel_count, 1))
        )
        class_indices = np.arange(self._class_count)
        self._find_accepted_windows(class_indices, class_indices, _MAX_INITIAL_ATTEMPTS)

    @override
    def __len__(self) -> int:
        return self._sample_count

    @override
    def get_windows(self, random_keys: IntArray, sample_indices: IntArray) -> Windows:
        sample_keys = generate_random_bits(random_keys, sample_indices)
        return self._find_accepted_windows(sample_keys % self._class_count, sample_keys, _MAX_ATTEMPTS)

    @override
    def sort_by_location(self, random_key: int) -> IntArray | None:
        """Return the sample indices sorted by their first candidates, or None if those require reading labels."""
        if self._generator.label_pixel_count:
            return None
        sample_keys = generate_random_bits(np.full(self._sample_count, random_key), np.arange(self._sample_count))
        candidate_keys = generate_random_bits(sample_keys, np.zeros_like(sample_keys))
        windows, _ = self._generator.generate_candidates(sample_keys % self._class_count, candidate_keys)
        return np.lexsort((windows.columns, windows.rows, windows.scene_indices))

    def _find_accepted_windows(self, class_indices: IntArray, sample_keys: IntArray, max_attempts: int) -> Windows:
        """Return the first accepted candidate of each sample."""
        domain = self._window_filter.domain
        sample_count = len(sample_keys)
        clip_boxes = np.empty((sample_count, 4), np.int64) if domain.split else None
        result = Windows(np.empty((sample_count, 3), np.int64), domain.size, clip_boxes)
        for start in range(0, sample_count, self._max_candidates_per_read):
            pending_rows = np.arange(start, min(start + self._max_candidates_per_read, sample_count))
            attempt_count = 0
            while len(pending_rows):
                raise_if_cancelled()
                if attempt_count >= max_attempts:
                    raise self._create_rejection_error(class_indices[pending_rows[0]], attempt_count)
                # The number of attempts doubles in each round, so that low acceptance rates take few rounds.
                new_attempt_count = max(1, min(attempt_count, self._max_candidates_per_read // len(pending_rows)))
                attempts = np.arange(attempt_count, attempt_count + new_attempt_count)
                has_window, windows = self._try_candidates(
                    class_indices[pending_rows], sample_keys[pending_rows], attempts
                )
                finished_rows = pending_rows[has_window]
                result.locations[finished_rows] = windows.locations
                if clip_boxes is not None and windows.clip_boxes is not None:
                    clip_boxes[finished_rows] = windows.clip_boxes
                pending_rows = pending_rows[~has_window]
                attempt_count += new_attempt_count
        return result

    def _try_candidates(
        self, class_indices: IntArray, sample_keys: IntArray, attempts: IntArray
    ) -> tuple[Array, Windows]:
        """Return whether each sample has an accepted candidate among `attempts`, and the first of each that has."""
        sample_count = len(sample_keys)
        attempt_count = len(attempts)
        candidate_keys = generate_random_bits(sample_keys.repeat(attempt_count), np.tile(attempts, sample_count))
        windows, pixels = self._generator.generate_candidates(class_indices.repeat(attempt_count), candidate_keys)
        is_valid = self._window_filter.domain.read_pixel_validity(windows, pixels)
        is_accepted = (is_valid & self._window_filter.check_thresholds(windows)).reshape(sample_count, attempt_count)
        has_window = is_accepted.any(axis=1)
        first_accepted = np.arange(sample_count) * attempt_count + is_accepted.argmax(axis=1)
        return has_window, windows[first_accepted[has_window]]

    def _create_rejection_error(self, class_index: int, attempt_count: int) -> ArgumentError:
        description = f"{attempt_count:,} random windows"
        class_name = self._generator.class_names[class_index]
        if class_name is not None:
            description += f" around the class {class_name!r}"
        return self._window_filter.create_rejection_error(description)
