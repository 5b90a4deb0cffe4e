"""Copying the finished pixels of a map to the host."""

import torch

from geoload.utils.types import Array


class PixelDownload:
    """The (band, y, x) pixels of a map on their way to the host. Pixels that are on the CPU are not copied."""

    def __init__(self, pixels: torch.Tensor) -> None:
        """Enqueue the copy of CUDA pixels to pinned memory on this thread's current stream, and do not wait for it."""
        self._host_pixels = pixels
        self._event = None
        if pixels.is_cuda:
            interleaved = pixels.permute(1, 2, 0).contiguous()  # The map's file has this layout.
            pinned = torch.empty(interleaved.shape, dtype=pixels.dtype, device="cpu", pin_memory=True)
            pinned.copy_(interleaved, non_blocking=True)
            self._host_pixels = pinned.permute(2, 0, 1)
            self._event = torch.cuda.Event(blocking=True)  # type: ignore[no-untyped-call]
            self._event.record(torch.cuda.current_stream(pixels.device))

    def wait_for_array(self) -> Array:
        """Return the pixels once they have arrived. Any thread may call this."""
        if self._event is not None:
            self._event.synchronize()
        return self._host_pixels.numpy()
