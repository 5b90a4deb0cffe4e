"""The thresholds `min_valid` and `min_labelled` of a sampler."""

import math
from functools import partial

import numpy as np

from geoload.batching.field_reader import BatchRequest
from geoload.batching.pixel_plan import PixelPlan
from geoload.errors import ArgumentError
from geoload.executors.threads import map_in_threads
from geoload.model.windows import Windows
from geoload.sampling.bound_samplers import BoundSampler, SubsetWindows
from geoload.sampling.domain import SamplingDomain
from geoload.utils.types import Array, IntArray
from geoload.utils.validation import validate_int

MAX_PIXELS_PER_READ = 1 << 23  # This bounds the masks and labels that a sampler holds at once.
_MIN_UNFILTERED_WINDOWS_PER_READ = 2048  # Without thresholds, a sampler reads one pixel of each window.
_FLOAT_TOLERANCE = 1e-6


class WindowFilter:
    """Accepts the windows that have enough valid pixels and enough labeled pixels."""

    def __init__(self, domain: SamplingDomain, min_valid: float, min_labeled: int) -> None:
        if isinstance(min_valid, bool) or not isinstance(min_valid, int | float) or not 0 <= min_valid <= 1:
            raise ArgumentError(f"min_valid is {min_valid!r}. Pass a fraction from 0 to 1.")
        self.domain = domain
        self._min_valid = min_valid
        self._min_labeled = validate_int("min_labelled", min_labeled, 0)
        self._mask_field = next(iter(domain.reader.mask_fields.values()), None)
        if self._min_labeled and not self._mask_field:
            raise ArgumentError(
                f"min_labelled={min_labeled} counts the pixels of a mask, and no layer in use is a mask. Omit it."
            )
        self.max_windows_per_read = max(1, MAX_PIXELS_PER_READ // math.prod(domain.size))
        if not self.has_thresholds:
            self.max_windows_per_read = max(self.max_windows_per_read, _MIN_UNFILTERED_WINDOWS_PER_READ)

    @property
    def has_thresholds(self) -> bool:
        """Whether any window can be rejected."""
        return bool(self._min_valid or self._min_labeled)

    def check_thresholds(self, windows: Windows) -> Array:
        """Return a boolean array that is True for each window that satisfies `min_valid` and `min_labelled`."""
        is_accepted = np.ones(len(windows), np.bool_)
        if not self.has_thresholds:
            return is_accepted
        valid_mask = self.domain.read_valid_mask(windows)
        if self._min_valid:
            min_valid_count = self._min_valid * valid_mask[0].size - _FLOAT_TOLERANCE
            is_accepted &= _count_true_per_window(valid_mask) >= min_valid_count
        if self._mask_field and self._min_labeled:
            labeled_mask = PixelPlan(self._mask_field, BatchRequest(windows)).read_valid_mask() & valid_mask
            is_accepted &= _count_true_per_window(labeled_mask) >= self._min_labeled
        return is_accepted

    def filter_sampler(self, bound_sampler: BoundSampler) -> BoundSampler:
        """Return the accepted samples of a sampler that is not random. With thresholds, this reads every window."""
        if not self.has_thresholds:
            return bound_sampler
        return SubsetWindows(bound_sampler, self.find_accepted_indices(bound_sampler, np.arange(len(bound_sampler))))

    def find_accepted_indices(self, bound_sampler: BoundSampler, sample_indices: IntArray) -> IntArray:
        """Return the `sample_indices` whose windows are accepted, reading them in that order. Raise if none is."""
        step = self.max_windows_per_read
        index_slices = (sample_indices[start : start + step] for start in range(0, len(sample_indices), step))
        accepted_indices = np.concatenate(
            list(map_in_threads(partial(self._select_accepted, bound_sampler), index_slices))
        )
        if not len(accepted_indices):
            raise self.create_rejection_error(f"the {len(bound_sampler):,} windows")
        return accepted_indices

    def create_rejection_error(self, windows_description: str) -> ArgumentError:
        """Return the error for a sampler that finds no window to accept among those described."""
        return ArgumentError(
            f"None of {windows_description} of {self.domain.description} has data and meets "
            f"min_valid={self._min_valid} and min_labelled={self._min_labeled}. Reduce these thresholds, or `size`."
        )

    def _select_accepted(self, bound_sampler: BoundSampler, sample_indices: IntArray) -> IntArray:
        windows = bound_sampler.get_windows(np.zeros_like(sample_indices), sample_indices)
        return sample_indices[self.check_thresholds(windows)]


def _count_true_per_window(mask: Array) -> IntArray:
    # `np.count_nonzero` has its fast path only without `axis`.
    return np.array(list(map(np.count_nonzero, mask)))
