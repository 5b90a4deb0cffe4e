"""Opening source files: rasters, a STAC file or a config."""

import os
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath

from geoload.backends.files.file_source import create_file_backend
from geoload.backends.opened_dataset import OpenContext, report_split_conflict
from geoload.cache.directory import Cache
from geoload.catalog.diagnostics import Diagnostics
from geoload.catalog.paths import find_common_directory, resolve_path, split_pattern
from geoload.config.location import ConfigLocation
from geoload.config.model import Config, LayerConfig
from geoload.errors import ArgumentError
from geoload.filesystems.urls import is_url, redact_url
from geoload.formats.suffixes import VECTOR_SUFFIXES
from geoload.splits.directory_rules import apply_split_directories
from geoload.splits.rules import SplitRules, read_split_rules
from geoload.tileset.split_details import FileSplitDetails, load_splits
from geoload.tileset.tileset import TileSet
from geoload.tileset.versions import FileVersions
from geoload.utils.paths import make_absolute
from geoload.utils.progress import ProgressCallback

_CONFIG_SUFFIXES = (".yaml", ".yml")
_STAC_SUFFIXES = (".json", ".geojson")


@dataclass(frozen=True)
class ModelInputs:
    """What a trained model needs of source files. Other layers and the config's splits are ignored."""

    extra_layers: list[str]  # The layers besides the first.
    resolution: list[float] | None  # It replaces the config's.


def is_document(location: str) -> bool:
    """Return whether a path or URL names a config or a STAC file. Raise `ArgumentError` for a remote config."""
    if not _has_suffix(location, _CONFIG_SUFFIXES):
        return _has_suffix(location, _STAC_SUFFIXES)
    if is_url(location):
        url = redact_url(location)
        raise ArgumentError(f"{url}: a config must be a local file. Download it.", path=url)
    return True


def open_files(locations: list[str], context: OpenContext, model_inputs: ModelInputs | None) -> TileSet:
    """Open one config, one STAC file, or any number of rasters, directories and patterns."""
    if _has_suffix(locations[0], _CONFIG_SUFFIXES):
        from geoload.config.loading import load_config  # Other sources do not need YAML or pydantic.

        path = make_absolute(locations[0])
        config, config_location = load_config(path)
        base_directory = path.parent
        default_name = path.stem
    else:
        config = _create_single_layer_config(locations)
        config_location = ConfigLocation(redact_url(locations[0]))
        base_directory = Path.cwd()
        default_name = _derive_name(locations)
    return open_config(
        config,
        config_location,
        str(base_directory),
        default_name,
        context.cache,
        context.progress,
        context.diagnostics,
        model_inputs,
    )


def open_config(
    config: Config,
    location: ConfigLocation,
    base_directory: str,
    default_name: str,
    cache: Cache,
    progress: ProgressCallback,
    diagnostics: Diagnostics,
    model_inputs: ModelInputs | None = None,
) -> TileSet:
    """Catalog the files that `config` names relative to `base_directory`, and return them as a `TileSet`."""
    from geoload.catalog.builder import build_catalog  # Stores and services do not need the catalog.

    extra_layers = None
    if model_inputs is not None:
        config = replace(config, resolution=model_inputs.resolution or config.resolution)
        extra_layers = model_inputs.extra_layers
    name = config.name or default_name
    catalog = build_catalog(config, location, base_directory, name, cache, progress, diagnostics, extra_layers)
    if model_inputs is None:
        config_rules = read_split_rules(config, location, base_directory, catalog)
    else:
        config_rules = SplitRules(directories=False)
    rules = apply_split_directories(config_rules, catalog)
    format_1_rules = config_rules.to_format_1()
    versions = FileVersions(catalog.scenes, catalog.layers, rules, format_1_rules)
    version = versions.compute_version()
    split_details = FileSplitDetails(
        scenes=catalog.scenes,
        first_layer=next(iter(catalog.layers.values())),
        rules=rules,
        format_1_rules=format_1_rules,
        cache=cache,
        version=version,
    )
    if diagnostics.continue_on_error:
        report_split_conflict(split_details.conflict, location.path, diagnostics)
    backends = {
        layer_name: create_file_backend(catalog.scenes, layer_frames, cache, version)
        for layer_name, layer_frames in catalog.layers.items()
    }
    return TileSet(
        name=catalog.name,
        version=version,
        versions=versions,
        scenes=catalog.scenes,
        notes=catalog.notes,
        backends=backends,
        declares_splits=rules.is_declared,
        split_loader=partial(load_splits, catalog.scenes, rules, cache, version),
        split_details=split_details,
    )


def _has_suffix(location: str, suffixes: tuple[str, ...]) -> bool:
    return redact_url(location).lower().endswith(suffixes)


def _create_single_layer_config(locations: list[str]) -> Config:
    """Return the config of a STAC file or of rasters. It skips validation, which would delay the first batch."""
    if _has_suffix(locations[0], _STAC_SUFFIXES):
        return Config(layers={"image": LayerConfig(stac=locations[0])})
    vector_locations = [redact_url(location) for location in locations if location.lower().endswith(VECTOR_SUFFIXES)]
    if vector_locations:
        raise ArgumentError(
            f"{vector_locations[0]}: names vector files. Open imagery, and add these to its config as a `mask` layer.",
            path=vector_locations[0],
        )
    return Config(layers={"image": LayerConfig(files=locations)})


def _derive_name(locations: list[str]) -> str:
    """Return the last component without wildcards of the path that `locations` have in common."""
    working_directory = str(Path.cwd())
    literal_paths = []
    for location in locations:
        literal_path, _ = split_pattern(resolve_path(redact_url(location), working_directory))
        literal_paths.append(literal_path)
    common_path = PurePosixPath(find_common_directory(literal_paths))
    name = common_path.name if os.path.isdir(common_path) else common_path.stem
    return name or "dataset"
