"""Transforms of bands and labels.

Each sample and each view gets independent random values. The dates of a time series share their dropout and gain.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, override

import torch

from geoload.errors import ArgumentError
from geoload.model.scenes import IGNORE_INDEX
from geoload.training.sample_alignment import get_valid_mask
from geoload.training.transform_steps import Sample, StepError
from geoload.transforms.samples import get_leading_shape, wrap_like
from geoload.utils.validation import validate_int

_BAND_AXIS = -3
_MAX_NOISE_STD = 1e30  # keeps the noise finite in float32


class _BandTransform(torch.nn.Module):
    """A random change to each band of one image, whose strength `amount` is a scalar or has a value for each band."""

    def __init__(self, parameter_name: str, amount: float | Sequence[float], max_amount: float, key: str) -> None:
        super().__init__()
        self.amount = torch.as_tensor(amount, dtype=torch.float32).reshape(-1, 1, 1)
        self.key = key
        if not ((self.amount >= 0) & (self.amount <= max_amount)).all():
            raise ArgumentError(
                f"{parameter_name} is {amount!r}. Pass a number from 0 to {max_amount:g}, or one for each band."
            )

    @override
    def forward(self, sample: Mapping[str, Any]) -> Sample:
        """Transform one image of a sample or a batch.

        Args:
            sample: A sample or a batch, on any device, with the keys `key` and `scene`. It is not modified.

        Returns:
            A new dict, in which the image under `key` is replaced by one of the same shape and dtype.

        Raises:
            StepError: `scene` is missing, or the count of amounts does not match. This is an `ArgumentError`.
        """
        image = sample[self.key].as_subclass(torch.Tensor)
        band_count = image.shape[_BAND_AXIS]
        if len(self.amount) not in (1, band_count):
            raise StepError(
                f"has {len(self.amount)} values, and {self.key} has {band_count} bands. Give one for each band."
            )
        random_shape = [1] * image.ndim
        random_shape[_BAND_AXIS] = band_count
        leading_shape = get_leading_shape(sample)
        random_shape[: len(leading_shape)] = leading_shape
        result = self._transform_image(image, self.amount.to(image.device), random_shape).to(image.dtype)
        return {**sample, self.key: wrap_like(result, sample[self.key])}

    @abstractmethod
    def _transform_image(self, image: torch.Tensor, amount: torch.Tensor, random_shape: list[int]) -> torch.Tensor:
        """Return the new image. `random_shape` broadcasts to it, and has one element for each sample and band."""


class BandDropout(_BandTransform):
    """Sets each band to 0, as if it were missing, with probability `p`. At least one band is always kept.

    Call it on a sample or a batch, or pass it as a dataset's `transform`.

    Args:
        p: The probability, from 0 to 1: one number, or one for each band.
        key: The key of the image in a sample.

    Raises:
        ArgumentError: `p` is outside its range.
    """

    def __init__(self, p: float | Sequence[float] = 0.1, *, key: str = "image") -> None:
        super().__init__("p", p, max_amount=1, key=key)

    @override
    def _transform_image(self, image: torch.Tensor, amount: torch.Tensor, random_shape: list[int]) -> torch.Tensor:
        margin = torch.rand(random_shape, device=image.device) - amount
        is_dropped = (margin < 0) & (margin < margin.amax(dim=_BAND_AXIS, keepdim=True))
        return image.masked_fill(is_dropped, 0)


class BandGain(_BandTransform):
    """Multiplies each band by a uniform random factor from `1 - spread` to `1 + spread`. Nothing is clipped.

    Call it on a sample or a batch, or pass it as a dataset's `transform`.

    Args:
        spread: The largest relative change, from 0 to 1: one number, or one for each band.
        key: The key of the image in a sample.

    Raises:
        ArgumentError: `spread` is outside its range.
    """

    def __init__(self, spread: float | Sequence[float] = 0.1, *, key: str = "image") -> None:
        super().__init__("spread", spread, max_amount=1, key=key)

    @override
    def _transform_image(self, image: torch.Tensor, amount: torch.Tensor, random_shape: list[int]) -> torch.Tensor:
        return image * (1 + amount * (2 * torch.rand(random_shape, device=image.device) - 1))


class BandNoise(_BandTransform):
    """Adds Gaussian noise to each value except 0, which marks a missing value. Nothing is clipped.

    Call it on a sample or a batch, or pass it as a dataset's `transform`.

    Args:
        std: The standard deviation, in the units of the normalized image: one number, or one for each band.
        key: The key of the image in a sample.

    Raises:
        ArgumentError: `std` is negative or above 1e30.
    """

    def __init__(self, std: float | Sequence[float] = 0.05, *, key: str = "image") -> None:
        super().__init__("std", std, max_amount=_MAX_NOISE_STD, key=key)

    @override
    def _transform_image(self, image: torch.Tensor, amount: torch.Tensor, random_shape: list[int]) -> torch.Tensor:
        return torch.where(image == 0, 0, image + amount * torch.randn_like(image))


class OneHot(torch.nn.Module):
    """Converts class indices to float32: a `mask` to (K, H, W), or a `label` to (K,).

    A pixel or a sample that is unlabeled is 0 in every class. Call it on a sample or a batch, or pass it as a dataset's
    `transform`.

    Args:
        num_classes: The number of classes, K.
        key: The key of the labels in a sample. The default is `mask` if there is one, and otherwise `label`.

    Raises:
        ArgumentError: `num_classes` is not a positive integer.
    """

    def __init__(self, num_classes: int, *, key: str | None = None) -> None:
        super().__init__()
        self.num_classes = validate_int("num_classes", num_classes)
        self.key = key

    @override
    def forward(self, sample: Mapping[str, Any]) -> Sample:
        """Encode the labels of a sample or a batch.

        Args:
            sample: A sample or a batch, on any device. It is not modified.

        Returns:
            A new dict, in which the labels are one-hot.

        Raises:
            StepError: A label is a float, or is neither -100 nor below `num_classes`. This is an `ArgumentError`.
        """
        key = self.key or ("mask" if "mask" in sample else "label")
        labels = sample[key].as_subclass(torch.Tensor)
        if labels.is_floating_point():
            raise StepError(f"needs class indices, and {key} is {labels.dtype}. Remove this step.")
        is_out_of_range = (labels != IGNORE_INDEX) & ((labels < 0) | (labels >= self.num_classes))
        if is_out_of_range.any():
            raise StepError(
                f"found class {labels[is_out_of_range][0]} in {key}, and num_classes is {self.num_classes}. "
                "Increase `num_classes`."
            )
        class_indices = torch.arange(self.num_classes, device=labels.device)
        if labels.ndim < 2 or ("scene" in sample and labels.shape == get_leading_shape(sample)):
            return {**sample, key: (labels[..., None] == class_indices).float()}
        one_hot = labels.unsqueeze(-3) == class_indices[:, None, None]
        if "valid" in sample:  # An earlier rotation in the same container has filled its corners with class 0.
            one_hot &= _reduce_validity(sample, one_hot.ndim)
        return {**sample, key: wrap_like(one_hot.float(), sample[key])}


def _reduce_validity(sample: Mapping[str, Any], axis_count: int) -> torch.Tensor:
    """Return a mask with `axis_count` axes that is True where a pixel is valid on any date."""
    valid_mask = get_valid_mask(sample)
    batch_shape = get_leading_shape(sample)
    pixel_shape = valid_mask.shape[-2:]
    is_valid = valid_mask.reshape(*batch_shape, -1, *pixel_shape).any(dim=-3)
    singleton_axes = (1,) * (axis_count - is_valid.ndim)
    return is_valid.view(*batch_shape, *singleton_axes, *pixel_shape)
