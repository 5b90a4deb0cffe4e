"""The size and class balance of each split, for `geoload info`."""

from dataclasses import dataclass

import numpy as np

from geoload.backends.layer_backend import LayerBackend
from geoload.backends.statistics.class_locations import count_classes
from geoload.backends.statistics.image_validity import ImageValidity
from geoload.inspection.classes import get_class_names, list_scene_classes
from geoload.inspection.tile_samples import sample_indices
from geoload.model.regions import Regions
from geoload.tileset.tileset import TileSet
from geoload.utils.types import IntArray

_MAX_COUNTED_TILE_COUNT = 1024  # For each split.


@dataclass(frozen=True)
class SplitReport:
    """The summary of one split. Its field names are keys of `geoload info --json`."""

    scenes: int
    share: float  # The fraction of the pixels that are in any split.
    classes: dict[str, float]  # The fractions of the mask's labeled pixels, or else of the scenes.


def describe_splits(tileset: TileSet) -> dict[str, SplitReport]:
    """Return the summary of each split by name, empty splits included."""
    splits = tileset.splits
    total_area = max(int(splits.regions.areas.sum()), 1)
    reports = {}
    for split_index, name in enumerate(splits.names):
        regions = splits.regions[splits.split_indices == split_index]
        reports[name] = SplitReport(
            scenes=len(np.unique(regions.scenes)),
            share=float(regions.areas.sum() / total_area),
            classes=_compute_class_fractions(tileset, regions) if len(regions) else {},
        )
    return reports


def _compute_class_fractions(tileset: TileSet, regions: Regions) -> dict[str, float]:
    """Return the class balance of the first layer of classes, or else of the scene labels."""
    for backend in tileset.backends.values():
        if backend.layer.kind == "classes":
            return _compute_pixel_fractions(backend, tileset.get_backend(), regions)
    labels = tileset.scenes.labels
    if not labels or labels.kind == "regression":
        return {}
    scene_indices = np.unique(regions.scenes)
    class_ids = list_scene_classes(labels, scene_indices)
    return _sum_fractions_by_class(labels.classes, class_ids, np.ones_like(class_ids), len(scene_indices))


def _compute_pixel_fractions(
    mask_backend: LayerBackend, image_backend: LayerBackend, regions: Regions
) -> dict[str, float]:
    """Return each class's fraction of the labeled pixels under valid imagery, in a sample of the regions' tiles."""
    cells, _ = regions.partition_into_cells(mask_backend.tiling.size)
    sampled_cells = cells[sample_indices(len(cells), _MAX_COUNTED_TILE_COUNT)]
    _, class_ids, pixel_counts = count_classes(mask_backend, sampled_cells, ImageValidity(image_backend).read_windows).T
    return _sum_fractions_by_class(mask_backend.layer.classes, class_ids, pixel_counts, pixel_counts.sum())


def _sum_fractions_by_class(
    declared_names: list[str] | None, class_ids: IntArray, counts: IntArray, total_count: int
) -> dict[str, float]:
    class_names = get_class_names(declared_names, np.unique(class_ids).tolist())
    return {
        name: float(counts[class_ids == class_id].sum() / max(total_count, 1)) for class_id, name in class_names.items()
    }
