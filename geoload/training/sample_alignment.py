"""The alignment of a sample's images, masks, validity and georeferencing across a step that moves pixels."""

from collections.abc import Collection, Mapping
from typing import Any, cast

import torch

from geoload.model.scenes import IGNORE_INDEX
from geoload.training.pixel_tracking import (
    PIXEL_INDEX_KEY,
    create_pixel_index,
    create_resize_mapping,
    find_d4_operation,
    find_original_pixels,
    find_pixel_mapping,
)
from geoload.training.transform_steps import Sample, StepError, is_geoload_step, is_torchvision_step
from geoload.utils.types import Shape

_RESIZE_TRANSFORMS = ("Resize", "RandomResize", "RandomShortestSize", "ScaleJitter")  # They keep the whole extent.


class SampleAligner:
    """Prepares the input of each step, and makes its result consistent.

    An exposed pixel is one that a step created from no input pixel, such as padding or the corner of a rotation.
    """

    def __init__(self, image_keys: Collection[str], mask_keys: Collection[str]) -> None:
        self._image_keys = list(image_keys)
        self._mask_keys = list(mask_keys)
        self._validity_key_by_image = {}
        for image_key in image_keys:
            validity_key = "valid" if image_key == "image" else f"{image_key}_valid"
            if validity_key not in image_keys and validity_key not in mask_keys:  # A layer may have that name.
                self._validity_key_by_image[image_key] = validity_key
        self._validity_keys = list(self._validity_key_by_image.values())

    def wrap_tv_tensors(self, sample: Mapping[str, Any]) -> Sample:
        """Return `sample` with torchvision's tensor types, and with a pixel index that records how pixels move.

        Without those types, torchvision would move only the first tensor.
        """
        from torchvision import tv_tensors

        wrapped = dict(sample)
        valid_mask = sample.get("valid")
        if isinstance(valid_mask, torch.Tensor):
            wrapped[PIXEL_INDEX_KEY] = create_pixel_index(_get_shape(valid_mask), valid_mask.device)
        for key in self._image_keys:
            if torch.is_tensor(wrapped.get(key)):
                wrapped[key] = tv_tensors.Image(wrapped[key])
        for key in (*self._mask_keys, *self._validity_keys, PIXEL_INDEX_KEY):
            if torch.is_tensor(wrapped.get(key)):
                wrapped[key] = tv_tensors.Mask(wrapped[key])
        return wrapped

    def align_result(self, step: object, inputs: Sample, result: Mapping[str, Any], original: Sample) -> Sample:
        """Return the `result` of `step` with exposed pixels invalid and unlabeled, and with `transform` updated.

        `original` is the sample before any step. Keys that a step has added keep their types.
        """
        if not is_torchvision_step(step) and not is_geoload_step(step):
            result = self._complete_d4_operation(inputs, result)
        sample = dict(result)
        pixel_index = sample.pop(PIXEL_INDEX_KEY, None)
        shape_by_key = self._unwrap_pixel_tensors(sample)
        if not shape_by_key:
            return sample

        is_original = None
        if pixel_index is not inputs.get(PIXEL_INDEX_KEY):
            is_original = find_original_pixels(pixel_index, next(iter(shape_by_key.values())))
        for key in shape_by_key.keys() & self._validity_keys:
            sample[key] = sample[key].bool() if is_original is None else sample[key].bool() & is_original
        if "valid" in shape_by_key and result["valid"] is not inputs.get("valid"):
            self._mask_invalid_labels(sample, original)

        affine = sample.get("transform")
        has_moved = _has_moved_pixels(inputs, result, shape_by_key)
        if has_moved and isinstance(affine, torch.Tensor) and _is_unchanged(affine, inputs.get("transform")):
            mapping = _find_step_mapping(step, inputs, pixel_index, is_original)
            sample["transform"] = _compose_transform(affine, mapping)
        return sample

    def _complete_d4_operation(self, inputs: Sample, result: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return `result` with each flip or rotation that a function applied to an image applied to its validity."""
        completed = dict(result)
        for image_key, validity_key in self._validity_key_by_image.items():
            keys = [validity_key, PIXEL_INDEX_KEY] if image_key == "image" else [validity_key]
            stale_keys = [key for key in keys if key in inputs and result.get(key) is inputs[key]]
            before = inputs.get(image_key)
            after = result.get(image_key)
            if not stale_keys or after is before:
                continue
            if not isinstance(before, torch.Tensor) or not isinstance(after, torch.Tensor):
                continue
            operation = find_d4_operation(before, after)
            if operation is not None:
                completed |= {key: operation(inputs[key]) for key in stale_keys}
        return completed

    def _unwrap_pixel_tensors(self, sample: Sample) -> dict[str, Shape]:
        """Make the images, masks and validity of `sample` plain tensors, and return their equal (height, width)."""
        shape_by_key = {}
        for key in (*self._image_keys, *self._mask_keys, *self._validity_keys):
            if torch.is_tensor(sample.get(key)):
                sample[key] = sample[key].as_subclass(torch.Tensor)
                shape_by_key[key] = _get_shape(sample[key])
        if len(set(shape_by_key.values())) > 1:
            raise StepError(
                f"returned tensors of different sizes: {shape_by_key}. Transform them together, or remove unused keys."
            )
        return shape_by_key

    def _mask_invalid_labels(self, sample: Sample, original: Sample) -> None:
        """Mark invalid pixels as unlabeled in each mask of `sample`, where a step fills them with class 0."""
        valid_mask = sample["valid"]
        if valid_mask.all():
            return
        is_invalid = ~valid_mask.reshape(-1, *valid_mask.shape[-2:]).any(dim=0)
        for key in self._mask_keys:
            mask = sample.get(key)
            # A mask with more planes than it had is one-hot, where 0 is no class.
            if not isinstance(mask, torch.Tensor) or mask.shape[:-2].numel() != original[key].shape[:-2].numel():
                continue
            if not mask.dtype.is_signed:
                raise StepError(
                    f"moved a {key} of {mask.dtype}, which cannot mark unlabeled pixels. Convert it in the last step."
                )
            is_regression = original[key].is_floating_point() and mask.is_floating_point()
            sample[key] = mask.masked_fill(is_invalid, torch.nan if is_regression else IGNORE_INDEX)


def get_valid_mask(sample: Mapping[str, Any]) -> torch.Tensor:
    """Return `valid` as bools, without the pixels that an earlier step of the same torchvision container exposed."""
    valid_mask: torch.Tensor = sample["valid"].as_subclass(torch.Tensor).bool()
    is_original = find_original_pixels(sample.get(PIXEL_INDEX_KEY), _get_shape(valid_mask))
    return valid_mask if is_original is None else valid_mask & is_original


def unwrap_tv_tensors(result: Any) -> Any:
    """Return a sample with plain tensors in place of torchvision's subclasses, and any other result unchanged."""
    if not isinstance(result, Mapping):
        return result
    return {key: value.as_subclass(torch.Tensor) if torch.is_tensor(value) else value for key, value in result.items()}


def _get_shape(tensor: torch.Tensor) -> Shape:
    return cast(Shape, tuple(tensor.shape[-2:]))


def _has_moved_pixels(inputs: Sample, result: Mapping[str, Any], shape_by_key: Mapping[str, Shape]) -> bool:
    """Return whether a step replaced both the image and `valid` or, without `valid`, changed the image's size."""
    if "valid" not in shape_by_key and "image" in shape_by_key and torch.is_tensor(inputs.get("image")):
        return shape_by_key["image"] != _get_shape(inputs["image"])
    return all(result[key] is not inputs.get(key) for key in shape_by_key.keys() & {"image", "valid"})


def _is_unchanged(affine: torch.Tensor, input_affine: object) -> bool:
    """Return whether a step passed on its input's `transform`, or a copy of it."""
    return isinstance(input_affine, torch.Tensor) and affine.tolist() == input_affine.tolist()


def _find_step_mapping(
    step: object, inputs: Sample, pixel_index: Any, is_original: torch.Tensor | None
) -> torch.Tensor | None:
    """Return the matrix from the step's output pixels to its input pixels, or None if it cannot be determined."""
    if is_original is None or PIXEL_INDEX_KEY not in inputs:
        return None
    input_height, input_width = _get_shape(inputs[PIXEL_INDEX_KEY])
    if is_torchvision_step(step) and type(step).__name__ in _RESIZE_TRANSFORMS:
        return create_resize_mapping((input_height, input_width), _get_shape(pixel_index))
    return find_pixel_mapping(pixel_index, is_original, input_width)


def _compose_transform(affine: torch.Tensor, mapping: torch.Tensor | None) -> torch.Tensor:
    """Return the six affine coefficients of a step's output, which are NaN if its `mapping` is unknown."""
    if mapping is None:
        return torch.full_like(affine, torch.nan)
    return (affine.view(2, 3) @ mapping.to(affine)).flatten()
