"""Resolution of a list of paths, directories, globs and templates to file entries."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from geoload.catalog.diagnostics import Diagnostics
from geoload.catalog.discovery.entries import FileEntry, SceneFields
from geoload.catalog.discovery.files import find_files
from geoload.catalog.discovery.near_misses import SkippedFiles, find_stale_downloads
from geoload.catalog.discovery.template import FIELD_REGEX, PathTemplate
from geoload.catalog.discovery.template_search import TemplateSearch
from geoload.catalog.paths import drop_apple_double_files, resolve_path, split_pattern
from geoload.config.location import ConfigLocation
from geoload.errors import ConfigError
from geoload.filesystems.urls import redact_url

if TYPE_CHECKING:
    from geoload.catalog.tables.scene_table import SceneTable


@dataclass
class FileFinder:
    """Finds the files of a source's layers, and records the files that their patterns skip."""

    base_directory: str
    table: "SceneTable | None"
    diagnostics: Diagnostics
    scene_fields: SceneFields = field(default_factory=dict)  # From the table, or else from the first layer's paths.
    skipped_files: SkippedFiles = field(default_factory=SkippedFiles)

    def find_entries(
        self,
        patterns: Sequence[str],
        location: ConfigLocation,
        suffixes: tuple[str, ...],
        bands: Collection[str] | None,
        scene_fields: SceneFields | None,
    ) -> list[FileEntry]:
        """Return the entries of the files that match any of `patterns`, sorted by address.

        A template matches only the `bands` and the scenes in `scene_fields`. None does not restrict it.
        """
        unique_entries: dict[tuple[str, str | None], FileEntry] = {}
        for relative_pattern in drop_apple_double_files(patterns):
            pattern = resolve_path(relative_pattern, self.base_directory)
            directory, remainder = split_pattern(pattern)
            if FIELD_REGEX.search(remainder):
                search = TemplateSearch(
                    directory=directory,
                    template=PathTemplate(remainder),
                    location=location,
                    suffixes=suffixes,
                    bands=bands,
                    diagnostics=self.diagnostics,
                    skipped_files=self.skipped_files,
                )
                entries = search.find_entries(self.table, scene_fields)
            else:
                entries = self._find_glob_entries(pattern, remainder, suffixes)
            stale_addresses = find_stale_downloads([entry.address for entry in entries if entry.address != pattern])
            unique_entries |= {
                (entry.address, entry.scene_id): entry for entry in entries if entry.address not in stale_addresses
            }
        _check_same_fields(unique_entries.values(), location)
        return sorted(unique_entries.values(), key=lambda entry: entry.address)

    def format_expected_path(self, pattern: str, scene_id: str | None, band_file_key: str | None) -> str:
        """Return `pattern` with its known fields filled, to name a missing file in a message."""
        scene_values = self.scene_fields.get(scene_id or "") or {"scene": scene_id or "{scene}"}
        field_values = {**scene_values, "band": band_file_key or "{band}"}
        directory, remainder = split_pattern(resolve_path(pattern, self.base_directory))
        if not remainder:
            return redact_url(directory)
        return redact_url(resolve_path(PathTemplate(remainder).fill_fields(field_values), directory))

    def _find_glob_entries(self, pattern: str, glob: str, suffixes: tuple[str, ...]) -> list[FileEntry]:
        """Return the entries for a pattern without fields. `glob` is its part after the literal directory."""
        misspelled_paths: list[str] = []
        directory, addresses = find_files(pattern, suffixes, self.diagnostics, misspelled_paths)
        message = (
            f"matches {glob} except for its case or its suffix, so it would be skipped. Rename it, or add a glob for "
            "it to the list of patterns. To skip it, put the letter that differs in brackets, as in `*_[S]2.tif` or "
            "`*.ti[f]`."
        )
        self.skipped_files.misspelled |= {path: message for path in misspelled_paths if path.lower().endswith(suffixes)}
        return [
            FileEntry(address=address, group_key=redact_url(address), named_directory=directory)
            for address in addresses
        ]


def _check_same_fields(entries: Collection[FileEntry], location: ConfigLocation) -> None:
    field_combinations = {
        (entry.scene_id is None, entry.band_file_key is None, entry.time is None) for entry in entries
    }
    if len(field_combinations) > 1:
        raise ConfigError(
            f"{location}: the patterns have different fields. Use the same fields in all of them.", path=location.path
        )
