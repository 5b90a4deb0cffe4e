"""The search for the files that a path, directory or glob names, on a local disk or in S3."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from geoload.catalog.diagnostics import Diagnostics
from geoload.catalog.discovery.name_matching import respell_name
from geoload.catalog.paths import split_pattern
from geoload.errors import SourceError
from geoload.filesystems import s3
from geoload.filesystems.urls import is_s3_url, is_url, redact_url
from geoload.formats.suffixes import RASTER_FORMAT_NAMES, RASTER_SUFFIXES, UNSUPPORTED_RASTER_SUFFIXES
from geoload.utils.formatting import format_list
from geoload.utils.text import normalize_unicode

_ARCHIVE_SUFFIXES = tuple(suffix + extension for suffix in RASTER_SUFFIXES for extension in (".gz", ".zip"))
_PRODUCT_ARCHIVE_SUFFIX = ".safe.zip"
_DOWNLOAD_SUFFIXES = (".part", ".partial", ".crdownload", ".download", ".filepart", "_.gstmp")
# The suffixes of rasters that cannot be read: other formats, archives and unfinished downloads.
OTHER_RASTER_SUFFIXES = (
    *UNSUPPORTED_RASTER_SUFFIXES,
    *_ARCHIVE_SUFFIXES,
    *(suffix + extension for suffix in RASTER_SUFFIXES for extension in _DOWNLOAD_SUFFIXES),
)


def remove_download_suffix(path: str) -> str:
    """Return the final path of an unfinished download, and any other path unchanged."""
    if not path.endswith(_DOWNLOAD_SUFFIXES):
        return path
    return next(path.removesuffix(suffix) for suffix in _DOWNLOAD_SUFFIXES if path.endswith(suffix))


def find_files(
    pattern: str, suffixes: tuple[str, ...], diagnostics: Diagnostics, misspelled_paths: list[str] | None = None
) -> tuple[str, list[str]]:
    """Return the directory that the absolute `pattern` names, and the matching files that have one of `suffixes`.

    A file that is named directly may have any suffix. Unfinished downloads are included. The files that match only
    after `respell_name` are appended to `misspelled_paths`.
    """
    directory, glob = split_pattern(pattern)
    is_s3_directory = is_s3_url(pattern) and not pattern.lower().endswith(suffixes)
    if not glob and not is_s3_directory and not os.path.isdir(directory):
        return redact_url(pattern).rpartition("/")[0], [pattern]
    if glob and not re.search(r"[*?[]", glob):
        has_host_and_port = re.match(r"[^/]+:\d+/", glob)
        hint = "A service URL starts with http://." if has_host_and_port else "Check the path."
        raise SourceError(f"{pattern}: there is no such file or directory. {hint}", path=pattern)
    if glob in ("", "*") or glob.startswith("**"):
        diagnostics.searched_directories.add(directory)

    directory = directory.rstrip("/")
    walker = _GlobWalker(recursive=True, ignore_case=False, misspelled_paths=misspelled_paths)
    paths = list(dict.fromkeys(walker.walk_directory(directory, glob.split("/") if glob else [])))
    supported_paths = [path for path in paths if remove_download_suffix(path).lower().endswith(suffixes)]
    unsupported_names = []
    if suffixes == RASTER_SUFFIXES and len(supported_paths) < len(paths):
        _reject_archives(paths, diagnostics)
        unsupported_names = sorted(
            Path(path).name for path in paths if path.lower().endswith(UNSUPPORTED_RASTER_SUFFIXES)
        )
    if not supported_paths and f"{directory}/zarr.json" in paths:
        raise SourceError(
            f"{pattern}: is a Zarr store, which cannot be a layer's `files`. Open the store itself, without a config.",
            path=pattern,
        )
    if not supported_paths:
        raise _create_no_match_error(pattern, suffixes, unsupported_names)
    if unsupported_names:
        diagnostics.report_warning(
            f"{pattern}: {_describe_unsupported_files(unsupported_names)} To exclude them explicitly, use a glob such "
            "as `**/*.tif`."
        )
    return directory, supported_paths


def walk_files(directory: str, globs: Sequence[str], recursive: bool, ignore_case: bool = False) -> Iterator[str]:
    """Yield the files below `directory` that match `globs`, which has one glob for each path component.

    With `recursive`, a matching directory yields all files below it. Symbolic links are followed. Hidden names, such
    as the `._` files of macOS, match only a glob that starts with a dot. An unfinished download matches if its final
    name does.
    """
    return _GlobWalker(recursive=recursive, ignore_case=ignore_case).walk_directory(directory.rstrip("/"), globs)


def list_children(directory: str) -> list[tuple[str, bool]]:
    """Return the name of each child of `directory`, and whether that child is a directory."""
    if is_s3_url(directory):
        return s3.list_directory(f"{directory}/")
    if is_url(directory):
        raise SourceError(
            f"{redact_url(directory)}: a web server's directories cannot be listed. Name each URL, use `stac`, or fill "
            "every field of a template from `bands` and a `scenes` table.",
            path=redact_url(directory),
        )
    try:
        with os.scandir(f"{directory}/") as children:
            return [(child.name, child.is_dir()) for child in children]
    except OSError as error:
        raise SourceError(
            f"{directory}: cannot be listed ({error.strerror}). Make it readable, or exclude it.", path=directory
        ) from error


@dataclass(frozen=True, kw_only=True)
class _GlobWalker:
    """The options of a directory traversal, as described in `walk_files` and `find_files`."""

    recursive: bool
    ignore_case: bool
    misspelled_paths: list[str] | None = None

    def walk_directory(self, directory: str, globs: Sequence[str], ancestors: tuple[str, ...] = ()) -> Iterator[str]:
        """Yield the matching files. `ancestors` has the real paths of the parents, to detect cycles of links."""
        real_path = directory if is_url(directory) else os.path.realpath(f"{directory}/")
        if real_path in ancestors:
            return
        glob = normalize_unicode(globs[0]) if globs else "**"
        remaining_globs = globs[1:]
        if glob == "**" and remaining_globs:  # `**` also matches zero directories.
            yield from self.walk_directory(directory, remaining_globs, ancestors)
        ancestors = (*ancestors, real_path)
        children = list_children(directory)
        child_names = {name for name, _ in children} if self.misspelled_paths is not None else set()
        for name, is_directory in children:
            if name.startswith(".") and not glob.startswith("."):
                continue
            path = f"{directory}/{name}"
            if is_directory and (glob == "**" or not name):  # `//` in an S3 key counts as one separator.
                yield from self.walk_directory(path, globs, ancestors)
            elif _matches_glob(normalize_unicode(name), glob, is_directory) or (
                self.ignore_case and _matches_glob(name.lower(), glob.lower(), is_directory)
            ):
                yield from self._expand_match(path, is_directory, remaining_globs, ancestors)
            elif self.misspelled_paths is not None and _is_misspelled(normalize_unicode(name), glob, child_names):
                exact_walker = replace(self, misspelled_paths=None)
                self.misspelled_paths.extend(exact_walker._expand_match(path, is_directory, remaining_globs, ancestors))

    def _expand_match(
        self, path: str, is_directory: bool, remaining_globs: Sequence[str], ancestors: tuple[str, ...]
    ) -> Iterable[str]:
        """Return the files for a child whose name matches its glob."""
        if is_directory and (remaining_globs or self.recursive):
            return self.walk_directory(path, remaining_globs, ancestors)
        if not is_directory and not remaining_globs:
            return (path,)
        return ()


def _matches_glob(name: str, glob: str, is_directory: bool) -> bool:
    """Return whether `name` matches `glob`. A file's suffix may differ in case, so `*.tif` matches `a.TIF`."""
    if fnmatchcase(name, glob):
        return True
    if is_directory:
        return False
    stem, suffix = os.path.splitext(remove_download_suffix(name))
    return any(fnmatchcase(stem + variant, glob) for variant in (suffix, suffix.lower(), suffix.upper()))


def _is_misspelled(name: str, glob: str, sibling_names: set[str]) -> bool:
    """Return whether `name` would match `glob` in a spelling that no sibling has."""
    respelled_name = respell_name(name, glob)
    return respelled_name not in sibling_names and fnmatchcase(respelled_name, glob)


def _reject_archives(paths: list[str], diagnostics: Diagnostics) -> None:
    """Report an error if `paths` has a compressed raster or product without its extracted copy."""
    archives = [path for path in paths if path.lower().endswith((*_ARCHIVE_SUFFIXES, _PRODUCT_ARCHIVE_SUFFIX))]
    if not archives:
        return
    product_directories = {path.partition(".SAFE/")[0] + ".SAFE" for path in paths if ".SAFE/" in path}
    existing_paths = product_directories.union(paths)
    unextracted_archives = sorted(path for path in archives if os.path.splitext(path)[0] not in existing_paths)
    if unextracted_archives:
        path = unextracted_archives[0]
        message = (
            f"{path}: is a compressed raster, which cannot be read ({len(unextracted_archives):,} in all). "
            "Extract it, or name only the other files with a glob such as `**/*.tif`."
        )
        diagnostics.report_error(SourceError(message, path=path))


def _describe_unsupported_files(names: list[str]) -> str:
    return f"Only {RASTER_FORMAT_NAMES} files are read, so these were skipped: {format_list(names, 3)}."


def _create_no_match_error(pattern: str, suffixes: tuple[str, ...], unsupported_names: list[str]) -> SourceError:
    file_type = "GeoTIFF" if suffixes == RASTER_SUFFIXES else "vector file"
    hint = "Check the path."
    if unsupported_names:
        hint = f"{_describe_unsupported_files(unsupported_names)} Convert them with `gdal_translate`."
    return SourceError(f"{pattern}: matches no {file_type} ({format_list(suffixes)}). {hint}", path=pattern)
