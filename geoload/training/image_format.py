"""The dtype and memory format of the images of a batch."""

from collections.abc import Collection
from typing import NamedTuple

import torch

_CHANNEL_AXIS = -3


class ImageFormat(NamedTuple):
    """The arguments `dtype` and `channels_last`, and the keys that they apply to."""

    keys: Collection[str]
    dtype: torch.dtype = torch.float32
    channels_last: bool = False

    @property
    def is_cast(self) -> bool:
        """Whether the format differs from the one that the host's kernel writes."""
        return self.dtype != torch.float32 or self.channels_last

    def allocate_image(self, shape: tuple[int, ...], device: torch.device, is_pinned: bool = False) -> torch.Tensor:
        """Return an uninitialized image (..., channel, y, x) of this format."""
        if not self.channels_last:
            return torch.empty(shape, dtype=self.dtype, device=device, pin_memory=is_pinned)
        *leading_shape, channel_count, height, width = shape
        interleaved_shape = (*leading_shape, height, width, channel_count)
        image = torch.empty(interleaved_shape, dtype=self.dtype, device=device, pin_memory=is_pinned)
        return image.movedim(-1, _CHANNEL_AXIS)

    def clamp_image(self, image: torch.Tensor) -> torch.Tensor:
        """Return `image` as float32 values that stay finite in `dtype`. A float32 image is modified in place."""
        max_value = torch.finfo(self.dtype).max
        # Inference mode belongs to a thread, and another thread may have allocated `image` in that mode.
        with torch.inference_mode(image.is_inference()):
            return image.float().clamp_(-max_value, max_value)

    def cast_image(self, image: torch.Tensor, is_pinned: bool) -> torch.Tensor:
        """Return a copy of `image` in this format, on its device. `image` may be modified."""
        result = self.allocate_image(image.shape, image.device, is_pinned and image.is_cpu)
        return result.copy_(self.clamp_image(image))
