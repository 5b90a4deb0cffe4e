"""`geoload preview`: a contact sheet of samples and their labels, with a legend, histograms and a map of the splits."""

import textwrap
from pathlib import Path
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure, SubFigure
from matplotlib.patches import Patch

from geoload.errors import ArgumentError
from geoload.inspection.histograms import count_histogram_rows, draw_histograms
from geoload.inspection.preview_samples import PreviewSamples, read_preview_samples
from geoload.inspection.split_map import draw_split_map
from geoload.model.layer import Layer
from geoload.model.scenes import IGNORE_INDEX
from geoload.rendering.colors import NODATA_COLOR
from geoload.rendering.labels import colorize_classes, colorize_values, create_class_legend, create_value_legend
from geoload.rendering.stretch import ContrastStretch
from geoload.tileset.tileset import TileSet
from geoload.utils.arithmetic import ceil_div
from geoload.utils.disk import translate_write_errors
from geoload.utils.formatting import format_count, format_date
from geoload.utils.types import Array

_SOFTWARE_TAG = "geoload preview"  # It marks a PNG file as one that may be overwritten.
_PNG_METADATA_BYTES = 1024
_WRITE_HINT = "Choose another path with -o."

_FIGURE_WIDTH_INCHES = 14
_FIGURE_TITLE_INCHES = 0.4
_PANEL_TITLE_INCHES = 0.5
_LEGEND_ROW_INCHES = 0.25
_HISTOGRAM_ROW_INCHES = 1.5
_SPLIT_MAP_INCHES = 5.0
_MARGIN_INCHES = 0.3
_MIN_SHEET_COLUMN_COUNT = 3  # Fewer panels in a row do not get wider.
_MAX_SHEET_COLUMN_COUNT = 6
_LEGEND_COLUMN_COUNT = 5
_MAX_UNFILTERED_SIDE = 300  # A larger panel is downsampled, which needs antialiasing.
_MAX_NAME_LENGTH = 30
_LABEL_LINE_LENGTH = 36
_LABEL_OPACITY = 0.65


class _Panel(NamedTuple):
    """One image of the contact sheet."""

    colors: Array  # (y, x, channel)
    title: str


def write_preview(tileset: TileSet, path: Path, count: int, size: int | None, bands: list[str] | None) -> None:
    """Write a PNG of up to `count` samples of `size` px. An existing file is replaced only if it is a preview."""
    if path.suffix.lower() != ".png":
        raise ArgumentError(f"{path}: a preview is a PNG. Pass a name that ends in .png.", path=path)
    if bands and len(bands) not in (1, 3):
        raise ArgumentError(f"--bands has {len(bands)} names. Name one, or three for red, green and blue.")
    with translate_write_errors(path, _WRITE_HINT):
        if path.exists() and _SOFTWARE_TAG.encode() not in path.read_bytes()[:_PNG_METADATA_BYTES]:
            raise ArgumentError(f"{path}: exists, and is not a preview. Choose another name with -o.", path=path)
    samples = read_preview_samples(tileset, count, size, bands)
    # Names come from users' files, so no text may be parsed as TeX.
    with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False, "font.size": 9}):
        figure = _draw_figure(tileset, samples)
        with translate_write_errors(path, _WRITE_HINT):
            figure.savefig(path, dpi=100, metadata={"Software": _SOFTWARE_TAG})


def _draw_figure(tileset: TileSet, samples: PreviewSamples) -> Figure:
    sample_count = len(samples.windows)
    panels = [panel for index in range(sample_count) for panel in _create_panels(tileset, samples, index)]
    panels_per_sample = len(panels) // sample_count
    samples_per_row = min(max(1, _MAX_SHEET_COLUMN_COUNT // panels_per_sample), sample_count)
    column_count = samples_per_row * panels_per_sample
    row_count = ceil_div(len(panels), column_count)
    panel_inches = _FIGURE_WIDTH_INCHES / max(column_count, _MIN_SHEET_COLUMN_COUNT)
    legend_patches = _create_legend_patches(tileset, samples)
    image_backends = [tileset.backends[image.name] for image in samples.images]

    heights = [
        row_count * (panel_inches + _PANEL_TITLE_INCHES) + _MARGIN_INCHES,
        ceil_div(len(legend_patches), _LEGEND_COLUMN_COUNT) * _LEGEND_ROW_INCHES + _MARGIN_INCHES,
        count_histogram_rows(image_backends) * _HISTOGRAM_ROW_INCHES + _FIGURE_TITLE_INCHES,
    ]
    if tileset.declares_splits:
        heights.append(_SPLIT_MAP_INCHES)
    figure = Figure(figsize=(_FIGURE_WIDTH_INCHES, sum(heights) + _FIGURE_TITLE_INCHES), layout="constrained")
    figure.suptitle(_format_figure_title(tileset, samples))
    sections = list(figure.subfigures(len(heights), 1, squeeze=False, height_ratios=heights).flat)
    sheet_section, legend_section, histogram_section, *_ = sections
    _draw_contact_sheet(sheet_section, panels, row_count, column_count)
    legend_section.legend(handles=legend_patches, loc="center", ncols=_LEGEND_COLUMN_COUNT, frameon=False)
    draw_histograms(histogram_section, image_backends)
    if tileset.declares_splits:
        draw_split_map(sections[-1], tileset)
    return figure


def _format_figure_title(tileset: TileSet, samples: PreviewSamples) -> str:
    height, width = samples.windows.size
    captions = "; ".join(f"{image.name} shows {', '.join(image.band_names)}" for image in samples.images)
    return f"{tileset.name}: {format_count(len(samples.windows), 'sample')} of {height} x {width} px. {captions}"


def _create_panels(tileset: TileSet, samples: PreviewSamples, sample_index: int) -> list[_Panel]:
    """Return one sample's panels: each date of each image layer, and then each label layer."""
    panels = []
    for image in samples.images:
        for date_index, colors in enumerate(image.colors[sample_index]):
            title = image.name
            if image.times is not None and not np.isnan(image.times[sample_index, date_index]):
                title += f", {format_date(image.times[sample_index, date_index])}"
            panels.append(_Panel(colors, title))
    first_panel = panels[0]
    for name in samples.label_names:
        colors = _overlay_labels(first_panel.colors, tileset.layers[name], samples.batch[name], sample_index)
        panels.append(_Panel(colors, name))

    title_lines = _describe_sample(tileset, samples, sample_index)
    if samples.images[0].times is not None:
        title_lines.append(first_panel.title)
    panels[0] = _Panel(first_panel.colors, "\n".join(title_lines))
    return panels


def _overlay_labels(image_colors: Array, layer: Layer, batch_labels: Array, sample_index: int) -> Array:
    """Return the first date of one sample's labels, blended over a gray version of its image."""
    labels = batch_labels[sample_index].reshape(-1, *batch_labels.shape[-2:])[0]
    if layer.kind == "classes":
        label_colors = colorize_classes(labels)
    else:
        label_colors = colorize_values(labels, ContrastStretch.from_range(batch_labels))
    gray = image_colors.mean(axis=-1, keepdims=True)
    is_labeled = np.isfinite(labels) & (labels != IGNORE_INDEX)
    return np.where(is_labeled[..., None], (1 - _LABEL_OPACITY) * gray + _LABEL_OPACITY * label_colors, gray)


def _describe_sample(tileset: TileSet, samples: PreviewSamples, sample_index: int) -> list[str]:
    """Return title lines with a sample's scene id, its origin unless that is (0, 0), and its scene label."""
    scene_index = samples.batch["scene"][sample_index]
    scene_id = tileset.scenes.ids[scene_index]
    if len(scene_id) >= _MAX_NAME_LENGTH:
        scene_id = f"{scene_id[:13]}...{scene_id[-13:]}"
    lines = [scene_id]
    row, column = samples.batch["origin"][sample_index]
    if row or column:
        lines.append(f"row {row}, column {column}")
    if tileset.scenes.labels:
        label_text = tileset.scenes.labels.format_label(scene_index)
        lines += textwrap.wrap(label_text, _LABEL_LINE_LENGTH, max_lines=2, placeholder=" ...")
    return lines


def _create_legend_patches(tileset: TileSet, samples: PreviewSamples) -> list[Patch]:
    """Return the legend of missing data, and of the classes or the range of values that the samples hold."""
    patches = [Patch(facecolor=NODATA_COLOR, label="no data")]
    for name in samples.label_names:
        layer = tileset.layers[name]
        labels = samples.batch[name]
        if layer.kind == "values":
            for entry in create_value_legend(ContrastStretch.from_range(labels), entry_count=2):
                patches.append(Patch(facecolor=tuple(entry.color), label=f"{name}: {entry.value:g}"))
        else:
            class_ids = [class_id for class_id in np.unique(labels).tolist() if class_id != IGNORE_INDEX]
            for entry in create_class_legend(layer, class_ids):
                text = f"{name}: {entry.value} {entry.class_name[:_MAX_NAME_LENGTH]}"
                patches.append(Patch(facecolor=tuple(entry.color), label=text))
        patches.append(Patch(facecolor="gray", label=f"{name}: unlabelled"))
    return patches


def _draw_contact_sheet(figure: SubFigure, panels: list[_Panel], row_count: int, column_count: int) -> None:
    all_axes = list(figure.subplots(row_count, column_count, squeeze=False).flat)
    for axes in all_axes:
        axes.set_axis_off()
    for axes, panel in zip(all_axes, panels, strict=False):
        is_downsampled = max(panel.colors.shape) > _MAX_UNFILTERED_SIDE
        axes.imshow(panel.colors, interpolation="antialiased" if is_downsampled else "nearest")
        axes.set_title(panel.title, fontsize=8)
