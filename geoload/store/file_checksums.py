"""The checksums that tie a store's metadata and unsharded arrays to its root. A root of format 1 has none."""

import hashlib
from functools import partial

import numpy as np

from geoload.errors import SourceError, TransientError
from geoload.executors.threads import map_in_threads
from geoload.filesystems.http_requests import MAX_CONCURRENT_IMAGERY_REQUESTS
from geoload.store.backend import StoreBackend
from geoload.store.index import RESTORE_HINT, StoreRoot
from geoload.store.shard import CHECKSUM_BYTES
from geoload.utils.types import Array

_DIGEST_BYTES = 16


def compute_file_checksum(content: bytes) -> str:
    """Return a file's hash. CRC32C is unsuitable, since it is equal for all chunks that end with their own."""
    return hashlib.blake2b(content, digest_size=8).hexdigest()


def read_digest_array(store: StoreBackend, root: StoreRoot, name: str) -> Array:
    """Return the array `name` as uint8 (row, 16). Raise `SourceError` unless it belongs to `root`."""
    from numcodecs import Zstd

    chunk = _read_checked_file(store, root, f"{name}/c.0.0")
    return np.frombuffer(Zstd().decode(chunk[:-CHECKSUM_BYTES]), np.uint8).reshape(-1, _DIGEST_BYTES)


def view_digests_as_strings(digests: Array) -> Array:
    """Return uint8 (row, 16) digests as (row,) byte strings, which NumPy can sort and compare."""
    return np.ascontiguousarray(digests).view(f"S{_DIGEST_BYTES}").reshape(-1)


def find_file_errors(store: StoreBackend, root: StoreRoot) -> list[str]:
    """Return a message for each file that `root` lists and that is missing or has other content."""
    messages = map_in_threads(
        partial(_get_file_error, store, root), root.file_checksums, MAX_CONCURRENT_IMAGERY_REQUESTS
    )
    return [message for message in messages if message]


def _get_file_error(store: StoreBackend, root: StoreRoot, key: str) -> str | None:
    try:
        _read_checked_file(store, root, key)
    except TransientError:
        raise
    except SourceError as error:
        return str(error)
    return None


def _read_checked_file(store: StoreBackend, root: StoreRoot, key: str) -> bytes:
    path = f"{store}/{key}"
    try:
        content = store.read_file(key)
    except OSError as error:
        raise SourceError(f"{path}: is missing or unreadable. {RESTORE_HINT}", path=path) from error
    if compute_file_checksum(content) != root.file_checksums.get(key):
        raise SourceError(f"{path}: is corrupt, or belongs to another store. {RESTORE_HINT}", path=path)
    return content
