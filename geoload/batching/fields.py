"""Descriptions of the keys of a sample. A field is the array under one key."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from geoload.backends.layer_backend import LayerBackend
from geoload.batching.channels import ChannelGroup
from geoload.batching.dates import DateSelection
from geoload.batching.normalization.scaling import Scaling
from geoload.model.normalization import Normalization
from geoload.utils.types import Shape


class FieldSpec(NamedTuple):
    """The layout of one key of a sample. A batch adds a leading axis.

    A filler sample repeats a window so that all ranks take equally many steps, and must add nothing to a summed
    metric. `filler_value` overwrites the key in such a sample. If it is None, the key keeps the window's values.
    """

    shape: tuple[int, ...]
    dtype: DTypeLike
    axes: tuple[str, ...]  # There is one name for each axis of `shape`.
    filler_value: float | None = None
    is_written_on_device: bool = False  # The reader then receives a tensor on the device, and not an array.

    def with_views(self, view_count: int) -> "FieldSpec":
        """Return this spec with a leading axis of views."""
        return self._replace(shape=(view_count, *self.shape), axes=("view", *self.axes))


type FieldSpecs = dict[str, FieldSpec]


def count_spec_bytes(specs: Mapping[str, FieldSpec]) -> int:
    """Return the size of the arrays of one sample."""
    return sum(math.prod(spec.shape) * np.dtype(spec.dtype).itemsize for spec in specs.values())


class PixelField:
    """The channels, dates and normalization of a sample key that holds the pixels of one or more layers."""

    def __init__(
        self, channel_groups: Sequence[ChannelGroup], normalization: Normalization, dates: DateSelection | None
    ) -> None:
        self.channel_groups = list(channel_groups)
        self.scalings = [Scaling(group, normalization) for group in channel_groups]
        self.dates = dates
        self.channel_count = sum(len(group.band_indices) for group in channel_groups)
        self.step_count = dates.step_count if dates else 1

    @property
    def backend(self) -> LayerBackend:
        """The backend of the first channel. A label field has no other."""
        return self.channel_groups[0].backend

    def create_spec(
        self, size: Shape, dtype: DTypeLike, *, has_band_axis: bool, filler_value: float | None = None
    ) -> FieldSpec:
        """Return a spec with the axes (time, band, y, x). Only a time series has the time axis."""
        shape: tuple[int, ...] = size
        axes: tuple[str, ...] = ("y", "x")
        if has_band_axis:
            shape = (self.channel_count, *shape)
            axes = ("band", *axes)
        if self.dates:
            shape = (self.step_count, *shape)
            axes = ("time", *axes)
        return FieldSpec(shape, dtype, axes, filler_value)
