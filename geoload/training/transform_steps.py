"""The steps of a user's `transform`: their names, their origin, and the error that they raise."""

from collections.abc import Mapping
from typing import Any

from geoload.errors import ArgumentError

type Sample = dict[str, Any]


class StepError(ArgumentError):
    """A step of a transform failed.

    A step raises it with a cause alone. Its caller raises it again with the step's name and the sample's location.
    """

    def __init__(self, cause: str, step_name: str | None = None, location: str | None = None) -> None:
        super().__init__(f"The transform {step_name!r}, on {location}: {cause}" if step_name else cause)
        self.cause = cause
        self.step_name = step_name


def get_step_name(step: object) -> str:
    """Return the `name` of a step, or else the name of its function or class."""
    return str(getattr(step, "name", None) or getattr(step, "__name__", type(step).__name__))


def format_sample_location(sample: Mapping[str, Any], scene_ids: list[str] | None = None) -> str:
    """Return the scene, row and column of `sample` for a message. Without `scene_ids`, the scene is an index."""
    scene_index = int(sample["scene"])
    scene = repr(scene_ids[scene_index]) if scene_ids else scene_index
    row, column = sample["origin"].tolist()
    return f"scene {scene} at row {row}, column {column}"


def is_geoload_step(step: object) -> bool:
    """Return whether `step` is an instance of one of `geoload.transforms`, none of which moves pixels."""
    return type(step).__module__.startswith("geoload.")


def is_torchvision_step(step: object) -> bool:
    """Return whether the class of `step`, or one of its bases, is torchvision's."""
    return any(cls.__module__.startswith("torchvision") for cls in type(step).__mro__)
