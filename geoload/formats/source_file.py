"""The identity and version of a local or remote source file. This module does not import rasterio."""

import os
from dataclasses import dataclass, field
from typing import Self

from geoload.errors import SourceError
from geoload.filesystems.http_requests import fetch_file
from geoload.filesystems.replicas import are_versions_equivalent
from geoload.filesystems.urls import is_url, redact_url
from geoload.formats.sidecar_names import SidecarFinder, filter_existing, list_content_sidecars, probe_sidecars
from geoload.utils.hashing import hash_json
from geoload.utils.regular_files import reject_special_file


@dataclass(frozen=True)
class SourceFile:
    """One version of a file.

    Attributes:
        path: The local path or the redacted URL. It holds no secret, and does not change when a signature is renewed.
        version: A token that changes whenever the file or one of its sidecars does.
        address: The path or URL by which the file is opened. It may hold a secret, so the repr omits it.
        sidecars: The paths of the sidecars that `version` covers.
    """

    path: str
    version: str
    address: str = field(repr=False, compare=False)
    sidecars: tuple[str, ...] = field(default=(), repr=False, compare=False)

    def __str__(self) -> str:
        return self.path

    @classmethod
    def from_address(cls, address: str, sidecar_finder: SidecarFinder | None = None) -> Self:
        """Return the current version of a file. With many files, `sidecar_finder` saves most of the system calls."""
        if is_url(address):
            return cls(redact_url(address), fetch_file(address, 0).version, address)
        try:
            sidecars = sidecar_finder.find_sidecars(address) if sidecar_finder else probe_sidecars(address)
            version = _compute_local_version(address, sidecars)
        except UnicodeEncodeError as error:
            raise SourceError(
                f"{address}: its name is outside the locale's encoding, {error.encoding}. Set LANG=C.UTF-8.",
                path=address,
            ) from error
        return cls(address, version, address, tuple(sidecars))

    def read_content_version(self) -> str:
        """Return a version that omits the inode's change time, so that `chmod` and `chown` do not alter it."""
        if is_url(self.address):
            return self.version
        statuses = _stat_with_sidecars(self.address, self._find_current_sidecars())
        return hash_json(sorted({(status.st_size, status.st_mtime_ns, status.st_ino) for status in statuses}))

    def check_unchanged(self) -> None:
        """Raise `SourceError` if the file's current version differs from `version`."""
        if is_url(self.address):
            is_unchanged = are_versions_equivalent(self.address, self.version, fetch_file(self.address, 0).version)
        else:
            is_unchanged = _compute_local_version(self.address, self._find_current_sidecars()) == self.version
        if not is_unchanged:
            raise SourceError(
                f"{self.path}: changed after the source was opened. Open the source again.", path=self.path
            )

    def _find_current_sidecars(self) -> list[str]:
        """Return the existing sidecars, except for new georeferencing ones, which reading pixels does not use."""
        return filter_existing({*self.sidecars, *list_content_sidecars(self.address)})


def _compute_local_version(path: str, sidecars: list[str]) -> str:
    """Return a hash that changes whenever the file or a sidecar does."""
    statuses = _stat_with_sidecars(path, sidecars)
    # This is a set because a case-insensitive file system finds one sidecar under two names.
    states = {(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino) for status in statuses}
    return hash_json(sorted(states))


def _stat_with_sidecars(path: str, sidecars: list[str]) -> list[os.stat_result]:
    """Return the status of `path` and of each sidecar, omitting empty files."""
    try:
        statuses = [reject_special_file(name) for name in (path, *sidecars)]
    except OSError as error:
        raise SourceError(
            f"{path}: cannot be read ({error.strerror}). Restore it, or exclude it from the source.", path=path
        ) from error
    # Opening a GeoPackage can create an empty write-ahead log beside it.
    return [status for status in statuses if status.st_size]
