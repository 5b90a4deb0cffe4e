"""Export of a `TileSet` as a Zarr store."""

from geoload.tileset.export.store_writer import write_store

__all__ = ["write_store"]
