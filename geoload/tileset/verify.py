"""Verification of every checksum of a store, or of a source's tiles in the cache."""

from dataclasses import dataclass, field

from geoload.backends.layer_backend import LayerBackend
from geoload.errors import ArgumentError, GeoloadError, StorageError
from geoload.executors.threads import map_in_threads
from geoload.store.file_checksums import find_file_errors
from geoload.tileset.tileset import TileSet
from geoload.utils.progress import ProgressCallback


@dataclass
class VerifyResult:
    """The result of a verification. The field names are the keys of `geoload verify --json`."""

    shards: int = 0  # The number of shards that were verified.
    repaired: list[str] = field(default_factory=list)  # A message for each corruption that was repaired.
    faults: list[str] = field(default_factory=list)  # A message for each error that remains.


def verify_tileset(tileset: TileSet, progress: ProgressCallback) -> VerifyResult:
    """Verify all existing shards, and rebuild those that are corrupt in the cache.

    Raise `ArgumentError` for a dataset of a service, whose shards are on the server.
    """
    result = VerifyResult()
    store = tileset.get_backend().store
    if store is not None:
        result.faults += find_file_errors(store.store_backend, store.root)
    for backend in tileset.backends.values():
        _verify_layer(backend, tileset.name, result, progress)
    return result


def _verify_layer(backend: LayerBackend, dataset_name: str, result: VerifyResult, progress: ProgressCallback) -> None:
    """Verify and repair the shards of one layer, and add the outcome to `result`."""
    shards = backend.shards
    if shards is None:
        raise ArgumentError(f"{dataset_name}: has no shards on this machine. Run `geoload verify` on the server.")
    shard_indices = shards.list_existing_shards()
    for verified_count, corruptions in enumerate(map_in_threads(shards.find_corruptions, shard_indices), 1):
        for corruption in corruptions:
            try:
                shards.repair_shard(corruption)
                if shards.find_corruptions(corruption.shard_index):
                    raise StorageError(f"{corruption} {shards.repair_hint}", path=corruption.path)
                result.repaired.append(str(corruption))
            except GeoloadError as error:
                result.faults.append(str(error))
        progress("shards", verified_count, len(shard_indices))
    result.shards += len(shard_indices)
