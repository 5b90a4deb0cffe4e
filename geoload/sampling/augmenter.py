"""Applying the arguments `augment` and `views` of a `TileDataset` to its windows."""

from typing import Literal

import numpy as np

from geoload.batching.augmentation import D4_CODE_COUNT_BY_AUGMENTATION
from geoload.batching.field_reader import BatchRequest
from geoload.errors import ArgumentError
from geoload.kernels.random_bits import generate_random_bits
from geoload.sampling.domain import SamplingDomain
from geoload.sampling.random_affine import RandomAffine
from geoload.utils.formatting import format_suggestion
from geoload.utils.types import IntArray, Shape

Augmentation = Literal["flips", "d4"] | RandomAffine | None  # It is not a `type` alias, so that `help()` shows it.

_AUGMENTATION_SALT = 0x5555_5555  # It makes the random numbers of augmentation independent of the sampler's.


class Augmenter:
    """Draws the augmentation of each view of a sample, as a pure function of a random key and the sample's index.

    Attributes:
        augment: The argument that this applies.
        view_count: The length of a sample's axis of views, or None if it has no such axis.
        warp_generator: The source of zoom and rotation, or None if no pixel is resampled.
    """

    def __init__(self, augment: Augmentation, view_count: int | None, domain: SamplingDomain) -> None:
        self.augment = augment
        self.view_count = view_count
        self.warp_generator = None
        self._d4_code_count = 0
        if isinstance(augment, str):
            self._d4_code_count = D4_CODE_COUNT_BY_AUGMENTATION[augment]
        elif augment and (augment.scale != (1, 1) or augment.degrees):
            from geoload.sampling.random_warps import WarpGenerator  # Other augmentations do not need its kernels.

            self.warp_generator = WarpGenerator(augment, domain)
        elif augment and augment.flips:
            self._d4_code_count = D4_CODE_COUNT_BY_AUGMENTATION["flips"]

    @property
    def is_random(self) -> bool:
        return bool(self._d4_code_count or self.warp_generator)

    def augment_request(self, request: BatchRequest, random_keys: IntArray) -> BatchRequest:
        """Return `request` with one row for each view, and with the D4 code or the warp of each row."""
        assert request.sample_indices is not None
        if not self.is_random:
            return request.repeat_for_views(self.view_count)
        random_bits = generate_random_bits(random_keys ^ _AUGMENTATION_SALT, request.sample_indices)
        if self.view_count is not None:
            view_indices = np.tile(np.arange(self.view_count), len(random_bits))
            random_bits = generate_random_bits(random_bits.repeat(self.view_count), view_indices)
            request = request.repeat_for_views(self.view_count)
        if self.warp_generator:
            return request._replace(warps=self.warp_generator.generate_warps(request.windows, random_bits))
        return request._replace(d4_codes=random_bits % self._d4_code_count)


def validate_augmentation(augment: object, size: Shape) -> None:
    """Raise `ArgumentError` unless `augment` is an `Augmentation` that applies to windows of `size`."""
    if callable(augment) and not isinstance(augment, type):
        augment_class = type(augment)
        raise ArgumentError(
            f"augment is a {augment_class.__module__}.{augment_class.__name__}. For zoom and rotation, pass "
            "`geoload.RandomAffine(scale=(0.5, 2), degrees=30)`. Pass a function or a torchvision v2 transform as "
            "`transform`, and apply Kornia to each batch."
        )
    if not isinstance(augment, RandomAffine) and augment not in (None, *D4_CODE_COUNT_BY_AUGMENTATION):
        suggestion = format_suggestion(augment, D4_CODE_COUNT_BY_AUGMENTATION)
        raise ArgumentError(
            f"augment is {augment!r}. {suggestion} For zoom and rotation, pass `geoload.RandomAffine(...)`. Pass any "
            "other augmentation as `transform`."
        )
    height, width = size
    if augment == "d4" and height != width:
        raise ArgumentError(f"augment='d4' rotates samples, and size is {size}. Make it square, or use 'flips'.")
