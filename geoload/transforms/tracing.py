"""A debugging aid that prints and draws the result of each step of a transform."""

import time
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch

from geoload.model.scenes import IGNORE_INDEX
from geoload.training.pipeline import TransformPipeline
from geoload.training.sample_alignment import unwrap_tv_tensors
from geoload.training.transform_steps import Sample, format_sample_location, get_step_name
from geoload.utils.disk import translate_write_errors
from geoload.utils.paths import make_absolute
from geoload.utils.types import PathLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LOCATION_KEYS = ("scene", "origin", "transform")  # They are not printed.
_PANEL_WIDTH_INCHES = 2.4
_PANEL_HEIGHT_INCHES = 2.6
_IMAGE_PERCENTILES = (2, 98)


class _Stage(NamedTuple):
    """The tensors of a sample after one step."""

    name: str
    sample: Sample


def trace(transform: Any, sample: Sample, picture: PathLike | None = None) -> Any:
    """Run a transform on one sample, and print each tensor's type, shape, dtype and range after each step.

    Args:
        transform: Anything that `TileDataset` accepts as `transform`.
        sample: A sample of a dataset without a transform, such as `dataset[0]`. It is not modified. Of several views,
            the first is traced.
        picture: An image file in which to draw the images and masks after each step. Its suffix selects the format.

    Returns:
        The result of the last step.

    Raises:
        ArgumentError: `transform` is not callable, or one of its steps failed.
        StorageError: `picture` cannot be written.
    """
    if sample["scene"].ndim:
        sample = {key: value[0] for key, value in sample.items()}
    pixel_shape = sample["valid"].shape[-2:]
    layer_keys = [key for key, value in sample.items() if value.dtype != torch.bool and value.shape[-2:] == pixel_shape]
    image_keys = [key for key in layer_keys if _is_image(key, sample[key])]
    mask_keys = [key for key in layer_keys if key not in image_keys]
    pipeline = TransformPipeline(transform, image_keys, mask_keys, scene_ids=None)
    result: Any = _clone_tensors(sample)
    stages = [_Stage("input", dict(sample))]
    print(f"input: {format_sample_location(sample)}", *_format_result(result), sep="\n")
    for step in pipeline.steps:
        start_time = time.perf_counter()
        result = pipeline.run_step(step, result, sample)
        milliseconds = 1000 * (time.perf_counter() - start_time)
        print(f"{get_step_name(step)}: {milliseconds:.2f} ms", *_format_result(result), sep="\n")
        if isinstance(result, Mapping):
            stages.append(_Stage(get_step_name(step), _clone_tensors(result)))
    if picture is not None:
        _draw_stages(stages, [*layer_keys, "valid"], image_keys, picture)
    return unwrap_tv_tensors(result)


def _is_image(key: str, tensor: torch.Tensor) -> bool:
    return key != "mask" and tensor.ndim > 2 and tensor.is_floating_point()


def _clone_tensors(sample: Mapping[str, Any]) -> Sample:
    return {key: value.clone() for key, value in sample.items() if torch.is_tensor(value)}


def _format_result(result: Any) -> list[str]:
    """Return a line for each value of a step's result, which is a mapping, a tuple or a single value."""
    items: Iterable[tuple[Any, Any]]
    if isinstance(result, Mapping):
        items = result.items()
    else:
        items = enumerate(result if isinstance(result, tuple) else [result])
    lines = []
    for key, value in items:
        if key not in _LOCATION_KEYS:
            details = _format_tensor(value) if torch.is_tensor(value) else ""
            lines.append(f"  {key!s:<10} {type(value).__name__:<8} {details}")
    return lines


def _format_tensor(tensor: torch.Tensor) -> str:
    text = f"{tuple(tensor.shape)!s:<20} {str(tensor.dtype).removeprefix('torch.'):<8}"
    finite_values = tensor[tensor.isfinite()].double()
    if len(finite_values):
        text += f" {finite_values.min():.4g} to {finite_values.max():.4g}"
    if len(finite_values) < tensor.numel():
        text += f", {tensor.numel() - len(finite_values):,} not finite"
    return text


def _draw_stages(stages: list[_Stage], keys: list[str], image_keys: list[str], output_path: PathLike) -> None:
    """Save a figure with a row for each key and a column for each stage. A row has the value range of its input."""
    from matplotlib.figure import Figure

    figure_size = (_PANEL_WIDTH_INCHES * len(stages), _PANEL_HEIGHT_INCHES * len(keys))
    figure = Figure(figsize=figure_size, layout="constrained")
    for key, panels in zip(keys, figure.subplots(len(keys), len(stages), squeeze=False), strict=True):
        is_image = key in image_keys
        limits = (0, 1) if key == "valid" else _compute_limits(stages[0].sample[key], is_image)
        for stage, panel in zip(stages, panels, strict=True):
            panel.set_axis_off()
            panel.set_title(f"{stage.name}\n{key}", fontsize=9, parse_math=False)
            if key in stage.sample and stage.sample[key].ndim > 1:
                _draw_tensor(panel, stage.sample[key], limits, is_image)
    absolute_path = make_absolute(output_path)
    with translate_write_errors(absolute_path, "Choose another path for `picture`."):
        figure.savefig(absolute_path)


def _compute_limits(tensor: torch.Tensor, is_image: bool) -> tuple[float, float]:
    values = tensor.double()
    percentiles = _IMAGE_PERCENTILES if is_image else (0, 100)
    low, high = np.nanpercentile(values.masked_fill(values == IGNORE_INDEX, 0), percentiles)
    return low, high


def _draw_tensor(panel: "Axes", tensor: torch.Tensor, limits: tuple[float, float], is_image: bool) -> None:
    """Draw the first three planes of an image as RGB, and otherwise the first plane with a color map."""
    planes = tensor.detach().cpu().double().reshape(-1, *tensor.shape[-2:]).numpy()
    if is_image and len(planes) >= 3:
        low, high = limits
        rgb = (np.moveaxis(planes[:3], 0, -1) - low) / (high - low or 1)
        panel.imshow(np.nan_to_num(rgb).clip(0, 1))
    else:
        panel.imshow(np.ma.masked_equal(planes[0], IGNORE_INDEX), clim=limits, interpolation="nearest")
