"""The join of all layers by scene id, which determines the scenes and the files that each of them uses."""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from geoload.catalog.diagnostics import Diagnostics
from geoload.catalog.discovery.entries import FileEntry, SceneFields, assign_scene_ids
from geoload.catalog.discovery.finder import FileFinder
from geoload.catalog.discovery.layer_source import LayerSource, add_quality_files, discover_layer
from geoload.catalog.discovery.template_search import NO_SCENE_REASON
from geoload.catalog.paths import resolve_path
from geoload.catalog.tables.class_table import normalize_class_value
from geoload.config.location import ConfigLocation
from geoload.config.model import Config
from geoload.errors import ConfigError, GeoloadError, SourceError
from geoload.filesystems.urls import redact_url
from geoload.utils.formatting import format_list
from geoload.utils.text import get_natural_sort_key

if TYPE_CHECKING:
    from geoload.catalog.tables.scene_table import SceneTable

_LABEL_COLUMN_PATTERN = r"(labels?|class(es)?|target|category)(_name|_id)?"


def discover_layers(
    config: Config,
    location: ConfigLocation,
    base_directory: str,
    source_name: str,
    diagnostics: Diagnostics,
    unused_layer_names: Collection[str] = (),
) -> tuple[list[str], list[LayerSource]]:
    """Return the scene ids in natural order, and the layers in the order of the config.

    The layers in `unused_layer_names` are omitted, and their files may be absent.
    """
    finder = _create_finder(config, base_directory, diagnostics)
    first_layer, scene_fields = _discover_first_layer(config, location, finder, source_name)
    finder.scene_fields = finder.table.rows if finder.table else scene_fields
    extra_layers = [
        discover_layer(name, layer_config, location.join_key("layers", name), finder, scene_fields)
        for name, layer_config in config.layers.items()
        if name != first_layer.name and name not in unused_layer_names
    ]
    unused_entries = _find_unused_entries(config, unused_layer_names, location, finder, scene_fields)
    first_layer = add_quality_files(first_layer, scene_fields)
    extra_layers = [add_quality_files(layer, scene_fields) for layer in extra_layers]

    claimed_entries = [entry for layer in extra_layers for entry in layer.all_entries] + unused_entries
    first_layer = _drop_claimed_entries(first_layer, claimed_entries)
    scene_ids = _collect_scene_ids(first_layer)
    for layer in extra_layers:
        _reject_unjoined_vector_files(layer, scene_ids)
    if finder.table:
        _check_scene_table(finder.table, first_layer, scene_ids)
        scene_ids &= finder.table.rows.keys()
    first_layer = first_layer.select_scenes(scene_ids)
    extra_layers = [layer.select_scenes(scene_ids) for layer in extra_layers]

    used_addresses = {entry.address for entry in (*first_layer.all_entries, *claimed_entries)}
    _report_misspelled_files(finder, used_addresses)
    # This precedes the warnings, because a missing file is more informative than the skipped file that was intended.
    for layer in extra_layers:
        if not layer.entries:
            raise layer.create_missing_file_error(min(scene_ids, key=get_natural_sort_key, default=None))
    _report_unmatched_files(finder, used_addresses)
    return sorted(scene_ids, key=get_natural_sort_key), [first_layer, *extra_layers]


def _create_finder(config: Config, base_directory: str, diagnostics: Diagnostics) -> FileFinder:
    table = None
    if config.scenes:
        from geoload.catalog.tables.scene_table import read_scene_table

        table = read_scene_table(resolve_path(config.scenes, base_directory))
    root_directory = resolve_path(config.root, base_directory) if config.root else base_directory
    return FileFinder(root_directory, table, diagnostics)


def _discover_first_layer(
    config: Config, location: ConfigLocation, finder: FileFinder, source_name: str
) -> tuple[LayerSource, SceneFields]:
    """Return the first layer with a scene id in each entry, and the fields that its paths give each scene."""
    name, layer_config = next(iter(config.layers.items()))
    layer = discover_layer(name, layer_config, location.join_key("layers", name), finder, None)
    entries = assign_scene_ids(layer.all_entries, source_name)
    scene_fields = {entry.scene_id: {"scene": entry.scene_id, **entry.id_fields} for entry in entries if entry.scene_id}
    band_entry_count = len(layer.entries)
    return replace(layer, entries=entries[:band_entry_count], quality_entries=entries[band_entry_count:]), scene_fields


def _find_unused_entries(
    config: Config,
    layer_names: Collection[str],
    location: ConfigLocation,
    finder: FileFinder,
    scene_fields: SceneFields,
) -> list[FileEntry]:
    """Return the files of layers that are not opened, so that they are not mistaken for scenes. Ignore all errors."""
    entries = []
    for name in layer_names:
        silent_finder = FileFinder(
            finder.base_directory, finder.table, Diagnostics(continue_on_error=True), finder.scene_fields
        )
        with suppress(GeoloadError):
            entries += discover_layer(name, config.layers[name], location, silent_finder, scene_fields).entries
    return entries


def _drop_claimed_entries(first_layer: LayerSource, claimed_entries: list[FileEntry]) -> LayerSource:
    """Remove the files that another layer assigns to a different scene, unless the table lists their scene.

    For example, `{scene}.tif` also matches `a_mask.tif` and `dem.tif`, which other layers name more specifically.
    """
    table = first_layer.finder.table
    listed_scene_ids = table.rows if table else {}
    scene_by_address = {entry.address: entry.scene_id for entry in claimed_entries}
    entries = [
        entry
        for entry in first_layer.entries
        if scene_by_address.get(entry.address, entry.scene_id) == entry.scene_id or entry.scene_id in listed_scene_ids
    ]
    return replace(first_layer, entries=entries or first_layer.entries)


def _collect_scene_ids(first_layer: LayerSource) -> set[str]:
    """Return the scenes that have a band file. A quality band counts, so that its scene's missing bands are errors."""
    quality_band_entries = [entry for entry in first_layer.quality_entries if entry.band_file_key]
    return {entry.scene_id for entry in (*first_layer.entries, *quality_band_entries) if entry.scene_id}


def _reject_unjoined_vector_files(layer: LayerSource, scene_ids: set[str]) -> None:
    """Raise `ConfigError` if vector files are named after the scenes but joined by footprint.

    That join would rasterize one scene's labels into every other scene of the same area.
    """
    if not layer.config.is_vector:
        return
    file_names = [entry.address.rpartition("/")[2] for entry in layer.entries if entry.scene_id is None]
    stems = {os.path.splitext(name)[0] for name in file_names}
    if len(stems) > 1 and stems <= {scene_id.rpartition("/")[2] for scene_id in scene_ids}:
        raise ConfigError(
            f"{layer.location.join_key('files')}: the files are named after the scenes. Join them with {{scene}}.",
            path=layer.location.path,
        )


def _check_scene_table(table: "SceneTable", first_layer: LayerSource, scene_ids: set[str]) -> None:
    """Report a misnamed label column and the rows without a file, and record the files without a row."""
    finder = first_layer.finder
    if "label" not in table.columns:
        for column in table.columns:
            if re.fullmatch(_LABEL_COLUMN_PATTERN, column):
                finder.diagnostics.report_warning(
                    f"{table.path}: the column {column!r} gives no labels. If it should, rename it to `label`."
                )
    finder.skipped_files.unmatched |= {
        entry.address: NO_SCENE_REASON for entry in first_layer.entries if entry.scene_id not in table.rows
    }
    for scene_id in table.rows:
        if scene_id in scene_ids:
            continue
        message = f"{first_layer.create_missing_file_error(scene_id)} It is on {table.format_row_location(scene_id)}."
        padded_address = _find_zero_padded_file(scene_id, finder)
        if padded_address:
            message += (
                f" {redact_url(padded_address)} has leading zeros, which a spreadsheet may have dropped: save the "
                "column as text."
            )
        finder.diagnostics.report_error(SourceError(message, path=table.path))


def _find_zero_padded_file(scene_id: str, finder: FileFinder) -> str | None:
    """Return a skipped file whose path contains a numeric `scene_id` with leading zeros, such as 007 for 7."""
    if not scene_id.isdigit():
        return None
    for address in finder.skipped_files.unmatched:
        for digits in re.findall("[0-9]+", address.removeprefix(finder.base_directory)):
            if digits != scene_id and normalize_class_value(digits) == scene_id:
                return address
    return None


def _report_misspelled_files(finder: FileFinder, used_addresses: set[str]) -> None:
    message_by_address = finder.skipped_files.misspelled
    for address in sorted(message_by_address.keys() - used_addresses):
        path = redact_url(address)
        finder.diagnostics.report_error(SourceError(f"{path}: {message_by_address[address]}", path=path))


def _report_unmatched_files(finder: FileFinder, used_addresses: set[str]) -> None:
    """Emit one warning for each reason for which files are skipped."""
    skipped_files = finder.skipped_files
    paths_by_reason: dict[str, list[str]] = {}
    for address in sorted(skipped_files.unmatched.keys() - used_addresses - skipped_files.misspelled.keys()):
        path = redact_url(address).removeprefix(f"{finder.base_directory}/")
        paths_by_reason.setdefault(skipped_files.unmatched[address], []).append(path)
    for reason, paths in paths_by_reason.items():
        finder.diagnostics.report_warning(f"Skipped, as each {reason}: {format_list(paths, 3)}.")
