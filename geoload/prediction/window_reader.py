"""Reading the model's input for a batch of windows, without those that have no data."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
import torch

from geoload.batching.sample_reader import SampleReader
from geoload.model.windows import Windows
from geoload.utils.types import Array

type UsedSlices = Sequence[tuple[slice, slice]]  # Each item is the (y, x) part of a window that the map depends on.


class WindowImages(NamedTuple):
    """The validity of some windows, and the images of those that have data."""

    valid_masks: list[Array]  # For the used part of each window, as (y, x). They are True where the imagery has data.
    # The model's thread calls this for the images of the windows whose mask has a True. It is None if no mask does.
    take_images: Callable[[], torch.Tensor] | None


class WindowReader(Protocol):
    """Reads normalized images, on another thread than the model's."""

    def read_windows(self, windows: Windows, used_slices: UsedSlices) -> WindowImages:
        """Return the images of the windows that have data in their used part."""


class HostWindowReader:
    """The `WindowReader` whose images are in host memory."""

    def __init__(self, reader: SampleReader) -> None:
        self._reader = reader

    def read_windows(self, windows: Windows, used_slices: UsedSlices) -> WindowImages:
        samples = self._reader.read_batch(windows)
        # A pixel of a time series is valid if it is valid on any date.
        window_masks = np.asarray(samples["valid"].reshape(len(windows), -1, *windows.size).any(axis=1))
        valid_masks, has_data = crop_valid_masks(window_masks, used_slices)
        if not has_data.any():
            return WindowImages(valid_masks, None)
        images = samples["image"] if has_data.all() else samples["image"][has_data]
        return WindowImages(valid_masks, partial(torch.from_numpy, images))


def crop_valid_masks(window_masks: Array, used_slices: UsedSlices) -> tuple[list[Array], Array]:
    """Return the used part of each of `window_masks` (window, y, x), and for each whether that part has a True."""
    valid_masks = [mask[slices] for mask, slices in zip(window_masks, used_slices, strict=True)]
    return valid_masks, np.array([mask.any() for mask in valid_masks])
