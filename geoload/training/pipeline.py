"""The execution of a user's `transform` on one sample, step by step."""

import random
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec
from typing import Any, Self

import numpy as np
import torch
from torch.utils.data import default_collate

from geoload.errors import ArgumentError
from geoload.sampling.random_affine import RandomAffine
from geoload.training.color_transforms import reject_clamping
from geoload.training.sample_alignment import SampleAligner, unwrap_tv_tensors
from geoload.training.transform_steps import (
    Sample,
    StepError,
    format_sample_location,
    get_step_name,
    is_geoload_step,
    is_torchvision_step,
)
from geoload.utils.validation import check_picklable

Transform = Callable[[Any], Any]  # It is not a `type` alias, so that `help()` shows its definition.


class TransformPipeline:
    """Runs the steps of a transform, keeps a sample's keys aligned, and names the step and the sample in errors."""

    def __init__(
        self, transform: Any, image_keys: Collection[str], mask_keys: Collection[str], scene_ids: list[str] | None
    ) -> None:
        self.steps = _flatten_steps(transform)
        self.scene_ids = scene_ids
        self._aligner = SampleAligner(image_keys, mask_keys)
        self._has_masks = bool(mask_keys)
        # A function may import torchvision during its first call, when its tensors must already be wrapped.
        has_foreign_steps = not all(map(is_geoload_step, self.steps))
        self._may_use_torchvision = has_foreign_steps and find_spec("torchvision") is not None

    def __call__(self, sample: Sample) -> Any:
        """Return the result of all steps."""
        result: Any = dict(sample)
        for step in self.steps:
            result = self.run_step(step, result, sample)
        return unwrap_tv_tensors(result)

    def transform_batch(self, batch: Sample, seeds: list[int] | None, has_views: bool) -> list[Any]:
        """Return the result for each row of `batch`.

        `seeds` has the seed of each row for the generators of torch, NumPy and Python, which are restored afterwards.
        """
        results = []
        with nullcontext() if seeds is None else _restore_generators():
            for row in range(len(batch["scene"])):
                if seeds is not None:
                    _seed_generators(seeds[row])
                sample = {key: tensor[row] for key, tensor in batch.items()}
                results.append(self._transform_views(sample) if has_views else self(sample))
        return results

    def _transform_views(self, sample: Sample) -> Any:
        """Return the result of all steps on each view of `sample`, stacked along a leading axis again."""
        view_count = len(sample["scene"])
        views = [self({key: tensor[view] for key, tensor in sample.items()}) for view in range(view_count)]
        try:
            return default_collate(views)
        except RuntimeError as error:
            raise ArgumentError(
                f"With views={view_count}, `transform` must return the same shapes for each view ({error}). "
                "End it with a step that has a fixed output size."
            ) from error

    def run_step(self, step: Transform, sample: Any, original: Sample) -> Any:
        """Return the result of `step` on `sample`, or raise `StepError`. `original` is the sample before any step."""
        try:
            return self._apply_step(step, sample, original)
        except Exception as error:
            raise _create_step_error(error, step, format_sample_location(original, self.scene_ids)) from error

    def __deepcopy__(self, memo: object) -> Self:
        """Return this pipeline itself. A copy would go through `__getstate__`, which rejects some steps."""
        return self

    def __getstate__(self) -> dict[str, Any]:
        """Return the state without `scene_ids`, which the dataset restores. Name any step that cannot be pickled."""
        hint = "Define its function at the top of a module, or iterate a TileStream, which needs no workers."
        for step in self.steps:
            check_picklable(f"The transform {get_step_name(step)!r}", step, hint)
        return vars(self) | {"scene_ids": None}

    def _apply_step(self, step: Transform, sample: Any, original: Sample) -> Any:
        has_validity = isinstance(sample, Mapping) and "valid" in sample
        if self._has_masks and not has_validity and is_torchvision_step(step):
            raise StepError(
                "comes after a step that dropped `valid`, without which exposed pixels would be labeled as class 0. "
                "Drop it in the last step."
            )
        if not isinstance(sample, Mapping):
            with reject_clamping(StepError):
                return step(sample)
        inputs = self._aligner.wrap_tv_tensors(sample) if self._may_use_torchvision else dict(sample)
        with reject_clamping(StepError):
            result = step(dict(inputs))
        if result is None:
            raise StepError("returned None. Return the sample.")
        if not isinstance(result, Mapping):
            return result
        return self._aligner.align_result(step, inputs, result, original)


def _flatten_steps(transform: Any) -> list[Transform]:
    """Return the steps inside lists, `Compose` and `Sequential`, so that each can be named and aligned."""
    if type(transform).__name__ == "Compose" and is_torchvision_step(transform):
        transform = transform.transforms
    if isinstance(transform, list | tuple) or type(transform) is torch.nn.Sequential:
        return [step for part in transform for step in _flatten_steps(part)]
    if isinstance(transform, RandomAffine):
        raise ArgumentError(f"transform has geoload's {transform!r}. Pass that as `augment`.")
    if not callable(transform) or isinstance(transform, type):
        raise ArgumentError(
            f"transform is {transform!r}. Pass a function of a sample, a transform, or a list of those."
        )
    return [transform]


def _create_step_error(error: Exception, step: Transform, location: str) -> StepError:
    if isinstance(error, StepError):
        return StepError(error.cause, error.step_name or get_step_name(step), location)
    cause = f"raised {type(error).__name__}: {error}"
    if isinstance(error, TypeError | AttributeError):
        cause += " (A step receives a dict. Use torchvision's v2, or `geoload.transforms.Lambda` for the image alone.)"
    return StepError(cause, get_step_name(step), location)


def _seed_generators(seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)


@contextmanager
def _restore_generators() -> Iterator[None]:
    """Restore the global generators of torch, NumPy and Python on exit."""
    torch_state = torch.get_rng_state()
    numpy_state = np.random.get_state()
    python_state = random.getstate()
    try:
        yield
    finally:
        torch.set_rng_state(torch_state)
        np.random.set_state(numpy_state)
        random.setstate(python_state)
