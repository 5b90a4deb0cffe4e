"""Converting a model's scores to the pixels of a map."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from geoload.errors import ArgumentError, LayoutError
from geoload.formats.cog_writer import MapBands
from geoload.prediction.model import ModelAdapter
from geoload.rendering.colors import get_class_colors
from geoload.training.batches import get_torch_dtype
from geoload.utils.formatting import format_count, format_list, format_suggestion
from geoload.utils.types import Array

_OUTPUTS = ("classes", "values")
_MAX_CLASS_COUNT = 65_535
_MAX_UINT8_CLASS_COUNT = 255  # The largest value of the dtype is nodata.
_MIN_CLASS_SCORE = -1e30


class OutputEncoder:
    """Encodes scores as one band of classes, or as one band of values for each channel. `bands` describes the map."""

    def __init__(
        self, output: str, model: ModelAdapter, classes: Sequence[str] | None, threshold: float | None, normalize: Any
    ) -> None:
        """Validate these arguments of `predict` against `model`, which must have run once."""
        if output not in _OUTPUTS:
            raise ArgumentError(f"output is {output!r}. {format_suggestion(output, _OUTPUTS)}")
        if isinstance(classes, str):
            raise ArgumentError(f"classes is {classes!r}. Pass a list of names.")
        if threshold is not None and (output == "values" or model.channel_count > 1):
            raise ArgumentError(
                f"threshold is {threshold!r}, but it only makes classes from a model that has one channel. Omit it."
            )
        self._threshold = threshold
        if output == "values":
            self.bands = _create_value_bands(model.channel_count, classes)
        else:
            _check_class_scores(model, threshold)
            self.bands = _create_class_bands(max(model.channel_count, 2), classes or _get_saved_classes(normalize))

    def clip_scores(self, scores: torch.Tensor) -> None:
        """Make class scores of minus infinity finite, in place, since blending them would give NaN."""
        if self.bands.class_names:
            scores.clamp_min_(_MIN_CLASS_SCORE)

    def encode_scores(self, scores: torch.Tensor) -> torch.Tensor:
        """Return the (band, y, x) pixels for clipped (channel, y, x) scores, without waiting for their device.

        A pixel whose scores are not finite is nodata, which `mask_pixels` detects on the host.
        """
        if not self.bands.class_names:
            return scores.nan_to_num(nan=torch.nan, posinf=torch.nan, neginf=torch.nan)
        if self._threshold is None:
            max_scores, classes = scores.max(dim=0, keepdim=True)  # A tie gives the lowest index, and NaN propagates.
        else:
            max_scores = scores
            classes = (scores > self._threshold).int()
        is_finite = max_scores < torch.inf
        return classes.masked_fill_(~is_finite, int(self.bands.nodata)).to(get_torch_dtype(self.bands.dtype))

    def mask_pixels(self, pixels: Array, valid_mask: Array, context: str) -> None:
        """Set encoded (band, y, x) `pixels` to nodata where the (y, x) mask is False.

        Raise `ArgumentError` if a valid pixel has no class. `context` names the location in that message.
        """
        if self.bands.class_names and ((pixels == self.bands.nodata) & valid_mask).any():
            raise ArgumentError(f"{context}: the model's scores are not finite. If it runs in float16, try bfloat16.")
        if not valid_mask.all():
            np.copyto(pixels, pixels.dtype.type(self.bands.nodata), where=~valid_mask)


def _check_class_scores(model: ModelAdapter, threshold: float | None) -> None:
    """Raise `LayoutError` unless the model's output can be read as a score for each class."""
    lacks_threshold = model.channel_count == 1 and threshold is None
    if model.returns_integers or lacks_threshold or model.channel_count > _MAX_CLASS_COUNT:
        description = "integers" if model.returns_integers else format_count(model.channel_count, "channel")
        raise LayoutError(
            f"The model returns {description}, and a map of classes needs a score for each class. Return the scores; "
            "for one channel pass `threshold`, which is 0 for logits and 0.5 for probabilities; or request values."
        )


def _get_saved_classes(normalize: Any) -> Sequence[str] | None:
    """Return the class names that a saved normalization has for the layer `mask`, or else for its only label layer."""
    classes_by_key = normalize.get("classes", {}) if isinstance(normalize, Mapping) else {}
    if classes_by_key.get("mask"):
        return list(classes_by_key["mask"])
    layer_classes: list[Sequence[str] | None] = [names for key, names in classes_by_key.items() if key != "label"]
    return layer_classes[0] if len(layer_classes) == 1 else None


def _create_value_bands(channel_count: int, names: Sequence[str] | None) -> MapBands:
    band_names = _validate_names(names, channel_count, "channel")
    return MapBands(
        dtype="float32",
        nodata=np.nan,
        band_names=band_names or [f"channel {index}" for index in range(channel_count)],
        class_names=[],
        class_colors=[],
    )


def _create_class_bands(class_count: int, names: Sequence[str] | None) -> MapBands:
    class_names = _validate_names(names, class_count, "class score")
    dtype = "uint8" if class_count <= _MAX_UINT8_CLASS_COUNT else "uint16"
    colors = (get_class_colors(np.arange(class_count)) * 255).round().astype(int)
    return MapBands(
        dtype=dtype,
        nodata=np.iinfo(dtype).max,
        band_names=["class"],
        class_names=class_names or [str(index) for index in range(class_count)],
        class_colors=[tuple(color) for color in colors.tolist()],
    )


def _validate_names(names: Sequence[str] | None, expected_count: int, noun: str) -> list[str]:
    """Return `names` as strings, or an empty list for None. Raise `LayoutError` if there are too many or too few."""
    if not names:
        return []
    if len(names) != expected_count:
        raise LayoutError(
            f"The model returns {format_count(expected_count, noun)}, and there are {len(names)} names: "
            f"{format_list(names)}. Check that `model` and `normalize` belong together, or pass `classes`."
        )
    return [str(name) for name in names]
