"""Calling a user's model, and validating its output."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch

from geoload.errors import ArgumentError, LayoutError
from geoload.kernels.d4 import FLIP_X, FLIP_Y, decode_d4
from geoload.prediction.evaluation_mode import EvaluationMode
from geoload.prediction.operation_trace import OperationTrace
from geoload.training.devices import validate_device
from geoload.utils.types import Array

_NOISE_EXPONENT_RANGE = (-8, 15)  # Of 2. It spans reflectances and 16-bit digital numbers.
_OUTLIER_EXPONENT = 0.4


def extract_scores(result: Any) -> torch.Tensor:
    """Return the tensor in a model's result. torchvision's segmentation models return it under the key `out`."""
    scores = result["out"] if isinstance(result, Mapping) and "out" in result else result
    if not isinstance(scores, torch.Tensor):
        raise LayoutError(
            f"The model returned a {type(result).__name__}, and a map needs one tensor of (N,K,H,W). Wrap the model in "
            "a function that selects it."
        )
    return scores


class ModelAdapter:
    """Runs a module or a function on batches, on its device and in its precision.

    Call `compute_fingerprint` first. It sets these attributes.

    Attributes:
        channel_count: The number of channels in the model's output.
        returns_integers: Whether that output has an integer dtype, as after an argmax.
        is_fully_traced: Whether equal fingerprints prove equal outputs.
    """

    def __init__(
        self, model: Callable[..., Any], device: str | torch.device | None, dtype: torch.dtype, flips: bool
    ) -> None:
        """Validate these arguments of `predict`, and move a module to `device` unless that is None."""
        if not callable(model):
            raise ArgumentError(
                f"model is a {type(model).__name__}. Pass a module, or a function of a batch of images."
            )
        if dtype not in (torch.float32, torch.float16, torch.bfloat16):
            raise ArgumentError(f"dtype is {dtype!r}. Pass torch.float32, torch.bfloat16 or torch.float16.")
        self._model = model
        self._dtype = dtype
        self._averages_flips = flips
        self._module = model if isinstance(model, torch.nn.Module) else torch.nn.Identity()
        if device is None:
            tensors = [*self._module.parameters(), *self._module.buffers()]
            self._device = validate_device(tensors[0].device if tensors else "cpu")
        else:
            self._device = validate_device(device)
            self._module.to(self._device)
        self._evaluation_mode = EvaluationMode()
        self.channel_count = 0
        self.returns_integers = False
        self.is_fully_traced = False

    @property
    def device(self) -> torch.device:
        """The device on which the model receives its batches."""
        return self._device

    @contextmanager
    def use_evaluation_mode(self) -> Iterator[None]:
        """Run without gradients, and afterwards restore the mode of each module that the model used."""
        try:
            self._evaluation_mode.add_module(self._module)
            with torch.inference_mode():
                yield
        finally:
            self._evaluation_mode.restore_modes()

    def compute_fingerprint(self, sample_shape: tuple[int, ...], is_centered: bool) -> str:
        """Run the model on one sample of noise, and return a hash of the operations and weights that it used.

        `is_centered` says whether the model's inputs are normalized to values around zero.
        """
        batch = torch.from_numpy(_create_noise(sample_shape, is_centered)).to(self._device)
        trace = OperationTrace(batch)
        # Compiled code would hide its modules and operations. `set_stance` imports the compiler, which takes seconds.
        eager_mode = torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()
        with eager_mode, self._create_autocast(), self._evaluation_mode.discover_modules():
            self._call_model(batch.clone())  # A first call may fill caches with operations that no later call runs.
            with trace:
                scores = self._call_model(batch)
        trace.add_value(scores)
        self.is_fully_traced = trace.is_complete
        if not self.is_fully_traced:
            trace.add_value(scores.cpu().numpy())
        return trace.get_digest()

    def compute_scores(self, images: torch.Tensor, score_device: torch.device) -> torch.Tensor:
        """Return new float32 (N,K,H,W) scores on `score_device` for `images`, which the model may modify."""
        batch = images.to(self._device)
        # A model that branches on its input may reach modules that the noise did not.
        discovery = nullcontext() if self.is_fully_traced else self._evaluation_mode.discover_modules()
        with self._create_autocast(), discovery:
            scores = self._average_over_flips(batch) if self._averages_flips else self._call_model(batch)
        # The model may reuse its output tensor.
        return scores.to(score_device, copy=True, memory_format=torch.contiguous_format)

    def _average_over_flips(self, batch: torch.Tensor) -> torch.Tensor:
        # A flip is a copy, so only the last call receives `batch` itself, which the model may modify.
        x_scores = self._call_model_flipped(batch, FLIP_X)
        y_scores = self._call_model_flipped(batch, FLIP_Y)
        xy_scores = self._call_model_flipped(batch, FLIP_X | FLIP_Y)
        unflipped_scores = self._call_model(batch)
        return ((x_scores + y_scores) + (xy_scores + unflipped_scores)) / 4

    def _call_model_flipped(self, batch: torch.Tensor, d4_code: int) -> torch.Tensor:
        """Return the scores of the flipped batch, flipped back. `d4_code` must not transpose."""
        flags = decode_d4(d4_code)
        axes = [axis for axis, is_flipped in ((-2, flags.flip_y), (-1, flags.flip_x)) if is_flipped]
        return self._call_model(batch.flip(axes)).flip(axes)

    def _create_autocast(self) -> torch.autocast:
        return torch.autocast(self._device.type, self._dtype, enabled=self._dtype != torch.float32)

    def _call_model(self, batch: torch.Tensor) -> torch.Tensor:
        """Return the model's validated scores as float32 (N,K,H,W).

        The fingerprint includes each tensor operation and attribute access here, in order. Changing them makes all
        existing maps out of date.
        """
        try:
            result = self._model(batch)
        except (RuntimeError, AssertionError, TypeError) as error:
            if self.channel_count:  # The model has run before, so its input shape is not the cause.
                raise
            cause = str(error).strip().rpartition("\n")[2]
            raise ArgumentError(
                f"The model fails on a trial batch of noise, {tuple(batch.shape)} ({cause}). It receives one tensor. "
                "Check that `size`, `steps` and `bands` are those of its training, and add bands of other layers as "
                "LAYER.BAND."
            ) from error
        output = extract_scores(result)
        scores = output[:, None] if output.ndim == 3 else output
        if not self.channel_count and scores.ndim == 4:
            self.channel_count = scores.shape[1]
        if scores.shape != (len(batch), self.channel_count, *batch.shape[-2:]) or not self.channel_count:
            height, width = batch.shape[-2:]
            raise LayoutError(
                f"The model returned {tuple(output.shape)} for a batch of {tuple(batch.shape)}, and a map needs "
                f"({len(batch)}, {self.channel_count or 'K'}, {height}, {width}). Return scores for each pixel, "
                "channels first, and upsample or pad the output if it is smaller than the input."
            )
        self.returns_integers = not scores.is_floating_point()
        return scores.float()


def _create_noise(sample_shape: tuple[int, ...], is_centered: bool) -> Array:
    """Return a deterministic float32 batch of one sample, whose values span many orders of magnitude."""
    generator = np.random.default_rng(0)
    noise = 2 ** generator.uniform(*_NOISE_EXPONENT_RANGE, sample_shape)
    if is_centered:
        # The left half is standard normal. The right half has outliers, which a threshold in the model may select.
        width = sample_shape[-1]
        is_left_half = np.arange(width) < width // 2
        noise = generator.normal(size=sample_shape) * np.where(is_left_half, 1, noise**_OUTLIER_EXPONENT)
    return noise[np.newaxis].astype(np.float32)
