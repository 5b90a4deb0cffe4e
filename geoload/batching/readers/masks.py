"""The readers of label layers. A pixel is labeled only where its layer has a value and `image` has data."""

import numpy as np

from geoload.batching.field_reader import BatchArrays, BatchRequest
from geoload.batching.fields import FieldSpecs, PixelField
from geoload.batching.pixel_plan import NormalizedPixelPlan, PixelPlan
from geoload.kernels.d4 import apply_d4
from geoload.kernels.labels import copy_labeled_pixels
from geoload.kernels.tile_addresses import TileAddresses
from geoload.kernels.validity import write_valid_mask
from geoload.model.scenes import IGNORE_INDEX
from geoload.utils.buffer_pool import allocate_pooled_array
from geoload.utils.types import Array, Shape

_SERIES_VALIDITY_NDIM = 4  # The validity of a time series is (row, time, y, x).


class ClassMaskReader:
    """Reads int64 class indices ([time,] [band,] y, x), with `IGNORE_INDEX` for unlabeled pixels."""

    def __init__(self, key: str, field: PixelField) -> None:
        self.key = key
        self.field = field

    def get_specs(self, size: Shape) -> FieldSpecs:
        has_band_axis = self.field.channel_count > 1
        spec = self.field.create_spec(size, np.int64, has_band_axis=has_band_axis, filler_value=IGNORE_INDEX)
        return {self.key: spec}

    def plan_read(self, request: BatchRequest) -> PixelPlan:
        return PixelPlan(self.field, request)

    def read_into(self, plan: PixelPlan, rows: slice, batch: BatchArrays) -> None:
        mask = batch[self.key]
        shape = (len(mask) * self.field.step_count, self.field.channel_count, *plan.size)
        values = allocate_pooled_array(shape, self.field.backend.dtype)
        is_labeled = allocate_pooled_array(shape, np.bool_)
        for _, frame_slice, addresses in plan.iter_tile_addresses(rows):
            if plan.warps:
                _resample_labels(plan, rows, frame_slice, addresses, values[frame_slice], is_labeled[frame_slice])
            else:
                addresses.copy_into(values[frame_slice])
                write_valid_mask(addresses.split_channels(), is_labeled[frame_slice].reshape(-1, *plan.size))
        _write_labels(plan, rows, values, is_labeled, batch["valid"], IGNORE_INDEX, mask)


class RegressionTargetReader:
    """Reads float32 values in physical units ([time,] [band,] y, x), with NaN for unlabeled pixels."""

    def __init__(self, key: str, field: PixelField) -> None:
        self.key = key
        self.field = field

    def get_specs(self, size: Shape) -> FieldSpecs:
        has_band_axis = self.field.channel_count > 1
        return {self.key: self.field.create_spec(size, np.float32, has_band_axis=has_band_axis, filler_value=np.nan)}

    def plan_read(self, request: BatchRequest) -> NormalizedPixelPlan:
        return NormalizedPixelPlan(self.field, request)

    def read_into(self, plan: NormalizedPixelPlan, rows: slice, batch: BatchArrays) -> None:
        target = batch[self.key]
        shape = (len(target) * self.field.step_count, self.field.channel_count, *plan.size)
        values = allocate_pooled_array(shape, np.float32)
        is_labeled = allocate_pooled_array(shape, np.bool_)
        for group_index, frame_slice, addresses in plan.iter_tile_addresses(rows):
            center, multiplier = plan.get_parameters(group_index, rows, frame_slice)
            if plan.warps:
                raw_values = allocate_pooled_array(values[frame_slice].shape, addresses.dtype)
                _resample_labels(plan, rows, frame_slice, addresses, raw_values, is_labeled[frame_slice])
                TileAddresses.from_valid_array(raw_values).normalize_into(values[frame_slice], center, multiplier)
            else:
                addresses.normalize_into(values[frame_slice], center, multiplier)
                write_valid_mask(addresses.split_channels(), is_labeled[frame_slice].reshape(-1, *plan.size))
        _write_labels(plan, rows, values, is_labeled, batch["valid"], np.nan, target)


def _resample_labels(
    plan: PixelPlan, rows: slice, frame_slice: slice, addresses: TileAddresses, values: Array, is_labeled: Array
) -> None:
    from geoload.kernels.resampling.nearest import resample_labels  # Other reads do not need this module.

    resample_labels(addresses, *plan.get_frame_warps(rows, frame_slice), values, is_labeled)


def _write_labels(
    plan: PixelPlan,
    rows: slice,
    values: Array,
    is_labeled: Array,
    image_validity: Array,
    fill_value: float,
    output: Array,
) -> None:
    """Augment `values`, and write them to `output` with `fill_value` where unlabeled or invalid on every date.

    `values` and `is_labeled` are (frame window, band, y, x). `image_validity` is augmented and clipped already.
    """
    if plan.d4_codes is not None:
        d4_codes = plan.d4_codes[rows]
        apply_d4(values.reshape(len(output), -1, *plan.size), d4_codes)
        apply_d4(is_labeled.reshape(len(output), -1, *plan.size), d4_codes)
    if image_validity.ndim == _SERIES_VALIDITY_NDIM:
        image_validity = np.asarray(image_validity.any(axis=1))
    copy_labeled_pixels(values, is_labeled, image_validity, fill_value, output)
