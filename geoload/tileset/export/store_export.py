"""The content of a new store: its layers, the hashes that identify it, and its metadata files."""

from geoload.model.normalization import Normalization
from geoload.model.types import Compression, ValueFormat
from geoload.store import FORMAT_VERSION, ROOT_KEY
from geoload.store.backend import StoreBackend
from geoload.store.file_checksums import compute_file_checksum
from geoload.store.index import StoreIndex, StoreRoot
from geoload.store.index_writer import ZarrFiles, write_columns, write_root
from geoload.tileset.export.layer_export import LayerExport
from geoload.tileset.format_1 import compute_float_store_version
from geoload.tileset.tileset import TileSet
from geoload.utils.hashing import hash_json


def create_store_index(tileset: TileSet) -> StoreIndex:
    """Return the index of a store of `tileset`. Default splits are not stored."""
    return StoreIndex(tileset.scenes, tileset.layers, tileset.splits if tileset.declares_splits else None)


class StoreExport:
    """A store that is being written. Two exports with the same `build_hash` produce the same arrays."""

    def __init__(
        self,
        tileset: TileSet,
        value_format: ValueFormat,
        compression: Compression,
        normalizations: dict[str, Normalization],
    ) -> None:
        """Lay out the store. `normalizations` has the layers whose values are stored as `value_format`."""
        self._tileset = tileset
        self._value_format = value_format
        self._compression = compression
        self._index = create_store_index(tileset)
        self.layers = {
            name: LayerExport(tileset, name, value_format, compression, normalizations.get(name))
            for name in tileset.layers
        }
        self._normalizations = [layer.normalization for layer in self.layers.values()]
        self._version = tileset.version
        if value_format != "packed":
            self._version = hash_json(tileset.version, value_format, self._normalizations)
        shard_ids = [layer.shards.shard_ids.tobytes().hex() for layer in self.layers.values()]
        training_directory = tileset.split_details.training_directory  # It depends on files outside the source.
        self.build_hash = hash_json(
            FORMAT_VERSION, self._version, tileset.name, compression, shard_ids, training_directory
        )

    def encode_metadata_files(self, store: StoreBackend) -> dict[str, bytes]:
        """Return all files but the shards, by key. `store` must hold the shards, whose summaries give statistics."""
        from zarr.core.buffer import cpu

        root = self._create_root(store)
        files: ZarrFiles = {}
        for layer in self.layers.values():
            for spec in layer.shards.arrays:
                metadata = spec.encode_metadata(layer.tile_count, layer.shards.tiles_per_shard)
                files[f"{spec.name}/zarr.json"] = cpu.Buffer.from_bytes(metadata)
        write_columns(
            files,
            self._index,
            tilings={name: layer.backend.tiling for name, layer in self.layers.items()},
            frame_digests={name: layer.frame_digests for name, layer in self.layers.items()},
            shard_ids={name: layer.shards.shard_ids for name, layer in self.layers.items()},
        )
        checksums = {key: compute_file_checksum(files[key].to_bytes()) for key in sorted(files) if key != ROOT_KEY}
        write_root(files, root.model_copy(update={"file_checksums": checksums}).model_dump(mode="json"))
        return {key: bytes(buffer.to_bytes()) for key, buffer in files.items()}

    def _create_root(self, store: StoreBackend) -> StoreRoot:
        first_layer = next(iter(self.layers.values()))
        description = self._tileset.create_description(
            {name: layer.create_description(store, first_layer) for name, layer in self.layers.items()}
        )
        versions = {"version": self._version, "format_1_versions": self._compute_format_1_versions()}
        return StoreRoot(
            build_hash=self.build_hash,
            compression=self._compression,
            shard_tiles={name: layer.shards.tiles_per_shard for name, layer in self.layers.items()},
            index_checksum=self._index.compute_checksum(),
            description=description.model_copy(update=versions),
        )

    def _compute_format_1_versions(self) -> list[str]:
        """Return the versions by which checkpoints of format 1 may refer to this store."""
        versions = self._tileset.versions.get_format_1_versions()
        if self._value_format == "packed":
            return versions
        return [compute_float_store_version(version, self._value_format, self._normalizations) for version in versions]
