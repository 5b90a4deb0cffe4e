"""The text of each scene's label, from the `scenes` table or from the `{label}` field of its paths."""

from geoload.catalog.discovery.entries import FileEntry
from geoload.catalog.discovery.layer_source import LayerSource
from geoload.config.location import ConfigLocation
from geoload.config.model import Config
from geoload.errors import ConfigError, SourceError
from geoload.filesystems.urls import redact_url


def collect_label_texts(
    first_layer: LayerSource, scene_ids: list[str], config: Config, location: ConfigLocation
) -> dict[str, str] | None:
    """Return the unparsed label of each of `scene_ids`, or None if the source has no scene labels."""
    table = first_layer.finder.table
    if table and "label" in table.columns:
        text_by_scene = {scene_id: row["label"] for scene_id, row in table.rows.items()}
    else:
        text_by_scene = _collect_path_labels(first_layer.entries)
    if not text_by_scene:
        _reject_label_keys(config, location)
        return None
    if config.mosaic:
        raise ConfigError(
            f"{location.join_key('mosaic')}: a mosaic is one scene, so its scenes' labels would be lost. Remove it.",
            path=location.path,
        )
    return {scene_id: text_by_scene.get(scene_id, "") for scene_id in scene_ids}


def _collect_path_labels(entries: list[FileEntry]) -> dict[str, str]:
    text_by_scene: dict[str, str] = {}
    for entry in entries:
        if not entry.scene_id or not entry.label:
            continue
        first_label = text_by_scene.setdefault(entry.scene_id, entry.label)
        if first_label != entry.label:
            path = redact_url(entry.address)
            raise SourceError(
                f"{path}: scene {entry.scene_id!r} is under the labels {entry.label!r} and {first_label!r}. If these "
                "are two scenes, write `*` instead of {scene}.",
                path=path,
            )
    return text_by_scene


def _reject_label_keys(config: Config, location: ConfigLocation) -> None:
    for key, value in (("classes", config.classes), ("label_kind", config.label_kind)):
        if value:
            raise ConfigError(
                f"{location.join_key(key)}: applies to scene labels, and there are none. Add {{label}} to the first "
                "layer's template or a `label` column to `scenes`. The classes of a mask go under its layer.",
                path=location.path,
            )
