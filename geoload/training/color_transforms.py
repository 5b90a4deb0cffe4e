"""The guard against torchvision's color transforms, which assume floats in [0, 1], on values outside that range."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import torch
from torch.nn.modules.module import register_module_forward_pre_hook

_UNIT_RANGE_TRANSFORMS = {
    "AugMix",
    "AutoAugment",
    "ColorJitter",
    "GaussianNoise",
    "RandAugment",
    "RandomAdjustSharpness",
    "RandomAutocontrast",
    "RandomEqualize",
    "RandomInvert",
    "RandomPhotometricDistort",
    "RandomPosterize",
    "RandomSolarize",
    "TrivialAugmentWide",
}
# Reflectance, "minmax" and "percentile" values stay within these bounds. Z-scores and raw values do not.
_MIN_VALUE = -0.25
_MAX_VALUE = 10
_MAX_OUTLIER_FRACTION = 0.05


@contextmanager
def reject_clamping(create_error: Callable[[str], Exception]) -> Iterator[None]:
    """Raise `create_error(message)` if a color transform on this thread, however nested, would clamp its input."""
    thread_id = threading.get_ident()

    def check_inputs(module: torch.nn.Module, inputs: tuple[object, ...]) -> None:
        if threading.get_ident() != thread_id or not _assumes_unit_range(module):
            return
        for image in _find_float_images(inputs):
            is_outlier = (image < _MIN_VALUE) | (image > _MAX_VALUE)
            if is_outlier.float().mean() > _MAX_OUTLIER_FRACTION:
                hint = "Use `geoload.transforms.BandGain` and `BandNoise`"
                if image.shape[-3:-2] in ((1,), (3,)):  # Most of these transforms reject other band counts.
                    hint += ', or pass normalize="minmax"'
                raise create_error(
                    f"{type(module).__name__} assumes values from 0 to 1 and would clamp these, which range from "
                    f"{image.min():.4g} to {image.max():.4g}. {hint}."
                )

    with register_module_forward_pre_hook(check_inputs):
        yield


def _assumes_unit_range(module: torch.nn.Module) -> bool:
    names = {cls.__name__ for cls in type(module).__mro__ if cls.__module__.startswith("torchvision")}
    return bool(names & _UNIT_RANGE_TRANSFORMS) and getattr(module, "clip", True)


def _find_float_images(value: object) -> Iterator[torch.Tensor]:
    """Yield the tensors that torchvision treats as images: those tagged `Image`, or a lone plain tensor."""
    if isinstance(value, Mapping):
        images = [item for item in value.values() if type(item).__name__ == "Image"]
        yield from _find_float_images(images)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _find_float_images(item)
    elif isinstance(value, torch.Tensor) and value.is_floating_point() and type(value).__name__ in ("Image", "Tensor"):
        yield value.as_subclass(torch.Tensor)
