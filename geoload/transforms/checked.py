"""A user's function as a step whose input and output are checked."""

from collections.abc import Callable, Mapping
from typing import Any, override

import numpy as np
import torch

from geoload.errors import ArgumentError
from geoload.training.transform_steps import Sample, StepError, format_sample_location, get_step_name
from geoload.transforms.samples import get_leading_shape, wrap_like
from geoload.utils.formatting import format_suggestion

_CONSTRAINT_NAMES = ("dtype", "channels", "range")
_D4_OPERATION_BY_DESCRIPTION: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "swapped the rows and columns": lambda plane: plane.mT,
    "flipped the rows": lambda plane: plane.flip(0),
    "flipped the columns": lambda plane: plane.flip(1),
    "applied a 90 degree rotation to the pixels": lambda plane: plane.rot90(1),
    "applied a 180 degree rotation to the pixels": lambda plane: plane.rot90(2),
    "applied a 270 degree rotation to the pixels": lambda plane: plane.rot90(3),
}


class Lambda(torch.nn.Module):
    """Calls a function on one tensor of each sample, and checks its input and output.

    The function must keep the height and width, and must not produce NaN or infinity. It must not flip or rotate the
    pixels, since the labels would not follow. Call it on a sample or a batch, or pass it as a dataset's `transform`.

    Args:
        function: A function from a tensor to a tensor. In a batch it is called once for each sample and view.
        name: The name of the step in errors and in `trace`. The default is the function's.
        key: The key of the tensor in a sample.
        takes: Constraints on the input: any of `dtype`, `channels` (a count) and `range` (a minimum and a maximum).
        gives: The same constraints on the output.

    Raises:
        ArgumentError: `takes` or `gives` has an unknown key.
    """

    def __init__(
        self,
        function: Callable[[torch.Tensor], torch.Tensor],
        name: str | None = None,
        *,
        key: str = "image",
        takes: Mapping[str, Any] | None = None,
        gives: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.function = function
        self.name = name or get_step_name(function)
        self.key = key
        self.takes = dict(takes or {})
        self.gives = dict(gives or {})
        unknown_names = [constraint for constraint in (*self.takes, *self.gives) if constraint not in _CONSTRAINT_NAMES]
        if unknown_names:
            hint = format_suggestion(unknown_names[0], _CONSTRAINT_NAMES)
            raise ArgumentError(f"Lambda {self.name!r} declares {unknown_names[0]!r}. {hint}")

    @override
    def forward(self, sample: Mapping[str, Any]) -> Sample:
        """Apply the function to a sample, or to each sample of a batch.

        Args:
            sample: A sample or a batch, with the keys `key`, `scene` and `origin`.

        Returns:
            A new dict, in which the tensor under `key` is replaced.

        Raises:
            StepError: A check failed. This is an `ArgumentError` that names the step and the sample.
        """
        values = sample[self.key].as_subclass(torch.Tensor)
        leading_shape = get_leading_shape(sample)
        results = []
        for index in np.ndindex(leading_shape):
            try:
                results.append(self._call_with_checks(values[index]))
            except StepError as error:
                failing_sample = {"scene": sample["scene"][index], "origin": sample["origin"][index]}
                raise StepError(error.cause, self.name, format_sample_location(failing_sample)) from None
        result = torch.stack(results).view(*leading_shape, *results[0].shape) if leading_shape else results[0]
        return {**sample, self.key: wrap_like(result, sample[self.key])}

    def _call_with_checks(self, values: torch.Tensor) -> torch.Tensor:
        _check_constraints(values, self.takes, "takes")
        # The function may modify its input, so its properties are recorded first.
        input_shape = values.shape
        was_finite = self.key == "image" or bool(values.isfinite().all())
        first_plane = values.reshape(-1, *input_shape[-2:])[0].clone() if values.ndim > 1 else None
        result = self.function(values)
        if not torch.is_tensor(result):
            raise StepError(f"returned a {type(result).__name__}. Return a tensor.")
        if first_plane is not None:
            self._check_size(input_shape, result.shape)
            self._check_orientation(first_plane, result)
        if was_finite and not result.isfinite().all():
            raise StepError(
                f"returned {int((~result.isfinite()).sum()):,} NaN or infinite values. "
                "Missing values are 0: guard divisions and logarithms."
            )
        _check_constraints(result, self.gives, "gives")
        return result

    def _check_size(self, input_shape: torch.Size, output_shape: torch.Size) -> None:
        if output_shape[-2:] != input_shape[-2:]:
            change = "swapped the axes" if sorted(output_shape) == sorted(input_shape) else "changed the size"
            raise StepError(f"{change} of {self.key} from {tuple(input_shape)} to {tuple(output_shape)}. Keep (C,H,W).")

    def _check_orientation(self, input_plane: torch.Tensor, result: torch.Tensor) -> None:
        output_plane = result.reshape(-1, *input_plane.shape)[0].to(input_plane.dtype)
        if torch.equal(output_plane, input_plane):
            return
        for description, operation in _D4_OPERATION_BY_DESCRIPTION.items():
            if torch.equal(output_plane, operation(input_plane)):
                raise StepError(
                    f"{description} of {self.key} alone. Use `augment` or torchvision, which move the labels too."
                )


def _check_constraints(values: torch.Tensor, constraints: Mapping[str, Any], parameter_name: str) -> None:
    """Check `values` against `constraints`, which were passed as `parameter_name`.

    Raises:
        StepError: A constraint is violated.
    """
    channel_count = values.shape[-3] if values.ndim > 2 else 1
    for name, actual in (("dtype", values.dtype), ("channels", channel_count)):
        expected = constraints.get(name, actual)
        if expected != actual:
            raise StepError(
                f"{parameter_name} {name} {expected}, and found {actual}. Correct the function or `{parameter_name}`."
            )
    if "range" not in constraints:
        return
    expected_min, expected_max, *_ = constraints["range"]
    if ((values < expected_min) | (values > expected_max)).any():
        actual_min, actual_max = values[~values.isnan()].aminmax()
        raise StepError(
            f"{parameter_name} the range {tuple(constraints['range'])}, and found {float(actual_min):.4g} to "
            f"{float(actual_max):.4g}. Check `normalize`."
        )
