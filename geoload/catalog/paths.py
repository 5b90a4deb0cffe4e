"""Operations on the paths, URLs and patterns that a config contains."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from geoload.errors import SourceError
from geoload.filesystems.http_requests import MAX_DOCUMENT_BYTES, fetch_file
from geoload.filesystems.urls import is_s3_url, is_url
from geoload.utils.paths import make_absolute
from geoload.utils.regular_files import reject_special_file

_S3_WILDCARD = re.compile("[*?{]")
_HTTP_WILDCARD = re.compile("[*{]|[?].*[{]")  # Here `?` starts the query, which may contain a field.


def resolve_path(path: str, base_directory: str) -> str:
    """Return `path` as an absolute path or a URL. A relative path starts from `base_directory`, which may be a URL."""
    path = os.path.expanduser(path)
    if is_url(path):
        return path
    path = _replace_backslashes(path, base_directory)
    if is_url(base_directory) and not path.startswith("/"):
        return f"{base_directory.rstrip('/')}/{path.removeprefix('./')}"
    return str(make_absolute(Path(base_directory, path)))


def split_pattern(pattern: str) -> tuple[str, str]:
    """Split an absolute `pattern` into its literal directory and the remainder.

    An existing local directory is literal even if its name contains brackets. If the whole pattern is literal, it is
    returned as the directory, and the remainder is empty.
    """
    if is_url(pattern):
        wildcard_regex = _S3_WILDCARD if is_s3_url(pattern) else _HTTP_WILDCARD
        wildcard = wildcard_regex.search(pattern)
        if wildcard is None:
            return pattern, ""
        separator_index = pattern.rfind("/", 0, wildcard.start())
        return pattern[:separator_index], pattern[separator_index + 1 :]
    if os.path.lexists(pattern):
        return pattern, ""
    directory = next(parent for parent in Path(pattern).parents if os.path.isdir(parent))
    return str(directory), str(Path(pattern).relative_to(directory))


def find_common_directory(directories: list[str]) -> str:
    """Return the deepest directory that contains all `directories`, which are paths or URLs."""
    common_components = []
    for components in zip(*(directory.split("/") for directory in set(directories)), strict=False):
        if len(set(components)) > 1:
            break
        common_components.append(components[0])
    return "/".join(common_components)


def get_relative_path(path: str, directory: str) -> str:
    """Return `path` relative to `directory`. `//` in an S3 key counts as one separator."""
    relative_path = path.removeprefix(f"{directory}/")
    if "//" not in path:
        return relative_path
    return re.sub(":?//+", "/", relative_path).lstrip("/")


def drop_apple_double_files(paths: Sequence[str]) -> list[str]:
    """Return `paths` without the `._` metadata files of macOS, which `Path.glob` lists, unless no path would remain."""
    data_paths = [path for path in paths if not path.rpartition("/")[2].startswith("._")]
    return data_paths or list(paths)


def read_document(address: str) -> bytes:
    """Return the content of a small file or URL, such as a table or a STAC document."""
    if is_url(address):
        return fetch_file(address).content
    try:
        if reject_special_file(address).st_size > MAX_DOCUMENT_BYTES:
            raise SourceError(f"{address}: is over {MAX_DOCUMENT_BYTES:,} bytes. Split it.", path=address)
        return Path(address).read_bytes()
    except OSError as error:
        raise SourceError(f"{address}: cannot be read ({error.strerror}). Check the path.", path=address) from error


def _replace_backslashes(path: str, base_directory: str) -> str:
    """Return `path` with slashes for Windows separators, unless a file or directory has a backslash in its name."""
    if "\\" not in path:
        return path
    prefix, _, suffix = path.partition("\\")
    if os.path.lexists(Path(base_directory, prefix + "\\" + suffix.partition("/")[0])):
        return path
    return os.path.expanduser(path.replace("\\", "/"))
