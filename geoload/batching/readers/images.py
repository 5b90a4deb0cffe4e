"""The reader of images that are normalized on the CPU."""

import numpy as np

from geoload.batching.field_reader import BatchArrays, BatchRequest
from geoload.batching.fields import FieldSpecs, PixelField
from geoload.batching.pixel_plan import NormalizedPixelPlan
from geoload.utils.buffer_pool import allocate_pooled_array
from geoload.utils.types import Array, Shape


class ImageReader:
    """Reads a float32 image ([time,] band, y, x) that is 0 where a value is missing.

    With a `validity_key`, it also reads a boolean mask ([time,] y, x) that is True where any band has data.
    """

    def __init__(self, key: str, field: PixelField, validity_key: str | None) -> None:
        self.key = key
        self.field = field
        self.validity_key = validity_key

    def get_specs(self, size: Shape) -> FieldSpecs:
        # A filler sample keeps its image, so a prediction that is stored by position remains correct.
        specs = {self.key: self.field.create_spec(size, np.float32, has_band_axis=True)}
        if self.validity_key:
            specs[self.validity_key] = self.field.create_spec(size, np.bool_, has_band_axis=False, filler_value=False)
        return specs

    def plan_read(self, request: BatchRequest) -> NormalizedPixelPlan:
        return NormalizedPixelPlan(self.field, request)

    def read_into(self, plan: NormalizedPixelPlan, rows: slice, batch: BatchArrays) -> None:
        """Crop, mask, normalize and augment the image in one pass over its tiles."""
        field = self.field
        image = batch[self.key]
        frames = image.reshape(-1, field.channel_count, *plan.size)
        valid_mask = batch[self.validity_key] if self.validity_key else None
        if plan.warps:
            _resample_frames(plan, rows, frames, valid_mask)
            return
        frame_d4_codes = None if plan.d4_codes is None else plan.d4_codes[rows].repeat(field.step_count)
        for group_index, frame_slice, addresses in plan.iter_tile_addresses(rows, valid_mask):
            center, multiplier = plan.get_parameters(group_index, rows, frame_slice)
            channel_indices = field.channel_groups[group_index].channel_indices
            d4_codes = None if frame_d4_codes is None else frame_d4_codes[frame_slice]
            addresses.normalize_into(frames[frame_slice], center, multiplier, channel_indices, d4_codes)
        if plan.clipped_slices:
            plan.zero_clipped_pixels(rows, image)


def _resample_frames(plan: NormalizedPixelPlan, rows: slice, frames: Array, valid_mask: Array | None) -> None:
    """Write the warped `frames` (frame window, channel, y, x) of `rows`, and their validity if it is requested."""
    from geoload.kernels.resampling.bilinear import resample_images  # Other reads do not need this module.

    if valid_mask is None:
        valid_mask = allocate_pooled_array((len(frames), *plan.size), np.bool_)
    frame_mask = valid_mask.reshape(-1, *plan.size)
    frame_mask.fill(False)
    for group_index, frame_slice, addresses in plan.iter_tile_addresses(rows):
        resample_images(
            addresses,
            *plan.get_frame_warps(rows, frame_slice),
            *plan.get_parameters(group_index, rows, frame_slice),
            plan.field.channel_groups[group_index].channel_indices,
            frames[frame_slice],
            frame_mask[frame_slice],
        )
