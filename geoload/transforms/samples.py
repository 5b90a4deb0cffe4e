"""Helpers for transforms that accept both a sample and a batch."""

from collections.abc import Mapping
from typing import Any

import torch

from geoload.training.transform_steps import StepError


def get_leading_shape(sample: Mapping[str, Any]) -> tuple[int, ...]:
    """Return the lengths of the batch axis and the axis of views of `sample`, as far as it has them.

    Raises:
        StepError: `sample` lacks the key `scene`.
    """
    if "scene" not in sample:
        raise StepError(
            "needs the key `scene` to distinguish a batch from a time series. Pass the whole sample or batch."
        )
    return tuple(sample["scene"].shape)


def wrap_like(values: torch.Tensor, original: torch.Tensor) -> torch.Tensor:
    """Return `values` with the torchvision type of `original`, which a later step of the same container needs."""
    return values.as_subclass(type(original))
