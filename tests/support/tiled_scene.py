"""A scene of three by three full tiles, whose stored bytes tests can search for in a shard."""

import geoload
from geoload.tileset.export.store_writer import write_store
from tests.support.imagery import create_noise, write_raster
from tests.support.stored_files import modify_in_place

PIXELS = create_noise((4, 768, 768))
TILES = PIXELS.reshape(4, 3, 256, 3, 256).transpose(1, 3, 0, 2, 4).reshape(9, 4, 256, 256)  # (tile, band, y, x)


def write_tiled_scene(directory):
    return write_raster(directory / "a.tif", PIXELS)


def write_tiled_store(directory, **store_options):
    """Write the scene as a store in `directory`. Return the paths of the store and of its only shard of values."""
    store_path = directory / "store"
    write_store(geoload.open(write_tiled_scene(directory)), store_path, **store_options)
    (shard_path,) = store_path.glob("image/c.*")
    return store_path, shard_path


def overwrite_bytes(shard_path, offset, content):
    """Overwrite part of a shard without replacing its file."""

    def write_content(file):
        file.seek(offset)
        file.write(content)

    modify_in_place(shard_path, write_content)
