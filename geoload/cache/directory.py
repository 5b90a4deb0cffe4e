"""The cache directory: its permissions, its locks, and the small JSON results that are saved in it."""

import json
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from crc32c import crc32c

from geoload.utils.atomic_writes import create_atomically, generate_temporary_name, write_atomically
from geoload.utils.file_locks import lock_file
from geoload.utils.hashing import hash_json
from geoload.utils.paths import make_absolute
from geoload.utils.types import PathLike

WRITE_HINT = "Free some space, or set GEOLOAD_CACHE to a writable directory on a larger disk."
ENTRY_SUFFIX = ".geoload"  # Every cache entry that is a single file has this suffix.

HEADERS_DIRECTORY = "headers"  # The headers of source files.
RESULTS_DIRECTORY = "results"  # Statistics, splits and other results that follow from a dataset's version.
PACKS_DIRECTORY = "packs"  # Decoded tiles.
OBJECTS_DIRECTORY = "objects"  # Sparse copies of remote shards.
MANIFESTS_DIRECTORY = "datasets"  # The names of each layer's packs.
_LOCKS_DIRECTORY = "locks"
_LOCK_HASH_DIGITS = 3  # Names share 4,096 lock files of each kind, so that these files never need to be deleted.

# This is the lock order: the holder of a lock may acquire only locks of later kinds.
type LockKind = Literal["percentiles", "stats", "splits", "copy", "pack", "pages", "eviction"]


@dataclass(frozen=True)
class Cache:
    """A cache directory. Every user who may write `root` may use and evict all of its entries, whatever the umask."""

    root: Path

    @classmethod
    def from_environment(cls, directory: PathLike | None = None) -> Self:
        """Return the cache in `directory`, or else in `GEOLOAD_CACHE`, or else in the user's cache directory."""
        root = directory or os.environ.get("GEOLOAD_CACHE")
        if not root:
            import platformdirs  # An explicit directory does not need it.

            root = platformdirs.user_cache_dir("geoload")
        return cls(make_absolute(root))

    def share_paths(self, *paths: Path) -> None:
        """Extend the owner's permissions on each path to the users who may write the cache's root."""
        root_stat = self.root.stat()
        if not _is_shared(root_stat):
            return
        for path in paths:
            with suppress(PermissionError):  # The root's owner need not be a member of its group.
                os.chown(path, -1, root_stat.st_gid)
            mode = stat.S_IMODE(path.stat().st_mode)
            owner_bits = mode & stat.S_IRWXU
            mode |= owner_bits >> 3
            if root_stat.st_mode & stat.S_IWOTH:
                mode |= owner_bits >> 6
            path.chmod(mode)

    def ensure_directory(self, name: str) -> Path:
        """Return a subdirectory, creating it if necessary. Other users never see it before it is shared."""
        path = self.root / name
        if not path.is_dir():
            self.root.mkdir(parents=True, exist_ok=True)
            with create_atomically(path, self.root / generate_temporary_name(ENTRY_SUFFIX)) as temporary_path:
                temporary_path.mkdir()
                self.share_paths(temporary_path)
            path.mkdir(exist_ok=True)  # This raises if a file has the directory's name.
        return path

    def ensure_lock_file(self, name: str) -> Path:
        """Return the path of a lock file, creating it if necessary. Other users never see it before it is shared."""
        path = self.root / _LOCKS_DIRECTORY / name
        if not path.exists():
            directory = self.ensure_directory(_LOCKS_DIRECTORY)
            if _is_shared(self.root.stat()):
                with create_atomically(path, directory / generate_temporary_name(ENTRY_SUFFIX)) as temporary_path:
                    temporary_path.touch()
                    self.share_paths(temporary_path)
            path.open("ab").close()
        return path

    @contextmanager
    def hold_lock(self, kind: LockKind, name: str = "") -> Iterator[None]:
        """Hold an exclusive lock against all threads and processes. Different names may share a lock."""
        with lock_file(self.ensure_lock_file(f"{kind}-{hash_json(name)[:_LOCK_HASH_DIGITS]}")):
            yield

    def get_path(self, directory_name: str, name: str) -> Path:
        """Return the path of an entry that is a single file."""
        return self.root / directory_name / f"{name}{ENTRY_SUFFIX}"

    def load_json(self, directory_name: str, name: str) -> Any:
        """Return the value that `save_json` saved, or None if it is missing or corrupt."""
        try:
            checksum, _, text = self.get_path(directory_name, name).read_bytes().partition(b"\n")
            if int(checksum, 16) != crc32c(text):
                return None
            return json.loads(text)
        except (OSError, ValueError):
            return None

    def save_json(self, directory_name: str, name: str, content: object) -> None:
        """Save a value that can be computed again. Write errors are ignored."""
        text = json.dumps(content).encode()
        with suppress(OSError):
            temporary_path = self.ensure_directory(directory_name) / generate_temporary_name(ENTRY_SUFFIX)
            with write_atomically(self.get_path(directory_name, name), temporary_path):
                temporary_path.write_bytes(b"%08x\n%s" % (crc32c(text), text))
                self.share_paths(temporary_path)

    def mark_used(self, directory_name: str, name: str) -> None:
        """Update an entry's modification time, which postpones its eviction."""
        with suppress(OSError):
            os.utime(self.get_path(directory_name, name))

    def get_or_compute(self, kind: LockKind, version: str, key: object, compute: Callable[[], object]) -> Any:
        """Return a JSON result that follows from a dataset's `version`, calling `compute` if it is not saved.

        Threads and processes that request it meanwhile wait for that one computation.
        """
        name = f"{version}-{hash_json(kind, key)}"
        result = self.load_json(RESULTS_DIRECTORY, name)
        if result is None:
            with ExitStack() as stack:
                with suppress(OSError):  # Without a writable cache, each caller computes the result itself.
                    stack.enter_context(self.hold_lock(kind, name))
                result = self.load_json(RESULTS_DIRECTORY, name)
                if result is None:
                    result = compute()
                    self.save_json(RESULTS_DIRECTORY, name, result)
        self.mark_used(RESULTS_DIRECTORY, name)
        return result


def _is_shared(root_stat: os.stat_result) -> bool:
    """Return whether users other than the owner may write the cache."""
    return bool(root_stat.st_mode & (stat.S_IWGRP | stat.S_IWOTH))
