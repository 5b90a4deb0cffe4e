"""The naming and counting of classes, which the reports share."""

from collections.abc import Iterable

import numpy as np

from geoload.model.scenes import IGNORE_INDEX, SceneLabels
from geoload.utils.types import IntArray


def get_class_names(declared_names: list[str] | None, class_ids: Iterable[int]) -> dict[int, str]:
    """Return the name of each declared class by id. If none is declared, each of `class_ids` is named by its id."""
    if declared_names:
        return dict(enumerate(declared_names))
    return {class_id: str(class_id) for class_id in sorted(class_ids)}


def list_scene_classes(labels: SceneLabels, scene_indices: IntArray | slice) -> IntArray:
    """Return the class ids of the selected scenes, with one element for each label that a scene has."""
    values = labels.values[scene_indices]
    if labels.kind == "multi":
        _, class_ids = np.nonzero(values)
        return class_ids
    return np.asarray(values[values != IGNORE_INDEX])
