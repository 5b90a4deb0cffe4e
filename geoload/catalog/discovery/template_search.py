"""The search for the files of one path template, and their join to scenes."""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from geoload.catalog.diagnostics import Diagnostics
from geoload.catalog.discovery.entries import FileEntry, SceneFields
from geoload.catalog.discovery.files import remove_download_suffix, walk_files
from geoload.catalog.discovery.near_misses import SkippedFiles, find_misspelled_files, find_zipped_products
from geoload.catalog.discovery.template import FieldValues, PathTemplate
from geoload.catalog.paths import get_relative_path, resolve_path
from geoload.config.location import ConfigLocation
from geoload.errors import ConfigError, SourceError
from geoload.filesystems.urls import is_s3_url, is_url
from geoload.formats.suffixes import RASTER_SUFFIXES
from geoload.model.band_names import normalize_band_name
from geoload.utils.formatting import format_list, format_suggestion

if TYPE_CHECKING:
    from geoload.catalog.tables.scene_table import SceneTable

NO_SCENE_REASON = "belongs to no scene"
_FILE_FIELDS = ("band", "time", "label")  # These describe one file, and are never looked up in the table.
_ID_FIELDS = ("split", "group", "scene")  # Without a table, these form a scene's id.

type _JoinIndex = dict[tuple[str, ...], list[str | None]]  # Scene ids, by the values of the template's join fields.


@dataclass(frozen=True, kw_only=True)
class TemplateSearch:
    """A search for the files below `directory` that match `template`.

    The template's join fields are all but `{band}`, `{time}` and `{label}`. If the scenes are known, a file belongs to
    each scene that has the same values in those fields. Otherwise the fields define the scenes.
    """

    directory: str
    template: PathTemplate
    location: ConfigLocation
    suffixes: tuple[str, ...]
    bands: Collection[str] | None  # The accepted values of `{band}`, or None to accept all.
    diagnostics: Diagnostics
    skipped_files: SkippedFiles  # The search adds to it.

    def find_entries(self, table: "SceneTable | None", scene_fields: SceneFields | None) -> list[FileEntry]:
        """Return an entry for each file and scene. The scenes are those of `table`, or else of `scene_fields`."""
        self._check_field_names(table)
        join_index = self._build_join_index(table.rows if table else scene_fields)
        if self._can_generate_addresses(join_index):
            return list(self._generate_entries(join_index or {(): [None]}))
        addresses = self._list_candidates()
        if join_index is None:
            self._reject_zipped_products(addresses)
        return self._match_files(addresses, join_index)

    @cached_property
    def _join_fields(self) -> list[str]:
        return [name for name in self.template.field_names if name not in _FILE_FIELDS]

    @cached_property
    def _requested_bands(self) -> Collection[str]:
        """The accepted values of `{band}`. It is empty if the template has no such field, or accepts any value."""
        if self.bands and "band" in self.template.field_names:
            return self.bands
        return ()

    def _check_field_names(self, table: "SceneTable | None") -> None:
        known_names = [*_FILE_FIELDS, *(table.columns if table else _ID_FIELDS)]
        for name in self._join_fields:
            if name not in known_names:
                raise ConfigError(
                    f"{self.location}: {{{name}}} is neither a field nor a column of a `scenes` table. "
                    f"{format_suggestion(name, known_names)}",
                    path=self.location.path,
                )

    def _build_join_index(self, scene_fields: SceneFields | None) -> _JoinIndex | None:
        """Return None if the scenes are not known yet, or if the template has no join field."""
        if not self._join_fields or scene_fields is None:
            return None
        join_index: _JoinIndex = {}
        for scene_id, values in scene_fields.items():
            join_key = tuple(values.get(name, "") for name in self._join_fields)
            join_index.setdefault(join_key, []).append(scene_id)
        return join_index

    def _can_generate_addresses(self, join_index: _JoinIndex | None) -> bool:
        """Return whether to fill the template instead of listing directories.

        A web server cannot be listed, and a column may contain whole paths, which a field would not match.
        """
        unknown_fields = set(self.template.field_names)
        if self.bands:
            unknown_fields.discard("band")
        if not unknown_fields.isdisjoint(_FILE_FIELDS) or (unknown_fields and join_index is None):
            return False
        if "*" in self.template.text:
            return False
        if is_url(self.directory) and not is_s3_url(self.directory):  # Here `?` starts a query.
            return True
        if self.template.has_wildcards:
            return False
        return any("/" in value for join_key in join_index or () for value in join_key)

    def _generate_entries(self, join_index: _JoinIndex) -> Iterator[FileEntry]:
        band_file_keys: Collection[str | None] = self._requested_bands or [None]
        for join_key, scene_ids in join_index.items():
            if not all(join_key):  # An empty cell names no file.
                continue
            join_values = dict(zip(self._join_fields, join_key, strict=True))
            for band_file_key in band_file_keys:
                path = self.template.fill_fields(join_values | {"band": band_file_key or ""})
                address = resolve_path(path, self.directory)
                for scene_id in scene_ids:
                    yield FileEntry(address=address, scene_id=scene_id, band_file_key=band_file_key)

    def _list_candidates(self) -> list[str]:
        """Return the files that match the template's glob, in any case and with any accepted suffix."""
        glob = self.template.glob
        stem, suffix = os.path.splitext(glob)
        if suffix in self.suffixes:
            glob = f"{stem}.*"  # This detects a `.tiff` file among `.tif` files.
        accepted_suffixes = (*self.suffixes, suffix) if suffix else self.suffixes
        addresses = dict.fromkeys(walk_files(self.directory, glob.split("/"), recursive=False, ignore_case=True))
        return [address for address in addresses if remove_download_suffix(address).lower().endswith(accepted_suffixes)]

    def _reject_zipped_products(self, addresses: list[str]) -> None:
        archives = find_zipped_products(self.directory, self.template.glob, addresses)
        if archives:
            message = (
                f"{archives[0]}: is a zipped product, which cannot be read ({len(archives):,} in all). Extract it, "
                "or list only the extracted scenes in a `scenes` table."
            )
            self.diagnostics.report_error(SourceError(message, path=archives[0]))

    def _match_files(self, addresses: list[str], join_index: _JoinIndex | None) -> list[FileEntry]:
        """Return the entries of the `addresses` that match, and record why each of the others does not."""
        directory = self.directory.rstrip("/")
        _, template_suffix = os.path.splitext(self.template.glob)
        band_names = set(map(normalize_band_name, self._requested_bands))
        unmatched = self.skipped_files.unmatched
        entries: list[FileEntry] = []
        all_matches: list[FieldValues] = []
        unmatched_paths: dict[str, str] = {}
        acquisitions_by_address: dict[str, set[tuple[str, ...]]] = {}
        for address in addresses:
            path = get_relative_path(remove_download_suffix(address), directory)
            matches = self.template.match_path(path)
            if not matches and (self.suffixes == RASTER_SUFFIXES or address.endswith(template_suffix)):
                unmatched[address] = f"only partly matches {self.template}"
                unmatched_paths[address] = path
            if band_names:
                acquisitions_by_address[address] = set(map(_get_acquisition_key, matches))
                matches = [match for match in matches if normalize_band_name(match["band"]) in band_names]
            all_matches += matches
            if matches and join_index is not None:
                unmatched[address] = NO_SCENE_REASON
                matches = [match for match in matches if self._get_join_key(match) in join_index]
            if len(matches) > 1:
                raise self._create_ambiguity_error(address, matches)
            if matches:
                unmatched.pop(address, None)
                entries += self._create_entries(address, path, matches[0], join_index)
        if acquisitions_by_address:
            self._record_unused_acquisitions(acquisitions_by_address, all_matches)
        if unmatched_paths:
            self._record_misspelled_files(unmatched_paths, all_matches, join_index)
        if not all_matches:
            raise self._create_no_match_error(addresses)
        return entries

    def _get_join_key(self, match: FieldValues) -> tuple[str, ...]:
        return tuple(match[name] for name in self._join_fields)

    def _create_entries(
        self, address: str, relative_path: str, match: FieldValues, join_index: _JoinIndex | None
    ) -> list[FileEntry]:
        """Return an entry for each scene of one matching file."""
        time = self.template.parse_time(match["time"], address) if "time" in match else None
        group_key = relative_path.replace(match["band"], "") if "band" in match else relative_path
        id_fields = {name: match[name] for name in _ID_FIELDS if name in match}
        if join_index is not None:
            scene_ids = join_index[self._get_join_key(match)]
        elif "scene" in id_fields:
            scene_ids = ["/".join(id_fields.values())]
        else:
            scene_ids = [None]
        return [
            FileEntry(
                address=address,
                scene_id=scene_id,
                band_file_key=match.get("band"),
                time=time,
                label=match.get("label"),
                group_key=group_key,
                id_fields=id_fields,
                named_directory=self.directory.rstrip("/"),
            )
            for scene_id in scene_ids
        ]

    def _record_unused_acquisitions(
        self, acquisitions_by_address: dict[str, set[tuple[str, ...]]], matches: list[FieldValues]
    ) -> None:
        """Record the files of each scene or date that has only bands which were not requested."""
        used_acquisitions = set(map(_get_acquisition_key, matches))
        reason = f"is of a scene or date that has none of the bands {format_list(self._requested_bands, 4)}"
        for address, acquisitions in acquisitions_by_address.items():
            if acquisitions and acquisitions.isdisjoint(used_acquisitions):
                self.skipped_files.unmatched[address] = reason

    def _record_misspelled_files(
        self, unmatched_paths: dict[str, str], matches: list[FieldValues], join_index: _JoinIndex | None
    ) -> None:
        scene_values = [dict(zip(self._join_fields, join_key, strict=True)) for join_key in join_index or ()]
        addresses = find_misspelled_files(self.template, unmatched_paths, matches, scene_values)
        message = (
            f"matches {self.template} except for its case, its suffix or its date format, so it would be skipped. "
            "Rename it, or add a template for it to the list under `files`."
        )
        self.skipped_files.misspelled |= dict.fromkeys(addresses, message)

    def _create_ambiguity_error(self, address: str, matches: list[FieldValues]) -> SourceError:
        hint = "Make more of the name literal."
        if "band" in self.template.field_names:
            hint = "List the layer's `bands`, or make more of the name literal."
        return SourceError(
            f"{address}: matches {self.template} in two ways: as {_format_match(matches[0])} and as "
            f"{_format_match(matches[1])}. {hint}",
            path=address,
        )

    def _create_no_match_error(self, addresses: list[str]) -> SourceError:
        message = f"{self.location}: no file in {self.directory} matches {self.template}"
        if self._requested_bands:
            message += f" with a {{band}} among {format_list(self._requested_bands)}"
        message += "."
        if addresses:
            message += f" The nearest is {addresses[0]}."
        if "time" in self.template.field_names:
            message += " Dates other than ISO 8601 and eight digits need a format, as in {time:%Y%j}."
        return SourceError(f"{message} Check the template.", path=self.location.path)


def _get_acquisition_key(match: FieldValues) -> tuple[str, ...]:
    """Return a key that is equal for the band files of one scene and date."""
    return tuple(value for name, value in match.items() if name != "band")


def _format_match(match: FieldValues) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in match.items())
