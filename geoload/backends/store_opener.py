"""Opening a store, in a local directory or behind a URL."""

import math
from copy import copy
from functools import partial

from geoload.backends.layer_backend import LayerBackend, get_stored_dtype
from geoload.backends.local_store import LocalStoreSource
from geoload.backends.object_store import ObjectStoreSource
from geoload.backends.opened_dataset import OpenContext, OpenedDataset, report_split_conflict
from geoload.backends.statistics.computed import ComputedStatistics
from geoload.backends.store_layer import StoreLayer, StoreStatistics
from geoload.cache.directory import Cache
from geoload.cache.pages import PageCache
from geoload.errors import SourceError
from geoload.filesystems import s3
from geoload.filesystems.urls import is_s3_url
from geoload.model.layer import Layer
from geoload.model.layer_description import LayerDescription
from geoload.model.scenes import Scenes
from geoload.store.backend import DirectoryBackend, StoreBackend
from geoload.store.index import StoreIndex, StoreRoot, read_index, read_root
from geoload.store.object_store import ObjectStoreBackend
from geoload.store.object_store_destination import STAGING_MARKER_KEY
from geoload.utils.paths import make_absolute

# This does not depend on the machine, because it decides the order of a shuffled stream.
DEFAULT_LOCAL_CACHE_BYTES = 52 * 10**9


def open_local_store(path: str, context: OpenContext) -> OpenedDataset:
    """Open the store in the directory `path`."""
    store_backend = DirectoryBackend(make_absolute(path))
    return _open_store(store_backend, read_root(store_backend), context)


def open_remote_store(url: str, context: OpenContext) -> OpenedDataset | None:
    """Open the store at `url`. Return None if there is none and `url` may be a directory of imagery."""
    store_backend = ObjectStoreBackend(url)
    is_s3 = is_s3_url(url)
    if not _has_file(store_backend, "zarr.json"):
        if is_s3 and _has_file(store_backend, STAGING_MARKER_KEY):
            raise create_unfinished_store_error(store_backend)
        if not str(store_backend).endswith(".zarr"):
            return None
        if is_s3:
            s3.list_directory(url)  # Raises a more specific error for a missing bucket or for bad credentials.
        raise SourceError(
            f"{store_backend}: there is no store at this URL, or reading it is not permitted. Check the URL.",
            path=store_backend,
        )
    root = read_root(store_backend)
    max_bytes = context.options.local_cache_bytes
    if max_bytes is None:
        max_bytes = DEFAULT_LOCAL_CACHE_BYTES
    total_bytes = sum(map(_count_stored_bytes, root.description.layers.values()))
    store_backend.page_cache = PageCache(context.cache, str(store_backend), root.build_hash, max_bytes, total_bytes)
    return _open_store(store_backend, root, context)


def create_store_backends(
    store_backend: StoreBackend, root: StoreRoot, index: StoreIndex, cache: Cache
) -> dict[str, LayerBackend]:
    """Return the backend of each layer of a store, by layer name."""
    return {
        name: _create_backend(store_backend, root, index.scenes, layer, cache) for name, layer in index.layers.items()
    }


def create_unfinished_store_error(store: object) -> SourceError:
    """Return the error for a store whose `geoload tile` run was interrupted."""
    return SourceError(f"{store}: is an unfinished store. Run the same `geoload tile` again to finish it.", path=store)


def _open_store(store_backend: StoreBackend, root: StoreRoot, context: OpenContext) -> OpenedDataset:
    index = read_index(store_backend, root)
    if context.diagnostics.continue_on_error:
        from geoload.splits.stored_conflicts import find_stored_conflict  # Only `geoload check` needs it.

        conflict = root.description.split_details.conflict or find_stored_conflict(index, root)
        report_split_conflict(conflict, str(store_backend), context.diagnostics)
    backends = create_store_backends(store_backend, root, index, context.cache)
    split_loader = partial(copy, index.splits) if index.splits else None
    return OpenedDataset.from_description(root.description, index.scenes, backends, split_loader)


def _create_backend(
    store_backend: StoreBackend, root: StoreRoot, scenes: Scenes, layer: Layer, cache: Cache
) -> LayerBackend:
    frames = layer.get_frames(scenes)
    store = StoreLayer(store_backend, root, frames, layer)
    source: LocalStoreSource | ObjectStoreSource
    if isinstance(store_backend, ObjectStoreBackend):
        source = ObjectStoreSource(store, store_backend)
    else:
        source = LocalStoreSource(store)
    description = root.description.layers[layer.name]
    computed_statistics = ComputedStatistics(cache, source.shard_reader.read_summaries)
    return LayerBackend(
        layer=layer,
        frames=frames,
        tiling=store.tiling,
        version=root.description.version,
        source=source,
        statistics=StoreStatistics(store_backend, description.stats.to_stats(), computed_statistics),
        value_format=description.values,
        normalization=description.normalization,
        store=store,
        shards=source.shards,
    )


def _count_stored_bytes(description: LayerDescription) -> int:
    """Return the size of a layer's values before compression."""
    value_count = description.tile_count * len(description.bands) * math.prod(description.tile_shape)
    return value_count * get_stored_dtype(description.dtype, description.values).itemsize


def _has_file(store_backend: StoreBackend, key: str) -> bool:
    try:
        store_backend.read_file(key)
    except FileNotFoundError:
        return False
    return True
