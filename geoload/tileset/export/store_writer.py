"""Writing any `TileSet` as a self-contained store, resuming and reusing whatever earlier runs have written."""

from geoload.backends.files.file_source import validate_before_tiling
from geoload.backends.store_opener import create_store_backends
from geoload.batching.normalization.resolve import NormalizeArgument
from geoload.cache.directory import Cache
from geoload.cache.pages import PageCache
from geoload.errors import ArgumentError, GeoloadError, TransientError
from geoload.executors.executor import Executor
from geoload.executors.threads import run_in_threads
from geoload.filesystems.urls import is_url, redact_url
from geoload.model.types import Compression, ValueFormat
from geoload.store import ROOT_KEY
from geoload.store.array_names import check_layer_names
from geoload.store.backend import StoreBackend
from geoload.store.destination import Destination, StagedStore
from geoload.store.directory_destination import DirectoryDestination
from geoload.store.file_checksums import find_file_errors
from geoload.store.index import StoreRoot, read_index
from geoload.store.object_store_destination import ObjectStoreDestination
from geoload.tileset.export.layer_writer import WRITE_HINT, write_layer
from geoload.tileset.export.normalization import resolve_layer_normalizations
from geoload.tileset.export.replacement import check_replacement
from geoload.tileset.export.store_export import StoreExport
from geoload.tileset.tileset import TileSet
from geoload.utils.disk import translate_write_errors
from geoload.utils.paths import make_absolute
from geoload.utils.progress import ProgressCallback, no_progress
from geoload.utils.types import PathLike

_MAX_PAGE_CACHE_BYTES = 1 << 30  # This bounds the local copy of a remote store's summaries and reused tiles.
_MAX_CONCURRENT_METADATA_WRITES = 8


def write_store(
    tileset: TileSet,
    store: PathLike,
    *,
    values: ValueFormat = "packed",
    compression: Compression = "none",
    normalize: NormalizeArgument = "zscore",
    threads: int | None = None,
    progress: ProgressCallback = no_progress,
    cluster: Executor | None = None,
    overwrite: bool = False,
) -> int:
    """Write `tileset` as a store. An existing store remains readable until the new one is complete.

    Args:
        tileset: The source, which must hold raw values.
        store: A local path or an `s3://` URL.
        values: "packed" for raw values, or the float dtype in which to store normalized images.
        compression: The codec of the values and validity chunks.
        normalize: The normalization of float32 and float16 values.
        threads: The number of threads that read tiles, in each worker if there is a `cluster`.
        progress: The callback that receives each stage's progress.
        cluster: The executor that writes the shards. By default this process writes them.
        overwrite: Whether to replace a store even if that loses its scenes or moves its splits of format 1.

    Returns:
        The number of tiles that were read from the source, and not reused.

    Raises:
        ArgumentError: If the source or the URL cannot be used with these arguments.
        StorageError: If the store cannot be written, or replacing what is at `store` would lose data.
    """
    destination = create_destination(store)
    _check_source(tileset, destination.backend, values)
    with translate_write_errors(destination.backend, WRITE_HINT):
        existing_root = destination.read_existing_root()
        if not overwrite:
            check_replacement(destination.backend, existing_root, tileset)
        normalizations = {} if values == "packed" else resolve_layer_normalizations(tileset, normalize, progress)
        export = StoreExport(tileset, values, compression, normalizations)
        reusable_shards: dict[str, list[int]] = {}
        if existing_root is None:
            validate_before_tiling(tileset.backends.values())  # An update decodes only the scenes that changed.
        else:
            for name, layer in export.layers.items():
                reusable_shards[name] = destination.list_reusable_shards(layer.shards, progress)
            if _is_up_to_date(destination.backend, existing_root, export, reusable_shards):
                destination.remove_staging_files()
                return 0
            _reuse_existing_tiles(destination.backend, existing_root, export)
        with destination.stage_store(export.build_hash) as staged_store:
            if existing_root is None and not overwrite:  # Staging restores a store that a killed run had renamed.
                check_replacement(destination.backend, destination.read_existing_root(), tileset)
            _reuse_shards(staged_store, export, reusable_shards)
            source_tile_count = 0
            for layer in export.layers.values():
                source_tile_count += write_layer(layer, staged_store, threads, progress, cluster)
            _publish_store(staged_store, export)
    return source_tile_count


def create_destination(store: PathLike) -> Destination:
    """Return the destination for a path or an `s3://` URL. Raise `ArgumentError` for any other URL."""
    address = str(store)
    if not is_url(address):
        return DirectoryDestination(make_absolute(store).resolve())
    if not address.startswith("s3://"):
        redacted_url = redact_url(address)
        raise ArgumentError(
            f"{redacted_url}: a store is written to a disk or to s3://. Pass one of those to -o.", path=redacted_url
        )
    return ObjectStoreDestination(address, _create_page_cache)


def _create_page_cache(store_url: str, build_hash: str) -> PageCache:
    return PageCache(Cache.from_environment(), store_url, build_hash, _MAX_PAGE_CACHE_BYTES)


def _check_source(tileset: TileSet, destination: StoreBackend, values: ValueFormat) -> None:
    """Raise if `tileset` cannot be exported, or if the export would replace its own raw values with normalized ones."""
    backend = tileset.get_backend()
    if values != "packed" and backend.store is not None:
        source = backend.store.store_backend
        source_location = source if source.local_path is None else source.local_path.resolve()
        if str(source_location) == str(destination):
            raise ArgumentError(
                f"{destination}: is the source, and {values} values would replace its raw values. Choose a new path.",
                path=destination,
            )
    check_layer_names(tileset.layers)
    if backend.value_format != "packed":
        raise ArgumentError(
            f"The source holds {backend.value_format} values, already normalized. Tile the imagery or a packed store."
        )


def _is_up_to_date(
    store: StoreBackend, root: StoreRoot, export: StoreExport, reusable_shards: dict[str, list[int]]
) -> bool:
    """Return whether the existing store equals `export`, with every file intact."""
    has_all_shards = all(len(reusable_shards[name]) == len(layer.shards) for name, layer in export.layers.items())
    return root.build_hash == export.build_hash and has_all_shards and not find_file_errors(store, root)


def _reuse_existing_tiles(store: StoreBackend, root: StoreRoot, export: StoreExport) -> None:
    """Let each layer copy its unchanged frames from the existing store, unless that store's index is corrupt."""
    try:
        existing_layers = create_store_backends(store, root, read_index(store, root), Cache.from_environment())
        for name, existing_layer in existing_layers.items():
            if name in export.layers:
                export.layers[name].reuse_tiles_from(existing_layer)
    except TransientError:
        raise
    except GeoloadError:
        return


def _reuse_shards(staged_store: StagedStore, export: StoreExport, reusable_shards: dict[str, list[int]]) -> None:
    for name, shard_indices in reusable_shards.items():
        for shard_index in shard_indices:
            for spec in export.layers[name].shards.arrays:
                staged_store.reuse_shard(spec.get_shard_key(shard_index))


def _publish_store(staged_store: StagedStore, export: StoreExport) -> None:
    """Write the metadata of a staged store that has all of its shards, with the root last."""
    backend = staged_store.backend
    files = export.encode_metadata_files(backend)
    root_content = files.pop(ROOT_KEY)
    run_in_threads(lambda key: backend.write_file(key, files[key]), files, _MAX_CONCURRENT_METADATA_WRITES)
    staged_store.publish_store(root_content)
