"""Listing and corrupting the files of a cache or a store."""


def list_packs(cache_directory):
    return set(cache_directory.glob("packs/*"))


def modify_in_place(path, modify):
    """Call `modify` with a read-only shard, opened for writing."""
    path.chmod(0o644)
    with path.open("r+b") as file:
        modify(file)


def flip_bit(file):
    byte = file.read(100)[-1]
    file.seek(99)
    file.write(bytes([byte ^ 1]))


CORRUPTIONS = {
    "deleted": lambda path: path.unlink(),
    "cut": lambda path: modify_in_place(path, lambda file: file.truncate(path.stat().st_size // 2)),
    "emptied": lambda path: modify_in_place(path, lambda file: file.truncate(0)),
    "flipped": lambda path: modify_in_place(path, flip_bit),
}
