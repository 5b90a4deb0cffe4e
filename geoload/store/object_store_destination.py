"""Writing a store to S3, where nothing can be renamed.

A first store is written in place. A replacement is staged below `.partial/<build hash>/`, and is copied over the
existing store once it is complete. In both cases the root's `zarr.json` is written last.

The marker object records the state, so that another run can resume:

    "<build hash> in place"   A first store is being written.
    "<build hash>"            A replacement is being staged.
    "<build hash> whole"      The replacement is complete, and is being copied.
    "done"                    Only staging files remain to be deleted.
"""

import json
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import override

from geoload.executors.threads import run_in_threads
from geoload.filesystems import s3
from geoload.filesystems.http_requests import MAX_CONCURRENT_IMAGERY_REQUESTS, MAX_CONCURRENT_STORE_REQUESTS
from geoload.store import ROOT_KEY
from geoload.store.array_names import list_reserved_names
from geoload.store.arrays import ArraySpec
from geoload.store.destination import (
    STAGING_MARKER_NAME,
    STORE_FILENAME_PATTERN,
    Destination,
    LayerShards,
    StagedStore,
    create_concurrent_writer_error,
    create_foreign_files_error,
    select_shards,
)
from geoload.store.index import StoreRoot
from geoload.store.object_store import ObjectStoreBackend
from geoload.store.remote_shard import RemoteShardCache
from geoload.utils.progress import ProgressCallback, no_progress

_STAGING_PREFIX = ".partial/"
STAGING_MARKER_KEY = f"{_STAGING_PREFIX}{STAGING_MARKER_NAME}"
_STAGING_KEY_PATTERN = re.compile(f"{re.escape(_STAGING_PREFIX)}([0-9a-f]{{32}}/.*|{STAGING_MARKER_NAME})")
_REUSED_KEYS_FILENAME = "kept.json"
_UNSTAGED_SUFFIX = " in place"
_COMPLETE_SUFFIX = " whole"
_COPIED_STATE = "done"

# Its arguments are the redacted URL of a store, and a hash that identifies the store's content.
type ShardCacheFactory = Callable[[str, str], RemoteShardCache]


class ObjectStoreDestination(Destination):
    """An `s3://` URL."""

    def __init__(self, url: str, create_shard_cache: ShardCacheFactory) -> None:
        """List the objects below `url`, and finish a replacement that was interrupted while it was being copied.

        `create_shard_cache` provides the local copies through which summaries and existing tiles are read.
        """
        self._backend = ObjectStoreBackend(url)
        self._create_shard_cache = create_shard_cache
        self._keys = s3.list_keys(url)
        if STAGING_MARKER_KEY in self._keys:
            state = self._read_state()
            if state.endswith(_COMPLETE_SUFFIX):
                self._copy_staged_store(_get_staging_prefix(state.removesuffix(_COMPLETE_SUFFIX)))

    @property
    @override
    def backend(self) -> ObjectStoreBackend:
        return self._backend

    @override
    def read_existing_root(self) -> StoreRoot | None:
        store_keys = [key for key in self._keys if not _STAGING_KEY_PATTERN.fullmatch(key)]
        is_unfinished = STAGING_MARKER_KEY in self._keys and ROOT_KEY not in store_keys
        root = None
        directory_names = None
        if store_keys and not is_unfinished:
            root = self._read_replaceable_root()
            directory_names = ["", *list_reserved_names(root.description.layers)]
        for key in store_keys:
            if not _is_store_key(key, directory_names):
                raise create_foreign_files_error(self._backend, [key])
        if root:
            self._backend.page_cache = self._create_shard_cache(str(self._backend), root.build_hash)
        return root

    @override
    def list_reusable_shards(self, shards: LayerShards, progress: ProgressCallback) -> list[int]:
        return _list_complete_shards(self._backend, shards, self._keys, set(), progress)

    @override
    @contextmanager
    def stage_store(self, build_hash: str) -> Iterator[StagedStore]:
        unstaged_state = build_hash + _UNSTAGED_SUFFIX
        is_first_store = all(key.startswith(_STAGING_PREFIX) for key in self._keys)
        if is_first_store or (ROOT_KEY not in self._keys and self._read_state() == unstaged_state):
            state = unstaged_state
            prefix = ""
        else:
            state = build_hash
            prefix = _get_staging_prefix(build_hash)
        self._write_state(state)
        backend = _StagingBackend(self._backend.url, prefix)
        backend.page_cache = self._create_shard_cache(str(backend), uuid.uuid4().hex)
        staged_keys = {key.removeprefix(prefix) for key in self._keys if key.startswith(prefix)}
        yield _StagedObjects(self, backend, state, staged_keys)

    @override
    def remove_staging_files(self) -> None:
        """Delete the marker last, so that an interrupted deletion is still recognized as geoload's."""
        staging_keys = {key for key in self._keys if _STAGING_KEY_PATTERN.fullmatch(key)}
        s3.delete_objects(self._backend.url, list(staging_keys - {STAGING_MARKER_KEY}))
        if STAGING_MARKER_KEY in staging_keys:
            s3.delete_objects(self._backend.url, [STAGING_MARKER_KEY])
        self._keys = self._keys - staging_keys

    def replace_store(self, staged: "_StagingBackend", expected_state: str, root_content: bytes) -> None:
        """Publish a staged store. Raise `StorageError` if another run has changed the marker from `expected_state`."""
        if self._read_state() != expected_state:
            raise create_concurrent_writer_error(self._backend)
        staged.write_file(ROOT_KEY, root_content)
        if staged.prefix:
            staged.write_file(_REUSED_KEYS_FILENAME, json.dumps(sorted(staged.reused_keys)).encode())
            self._write_state(expected_state + _COMPLETE_SUFFIX)
            self._copy_staged_store(staged.prefix)
        else:
            self._keys.add(STAGING_MARKER_KEY)
            self.remove_staging_files()

    def _copy_staged_store(self, prefix: str) -> None:
        """Copy a complete staged store over the existing one. This needs only the bucket, and is idempotent."""
        backend = self._backend
        keys = s3.list_keys(backend.url)
        reused_keys = set(json.loads(backend.read_file(prefix + _REUSED_KEYS_FILENAME)))
        staged_keys = {key.removeprefix(prefix) for key in keys if key.startswith(prefix)}
        new_keys = staged_keys - reused_keys - {_REUSED_KEYS_FILENAME, ROOT_KEY}
        obsolete_keys = [
            key for key in keys - new_keys - reused_keys if STORE_FILENAME_PATTERN.fullmatch(key.partition("/")[2])
        ]

        def copy_object(key: str) -> None:
            s3.copy_object(backend.get_url(prefix + key), backend.get_url(key))

        s3.delete_objects(backend.url, [ROOT_KEY])
        run_in_threads(copy_object, new_keys, MAX_CONCURRENT_IMAGERY_REQUESTS)
        s3.delete_objects(backend.url, obsolete_keys)
        copy_object(ROOT_KEY)
        self._write_state(_COPIED_STATE)
        self._keys = s3.list_keys(backend.url)
        self.remove_staging_files()

    def _read_state(self) -> str:
        return self._backend.read_file(STAGING_MARKER_KEY).decode()

    def _write_state(self, state: str) -> None:
        self._backend.write_file(STAGING_MARKER_KEY, state.encode())


class _StagingBackend(ObjectStoreBackend):
    """The objects below `prefix`. The shards in `reused_keys` remain where the existing store has them."""

    def __init__(self, url: str, prefix: str) -> None:
        super().__init__(url)
        self.prefix = prefix
        self.reused_keys: set[str] = set()

    @override
    def get_url(self, key: str) -> str:
        return super().get_url(key if key in self.reused_keys else self.prefix + key)


class _StagedObjects(StagedStore):
    """A store that is being written to an `ObjectStoreDestination`."""

    def __init__(
        self, destination: ObjectStoreDestination, backend: _StagingBackend, state: str, staged_keys: set[str]
    ) -> None:
        self._destination = destination
        self._backend = backend
        self._state = state
        self._staged_keys = staged_keys  # An interrupted run wrote these.

    @property
    @override
    def backend(self) -> ObjectStoreBackend:
        return self._backend

    @override
    def list_complete_shards(self, shards: LayerShards) -> list[int]:
        return _list_complete_shards(self._backend, shards, self._staged_keys, self._backend.reused_keys, no_progress)

    @override
    def reuse_shard(self, key: str) -> None:
        self._backend.reused_keys.add(key)

    @override
    def publish_store(self, root_content: bytes) -> None:
        self._destination.replace_store(self._backend, self._state, root_content)


def _get_staging_prefix(build_hash: str) -> str:
    return f"{_STAGING_PREFIX}{build_hash}/"


def _is_store_key(key: str, directory_names: list[str] | None) -> bool:
    """Return whether a store may have this key. Without `directory_names`, any array name is possible."""
    directory, _, filename = key.rpartition("/")
    if "/" in directory or not STORE_FILENAME_PATTERN.fullmatch(filename):
        return False
    return directory_names is None or directory in directory_names


def _list_complete_shards(
    backend: ObjectStoreBackend,
    shards: LayerShards,
    listed_keys: set[str],
    verified_keys: set[str],
    progress: ProgressCallback,
) -> list[int]:
    """Read only tags and indexes, since S3 writes an object atomically. `geoload verify` reads the chunks."""

    def has_object(spec: ArraySpec, shard_index: int) -> bool:
        key = spec.get_shard_key(shard_index)
        if key in verified_keys:
            return True
        if key not in listed_keys:
            return False
        return backend.has_shard(spec, shard_index, shards.tiles_per_shard, shards.get_tag(spec, shard_index))

    def is_complete(shard_index: int) -> bool:
        return all(has_object(spec, shard_index) for spec in shards.arrays)

    return select_shards(is_complete, len(shards), progress, MAX_CONCURRENT_STORE_REQUESTS)
