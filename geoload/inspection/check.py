"""`geoload check`: reads a source once and lists all of its errors."""

from collections import Counter

import numpy as np

from geoload.backends.statistics.image_validity import ImageValidity
from geoload.catalog.diagnostics import Diagnostics
from geoload.errors import GeoloadError
from geoload.inspection.check_report import CheckReport, LayerContext, LayerReport
from geoload.inspection.classes import get_class_names, list_scene_classes
from geoload.inspection.file_checks import check_label_alignment, check_unused_masks
from geoload.inspection.image_checks import check_image_values
from geoload.inspection.label_checks import check_label_values
from geoload.inspection.pixel_counts import count_pixels
from geoload.model.scenes import SceneLabels, Scenes
from geoload.tileset.opening import Source, open_with_diagnostics
from geoload.tileset.tileset import TileSet
from geoload.utils.formatting import format_list
from geoload.utils.progress import ProgressCallback, no_progress

# Scenes count as chips of one size if at least this fraction share a shape whose sides are at most this long.
_MIN_COMMON_SHAPE_FRACTION = 0.6
_MAX_CHIP_SIDE = 1024


def check_source(source: Source, progress: ProgressCallback = no_progress) -> CheckReport:
    """Read every pixel of `source`, and return all errors and notes instead of raising the first."""
    diagnostics = Diagnostics(continue_on_error=True)
    try:
        tileset = open_with_diagnostics(diagnostics, source, progress)
    except GeoloadError as error:
        errors = list(dict.fromkeys([*diagnostics.errors, str(error)]))
        return CheckReport(faults=errors, notes=list(diagnostics.notes))
    report = CheckReport(len(tileset.scenes), list(diagnostics.errors), list(tileset.notes))
    _check_scene_shapes(tileset.scenes, report)
    _check_scene_grids(tileset.scenes, report)
    _check_layers(tileset, report, progress)
    if tileset.declares_splits:
        _check_splits(tileset, report)
    report.labels = _count_scene_labels(tileset.scenes.labels)
    report.faults = list(dict.fromkeys(report.faults))
    return report


def _check_scene_shapes(scenes: Scenes, report: CheckReport) -> None:
    """Report the chips whose shape differs from that of most."""
    shapes = [(height, width) for height, width in scenes.shapes.tolist()]
    ((common_shape, common_count),) = Counter(shapes).most_common(1)
    has_outliers = _MIN_COMMON_SHAPE_FRACTION * len(shapes) <= common_count < len(shapes)
    if not has_outliers or max(common_shape) > _MAX_CHIP_SIDE:
        return
    outliers = [
        f"{scene_id!r} ({height} x {width})"
        for scene_id, (height, width) in zip(scenes.ids, shapes, strict=True)
        if (height, width) != common_shape
    ]
    common_height, common_width = common_shape
    report.faults.append(
        f"Most scenes are {common_height} x {common_width} px, but not {format_list(outliers, 20)}. Samples would be "
        "padded or split. Crop those scenes to that size, or exclude them."
    )


def _check_scene_grids(scenes: Scenes, report: CheckReport) -> None:
    """Note if only some scenes have a CRS, or if their pixel sizes differ."""
    if not any(scenes.crs):
        return
    if None in scenes.crs:
        scene_ids = [scene.id for scene in scenes if not scene.grid.crs]
        report.notes.append(f"These scenes have no CRS: {format_list(scene_ids)}.")
    elif scenes.pixel_size is None:
        report.notes.append("Scenes differ in pixel size. Set `resolution` to resample them to one.")


def _check_layers(tileset: TileSet, report: CheckReport, progress: ProgressCallback) -> None:
    """Read and check each layer. Labels count only under valid pixels of the first layer."""
    image_validity = None
    for layer_index, (name, backend) in enumerate(tileset.backends.items()):
        is_first_layer = layer_index == 0
        is_image = backend.layer.kind == "image"
        counts = count_pixels(backend, progress, None if is_image else image_validity)
        if is_first_layer:
            image_validity = ImageValidity(backend, counts.is_tile_complete.take)
        report.faults += counts.read_errors
        context = LayerContext(backend, counts, report)
        if is_image:
            check_image_values(context, is_first_layer)
        else:
            check_label_values(context)
        if backend.files is not None:
            if not is_image and tileset.scenes.footprints is None:
                check_label_alignment(context, backend.files.layer_frames)
            check_unused_masks(context, backend.files.layer_frames)
        _check_date_counts(context)
        report.layers[name] = _summarize_layer(context)


def _check_date_counts(context: LayerContext) -> None:
    series = context.layer.series
    if not series:
        return
    date_counts = np.diff(series.frame_offsets)
    if date_counts.min() != date_counts.max():
        context.add_note(f"scenes have {date_counts.min()} to {date_counts.max()} dates, so pass `steps=N`.")


def _summarize_layer(context: LayerContext) -> LayerReport:
    counts = context.counts
    class_counts = None
    if context.layer.kind == "classes":
        class_names = get_class_names(context.layer.classes, counts.class_counts)
        class_counts = {name: counts.class_counts[class_id] for class_id, name in class_names.items()}
    valid_fraction = int(counts.valid_pixel_counts.sum()) / max(int(counts.pixel_counts.sum()), 1)
    return LayerReport(context.layer.kind, valid_fraction, class_counts)


def _check_splits(tileset: TileSet, report: CheckReport) -> None:
    """Report conflicting or empty splits, and note the scenes that are in none."""
    try:
        splits = tileset.splits
        assigned_indices = set(splits.regions.scenes.tolist())
        unassigned_ids = [
            scene_id for index, scene_id in enumerate(tileset.scenes.ids) if index not in assigned_indices
        ]
        if unassigned_ids:
            report.notes.append(f"These scenes are in no split: {format_list(unassigned_ids, 5)}.")
        for name in splits.names:
            splits.named(name)  # Raises if the split is empty.
    except GeoloadError as error:
        report.faults.append(str(error))


def _count_scene_labels(labels: SceneLabels | None) -> dict[str, int] | None:
    """Return the number of scenes of each class, or None if the scenes have no class labels."""
    if not labels or labels.kind == "regression":
        return None
    counts = Counter(list_scene_classes(labels, slice(None)).tolist())
    return {name: counts[class_id] for class_id, name in get_class_names(labels.classes, counts).items()}
