"""The collation of samples of unequal sizes."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils.data import default_collate

from geoload.model.scenes import IGNORE_INDEX


def pad_collate(samples: Sequence[Mapping[str, Any]]) -> Any:
    """Pad samples at the bottom and right to the largest height and width among them, and stack them.

    Pass it as `collate_fn` when a transform returns samples of different sizes. Each tensor whose last two axes match
    its sample's `image` is padded: images with 0, validity with False, and labels with -100 or NaN.

    Args:
        samples: The samples of one batch, each with the key `image`.

    Returns:
        A dict of tensors with a leading batch axis, as from torch's `default_collate`.
    """
    height = max(sample["image"].shape[-2] for sample in samples)
    width = max(sample["image"].shape[-1] for sample in samples)
    return default_collate([_pad_sample(sample, height, width) for sample in samples])


def _pad_sample(sample: Mapping[str, Any], height: int, width: int) -> dict[str, Any]:
    sample_height, sample_width = sample["image"].shape[-2:]
    padding = (0, width - sample_width, 0, height - sample_height)  # left, right, top, bottom
    padded = dict(sample)
    for key, value in sample.items():
        if torch.is_tensor(value) and value.shape[-2:] == (sample_height, sample_width):
            padded[key] = torch.nn.functional.pad(value, padding, value=_get_fill_value(key, value))
    return padded


def _get_fill_value(key: str, values: torch.Tensor) -> float:
    if values.dtype == torch.int64:
        return IGNORE_INDEX
    # A float mask of several planes and no NaN may be one-hot, where 0 is no class.
    is_regression_target = values.ndim == 2 or (key == "mask" and bool(values.isnan().any()))
    if values.is_floating_point() and is_regression_target:
        return torch.nan
    return 0
