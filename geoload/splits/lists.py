"""Reading of the files that list the scenes of a split."""

import functools
import os

from geoload.catalog.model import Catalog
from geoload.catalog.tables.delimited import read_delimited_text
from geoload.errors import ConfigError
from geoload.filesystems.urls import redact_url
from geoload.splits.list_rows import extract_names
from geoload.utils.formatting import format_suggestion
from geoload.utils.text import normalize_unicode

type ScenesByName = dict[str, set[int]]


def read_split_list(
    address: str, split: str, ids: list[str], scenes_by_name: ScenesByName, split_by_scene: dict[int, str]
) -> None:
    """Add the scenes that the file at `address` lists to `split_by_scene`.

    Published lists name a scene by its id or by one of its files, often with a different directory or suffix. Raise
    `ConfigError` if the list is empty, or if a name is unknown, ambiguous or already in another split.
    """
    document = read_delimited_text(address)
    path = document.path
    find_scenes = functools.partial(_find_scenes, scenes_by_name)
    names = extract_names(document, ids, find_scenes)
    if not names:  # Otherwise the scenes that a failed export omitted would become training data.
        raise ConfigError(f"{path}: lists no scene. Export it again, or remove the split {split!r}.", path=path)
    for index, (line_number, name) in enumerate(names):
        matches = find_scenes(name)
        if not matches:
            reason = f"is no scene or file. {format_suggestion(name, ids)}"
            if index == 0:
                reason += " If it is a title or a header, put the header `scene` above the first scene."
            raise _create_name_error(path, line_number, name, reason)
        if len(matches) > 1:
            raise _create_name_error(path, line_number, name, "matches several scenes. Write the scene's id.")
        existing_split = split_by_scene.setdefault(min(matches), split)
        if existing_split != split:
            reason = f"is also in the split {existing_split!r}. List it in only one split."
            raise _create_name_error(path, line_number, name, reason)


def index_scenes_by_name(catalog: Catalog) -> ScenesByName:
    """Return the scene indices for each scene id, and for each filename without its suffix. Ids take precedence."""
    scenes_by_stem: ScenesByName = {}
    for layer_frames in catalog.layers.values():
        series = layer_frames.layer.series
        scene_indices = series.scene_indices.tolist() if series else range(len(layer_frames.frames))
        for scene, frame in zip(scene_indices, layer_frames.frames, strict=True):
            for product in frame.products:
                raster_files = [asset.file for asset in product.assets]
                vector_files = [asset.file for asset in product.vector_assets]
                for file in raster_files + vector_files:
                    stem = normalize_unicode(_remove_suffix(os.path.basename(file.path)))
                    scenes_by_stem.setdefault(stem, set()).add(scene)
    return scenes_by_stem | {scene_id: {scene} for scene, scene_id in enumerate(catalog.scenes.ids)}


def _find_scenes(scenes_by_name: ScenesByName, name: str) -> set[int]:
    """Return the indices of the scenes that `name` matches as an id, a path or a filename."""
    if name in scenes_by_name:
        return scenes_by_name[name]
    posix_name = name.replace("\\", "/")
    _, _, filename = posix_name.rpartition("/")
    for spelling in (posix_name, _remove_suffix(posix_name), filename, _remove_suffix(filename)):
        if spelling in scenes_by_name:
            return scenes_by_name[spelling]
    return set()


def _remove_suffix(path: str) -> str:
    root, _ = os.path.splitext(path)
    return root


def _create_name_error(path: str, line_number: int, name: str, reason: str) -> ConfigError:
    return ConfigError(f"{path}, line {line_number}: {redact_url(name)!r} {reason}", path=path)
