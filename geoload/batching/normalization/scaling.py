"""The center and multiplier with which the kernel normalizes each channel."""

import numpy as np

from geoload.batching.channels import ChannelGroup
from geoload.kernels.arithmetic import FLOAT32_MAX
from geoload.model.normalization import Normalization
from geoload.utils.types import Array, FloatArray, IntArray


class Scaling:
    """A layer's scale and offset, folded with a normalization's mean and std.

    Every path computes `(raw - center) * multiplier` in float32 with these parameters, so all give the same bits.
    """

    def __init__(self, channels: ChannelGroup, normalization: Normalization) -> None:
        self._layer = channels.backend.layer
        self._band_indices = channels.band_indices
        channel_count = len(self._band_indices)
        self._mean = np.zeros(channel_count)
        self._std = np.ones(channel_count)
        is_normalized = channels.backend.normalization is not None  # A float32 or float16 store holds the result.
        if not is_normalized:
            for index, name in enumerate(channels.channel_names):
                if name is not None:
                    self._mean[index] = normalization["mean"][name]
                    self._std[index] = normalization["std"][name]
        self._uniform_parameters = None  # set if they are equal for all frames
        if is_normalized or normalization["units"] == "raw" or not self._layer.is_scaled.any():
            shape = (1, channel_count)
            self._uniform_parameters = self._fold_parameters(scale=np.ones(shape), offset=np.zeros(shape))

    def get_center_and_multiplier(self, frame_indices: IntArray) -> tuple[Array, Array]:
        """Return the center and the multiplier of windows in `frame_indices`, each as float32 (window, channel)."""
        if self._uniform_parameters is not None:
            center, multiplier = self._uniform_parameters
            window_count = len(frame_indices)
            return center.repeat(window_count, axis=0), multiplier.repeat(window_count, axis=0)
        selection = (frame_indices[:, None], self._band_indices)
        return self._fold_parameters(self._layer.scale[selection], self._layer.offset[selection])

    def _fold_parameters(self, scale: FloatArray, offset: FloatArray) -> tuple[Array, Array]:
        center = (self._mean - offset) / scale
        multiplier = scale / self._std
        return _clip_to_float32(center), _clip_to_float32(multiplier)


def _clip_to_float32(values: FloatArray) -> Array:
    return values.clip(-FLOAT32_MAX, FLOAT32_MAX).astype(np.float32)
