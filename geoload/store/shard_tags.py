"""The tags that tie each shard of a store to its root.

A shard id is a hash of all that determines the shard's tiles and their position. The root lists the ids, and a shard
file holds its tag twice: at byte 0, and directly before its index. A file that was partly overwritten therefore fails
at one end. Zarr readers ignore bytes that the index does not point to.
"""

from crc32c import crc32c

from geoload.store.arrays import ArraySpec
from geoload.utils.types import Array

SHARD_ID_BYTES = 16
STORED_TAG_BYTES = 32  # The magic number, the shard id, the CRC32C of the array's name, and that of the index.
UNTAGGED = b""  # This is the tag of every shard in a store of format 1.
_MAGIC = b"GEOLOAD\x02"


def create_tag(shard_ids: Array | None, spec: ArraySpec, shard_index: int) -> bytes:
    """Return the tag of one shard of an array. `shard_ids` is uint8 (shard, 16), or None for format 1."""
    if shard_ids is None:
        return UNTAGGED
    name_checksum = crc32c(spec.name.encode()).to_bytes(4, "little")
    return _MAGIC + bytes(shard_ids[shard_index]) + name_checksum


def encode_tag(tag: bytes, index_checksum: bytes) -> bytes:
    """Return a tag as it is stored. It includes the index's checksum, because two runs order chunks differently."""
    return tag + index_checksum


def is_expected_tag(stored_tag: bytes, expected_tag: bytes, index_checksum: bytes) -> bool:
    """Return whether the bytes at a tag's position in a file are right for `expected_tag`."""
    if expected_tag == UNTAGGED:
        return not stored_tag.startswith(_MAGIC)
    return stored_tag == encode_tag(expected_tag, index_checksum)
