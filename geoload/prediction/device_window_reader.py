"""Reading the model's input on a CUDA device, which receives raw pixels and normalizes them."""

from functools import partial

import torch

from geoload.batching.field_reader import BatchRequest
from geoload.batching.pixel_plan import PixelPlan
from geoload.batching.sample_reader import SampleReader
from geoload.model.windows import Windows
from geoload.prediction.window_reader import UsedSlices, WindowImages, crop_valid_masks
from geoload.training.cuda.assembly import convert_reader, find_triton_error
from geoload.training.cuda.output import DeviceOutput
from geoload.training.cuda.work_queue import WorkQueue
from geoload.training.image_format import ImageFormat
from geoload.utils.types import Shape

_IMAGE_READER_KEYS = ("image", "valid")


class DeviceWindowReader:
    """The `WindowReader` whose images are in device memory. Where Triton cannot run, the host normalizes them.

    The host computes validity from the tiles, so a window without data is neither uploaded nor waited for.
    """

    def __init__(self, reader: SampleReader, size: Shape, device: torch.device) -> None:
        self._field = reader.image_fields["image"]
        queue = WorkQueue(device)
        if find_triton_error(queue.device) is None:
            reader = reader.map_readers(partial(convert_reader, queue=queue, cache=None))
        self._reader = reader
        specs = reader.get_specs(size)
        self._output = DeviceOutput(queue, {key: specs[key] for key in _IMAGE_READER_KEYS}, ImageFormat(["image"]))

    def read_windows(self, windows: Windows, used_slices: UsedSlices) -> WindowImages:
        window_masks = PixelPlan(self._field, BatchRequest(windows)).read_valid_mask()
        valid_masks, has_data = crop_valid_masks(window_masks, used_slices)
        if not has_data.any():
            return WindowImages(valid_masks, None)
        data_windows = windows[has_data]
        rows = slice(0, len(data_windows))
        plan = self._reader.plan_batch(BatchRequest(data_windows))
        batch = self._output.allocate_batch(len(data_windows))
        with self._output.open_rows(batch, rows) as arrays:
            plan.image_reader.read_into(plan.image_plan, rows, arrays)  # The model needs no other key.
        return WindowImages(valid_masks, lambda: self._output.take_rows(batch, rows)["image"])
