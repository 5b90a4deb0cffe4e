"""The warning for a `size` that leaves much of each sample as padding."""

import warnings

import numpy as np

from geoload.errors import GeoloadWarning
from geoload.model.scenes import Scenes
from geoload.model.splits import Split
from geoload.utils.types import Shape

_USER_STACK_LEVEL = 4  # This is the caller of the `TileDataset` constructor.


def warn_about_padding(size: Shape, scenes: Scenes, split: Split | None) -> None:
    """Warn if the scenes are at most half of `size`, or the blocks of `split` are under three quarters of it."""
    max_scene_shape = scenes.shapes.max(axis=0)
    if (2 * max_scene_shape <= size).all() and size != scenes.default_size:
        cause = f"the scenes have at most {tuple(max_scene_shape.tolist())} px"
        _emit_warning(size, cause, "Omit `size`: it resizes nothing.")
    elif split:
        max_block_shape = split.regions.shapes.max(axis=0)
        min_scene_shape = scenes.shapes[split.regions.scenes].min(axis=0)
        if (max_block_shape < np.minimum(size, min_scene_shape) * 3 // 4).any():
            cause = f"the split {split.name!r} has blocks of at most {tuple(max_block_shape.tolist())} px"
            _emit_warning(size, cause, "Reduce `size`, or raise `block` under `split` in a config.")


def _emit_warning(size: Shape, cause: str, hint: str) -> None:
    message = f"size is {size}, and {cause}, so much of each sample is padding. {hint}"
    warnings.warn(message, GeoloadWarning, stacklevel=_USER_STACK_LEVEL)
