"""`geoload info`: prints a source's scenes, layers, statistics and splits."""

import json
from collections import Counter
from collections.abc import Iterable

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

from geoload.cli.output import print_text
from geoload.errors import AmbiguousSourceError, escape_control_characters
from geoload.inspection.splits import SplitReport, describe_splits
from geoload.model.dataset_description import Description
from geoload.model.layer import Layer
from geoload.model.layer_description import LayerDescription
from geoload.model.scenes import Scenes
from geoload.model.tiling import Tiling
from geoload.tileset.opening import open
from geoload.tileset.tileset import TileSet
from geoload.utils.formatting import format_count, format_date, format_list
from geoload.utils.progress import ProgressCallback, show_progress
from geoload.utils.types import FloatArray


def run_info(source: list[str], as_json: bool) -> None:
    """Print the description of `source`, computing its statistics if they are not cached."""
    with show_progress() as progress:
        tileset = open(source, progress=progress)
        description = _describe_despite_fill(tileset, progress)
        split_reports = describe_splits(tileset)
    if as_json:
        document = description.model_dump(mode="json", exclude={"format_1_versions"})
        document["splits"] = {name: vars(report) for name, report in split_reports.items()}
        print(json.dumps(document, indent=2))
        return
    _print_overview(tileset.scenes, description)
    for name, layer_description in description.layers.items():
        layer = tileset.layers[name]
        if layer.kind == "classes":
            _print_class_layer(layer, layer_description)
        else:
            _print_band_statistics(layer, layer_description)
    print_text("\nSplits:" if description.declares_splits else "\nSplits, by the default fractions:")
    for name, report in split_reports.items():
        print_text(f"  {name:<10}{_format_split(report)}")
    for note in description.notes:
        print_text(f"Note: {note}")


def _describe_despite_fill(tileset: TileSet, progress: ProgressCallback) -> Description:
    """Describe `tileset`. Untagged fill, which the user may be investigating, becomes a note instead of an error."""
    layers = {}
    notes = list(tileset.notes)
    for name, backend in tileset.backends.items():
        try:
            stats = backend.get_stats(progress)
        except AmbiguousSourceError as error:
            stats = backend.compute_unvalidated_stats(progress)
            notes.append(f"The statistics of layer {name!r} include suspected fill, so training rejects them. {error}")
        layers[name] = backend.create_description(stats)
    return tileset.create_description(layers).model_copy(update={"notes": notes})


def _print_overview(scenes: Scenes, description: Description) -> None:
    sample_height, sample_width = description.default_size
    sample_count = len(Tiling(scenes, description.default_size))
    rows = {
        "Dataset": f"{description.name} (version {description.version[:12]})",
        "Scenes": f"{len(scenes):,}: {format_list(scenes.ids, 3)}",
        "Height x width": _format_by_frequency(f"{height} x {width}" for height, width in scenes.shapes.tolist()),
        "CRS": _format_by_frequency(map(_get_crs_name, scenes.crs)),
        "Pixel size": "{:.6g} x {:.6g}".format(*scenes.pixel_size) if scenes.pixel_size else "mixed or unknown",
        "Samples": f"{sample_count:,} of {sample_height} x {sample_width} px by default",
    }
    if description.label:
        rows["Label"] = description.label.kind
        if description.label.classes:
            rows["Label"] += f": {format_list(description.label.classes)}"
    for heading, text in rows.items():
        print_text(f"{heading:<16}{text}")


def _print_class_layer(layer: Layer, description: LayerDescription) -> None:
    stats = description.stats
    if not stats.count[0]:
        summary = "no pixel is labeled"
    elif layer.classes:
        summary = "classes " + format_list((f"{class_id} {name}" for class_id, name in enumerate(layer.classes)), 40)
    else:
        summary = f"classes from {stats.min[0]:g} to {stats.max[0]:g}"
    print_text(f"\nLayer {layer.name}: {summary}.{_format_dates(layer)}")


def _print_band_statistics(layer: Layer, description: LayerDescription) -> None:
    summary = description.dtype
    if description.normalization:
        summary += f", stored as {description.values} ({description.normalization.get('mode', 'provided parameters')})"
    sampled_count = description.stats.tiles
    coverage = "all" if sampled_count == description.tile_count else f"{sampled_count:,} of"
    print_text(
        f"\nLayer {layer.name}: {summary}.{_format_dates(layer)} "
        f"Statistics of {coverage} {description.tile_count:,} tiles, in physical units."
    )
    Console(markup=False, emoji=False, highlight=False).print(_create_band_table(layer, description))


def _create_band_table(layer: Layer, description: LayerDescription) -> Table:
    stats = description.stats
    columns = {}
    for heading, values in {"mean": stats.mean, "std": stats.std, "min": stats.min, "max": stats.max}.items():
        columns[heading] = ["-" if value is None else f"{value:.6g}" for value in values]
    columns["valid pixels"] = [f"{count:,}" for count in stats.count]
    if layer.is_scaled.any():
        columns["scale"] = _format_band_constants(layer.scale)
        columns["offset"] = _format_band_constants(layer.offset)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column("band", overflow="fold")
    for heading in columns:
        table.add_column(heading, justify="right", overflow="fold")
    for row in zip(layer.bands, *columns.values(), strict=True):
        table.add_row(*map(escape_control_characters, row))
    return table


def _format_band_constants(values: FloatArray) -> list[str]:
    """Return the value that each band has in all frames, or "by scene". `values` has the axes (frame, band)."""
    return [f"{column[0]:.6g}" if np.all(column == column[0]) else "by scene" for column in values.T]


def _format_dates(layer: Layer) -> str:
    """Return a sentence about the dates of a time series, after a space, or "" for any other layer."""
    if not layer.series:
        return ""
    date_counts = np.diff(layer.series.frame_offsets)
    count_text = str(date_counts.min())
    if date_counts.max() != date_counts.min():
        count_text += f" to {date_counts.max()}"
    times = layer.series.times
    return f" {count_text} dates a scene, from {format_date(times.min())} to {format_date(times.max())}."


def _format_split(report: SplitReport) -> str:
    if not report.scenes:
        return "empty"
    text = f"{report.share:6.1%} of pixels, in {format_count(report.scenes, 'scene')}"
    if report.classes:
        text += ". " + format_list((f"{name} {fraction:.1%}" for name, fraction in report.classes.items()), 12)
    return text


def _format_by_frequency(items: Iterable[str]) -> str:
    """Return the most frequent of `items` with their counts, or the item alone if all are equal."""
    counts = Counter(items)
    if len(counts) == 1:
        return next(iter(counts))
    return format_list((f"{item} ({count:,})" for item, count in counts.most_common()), 4)


def _get_crs_name(crs: str | None) -> str:
    if crs is None:
        return "none"
    if '"' in crs:  # The first quoted string of WKT is the name.
        return crs.split('"')[1]
    return crs
