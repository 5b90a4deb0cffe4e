"""The hashes that identify a dataset."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import Protocol

from geoload.catalog.model import LayerFrames
from geoload.formats.source_file import SourceFile
from geoload.model.fingerprints import Fingerprint, hash_fingerprints
from geoload.model.layer import Layer
from geoload.model.scenes import Scenes
from geoload.splits.rules import SplitRules
from geoload.utils.columnar import collapse_uniform_rows
from geoload.utils.hashing import hash_json
from geoload.utils.types import Array


class Versions(Protocol):
    """The identifiers besides `TileSet.version`. Each may inspect every file, so none is computed at open time."""

    def get_content_version(self) -> str:
        """Return a version that is unchanged when only the permissions or the owner of a file change."""

    def get_format_1_versions(self) -> list[str]:
        """Return each version that a checkpoint of format 1 may have recorded for this data."""


@dataclass(frozen=True)
class RecordedVersions:
    """The versions of a store or a service, as its description gives them."""

    version: str
    format_1_versions: list[str]  # It is empty in a description of format 1, for which `version` applies.

    def get_content_version(self) -> str:
        return self.version

    def get_format_1_versions(self) -> list[str]:
        return self.format_1_versions or [self.version]


@dataclass(frozen=True, eq=False)
class FileVersions:
    """The versions of a dataset that is read from its source files."""

    scenes: Scenes
    layers: Mapping[str, LayerFrames]
    rules: SplitRules
    format_1_rules: SplitRules

    def compute_version(self) -> str:
        """Return `TileSet.version`, which changes whenever a pixel, a name or a setting does."""
        frame_digests = [layer_frames.digests for layer_frames in self.layers.values()]
        return self._compute_digest(frame_digests, attrgetter("version"))

    def get_content_version(self) -> str:
        frame_digests = []
        for layer_frames in self.layers.values():
            fingerprints = (
                frame.get_fingerprint(layer_frames.decode_options, frame.grid.box, SourceFile.read_content_version)
                for frame in layer_frames.frames
            )
            frame_digests.append(hash_fingerprints(fingerprints))
        return self._compute_digest(frame_digests, SourceFile.read_content_version)

    def get_format_1_versions(self) -> list[str]:
        from geoload.tileset.format_1 import compute_source_versions  # The first batch does not need this module.

        candidates = [self.format_1_rules]
        if self._lists_default_splits():
            candidates.append(SplitRules(format=1))
        return compute_source_versions(self.scenes, self.layers, candidates)

    def _lists_default_splits(self) -> bool:
        """Return whether the config's lists are the splits that format 1 gave these scenes without a declaration."""
        from geoload.splits.partition import compute_splits

        rules = self.format_1_rules
        default_rules = SplitRules(format=1)
        if len(rules.listed) < len(self.scenes) or not set(rules.names) <= set(default_rules.names):
            return False
        return not compute_splits(self.scenes, default_rules).list_differences(compute_splits(self.scenes, rules))

    def _compute_digest(self, frame_digests: list[Array], get_file_version: Callable[[SourceFile], str]) -> str:
        layers = []
        for layer_frames, digests in zip(self.layers.values(), frame_digests, strict=True):
            frames_hash = hashlib.blake2b(digests.tobytes()).hexdigest()
            settings = [layer_frames.decode_options.get_fingerprint(), layer_frames.declares_nodata]
            layers.append([_get_layer_fingerprint(layer_frames.layer), settings, frames_hash])
        area_versions = [get_file_version(file) for file in self.rules.areas.values()]
        return hash_json(_get_scenes_fingerprint(self.scenes), layers, self.rules.get_fingerprint(), area_versions)


def _get_scenes_fingerprint(scenes: Scenes) -> Fingerprint:
    """Return what the frames' digests do not cover. They cover the grids."""
    labels = None
    if scenes.labels is not None:
        labels = [scenes.labels.kind, scenes.labels.classes, scenes.labels.values.tolist()]
    footprints = None if scenes.footprints is None else scenes.footprints.tolist()
    return [scenes.ids, labels, footprints]


def _get_layer_fingerprint(layer: Layer) -> Fingerprint:
    """Return what the decode options do not cover. They cover the bands and the dtype."""
    return [
        layer.name,
        layer.kind,
        layer.classes,
        layer.exact_stats,
        layer.share_stats,
        collapse_uniform_rows(layer.scale).tolist(),
        collapse_uniform_rows(layer.offset).tolist(),
        None if layer.series is None else layer.series.times.tolist(),
    ]
