"""A shard returns the tiles that were written, or raises `CorruptShardError`."""

from contextlib import suppress

import numpy as np
import pytest
from crc32c import crc32c
from hypothesis import given
from hypothesis import strategies as st

from geoload.errors import CorruptShardError
from geoload.store.arrays import LayerArrays
from geoload.store.shard import Shard
from geoload.store.shard_writer import ShardWriter
from tests.support.fuzzing import corrupt_bytes, deterministic_settings
from tests.support.imagery import create_noise

TILE_COUNT = 3
BAND_COUNT = 2
TILE_SHAPE = (4, 5)
TILES = create_noise((TILE_COUNT, BAND_COUNT, *TILE_SHAPE))
TILE_CONTENTS = [tile.tobytes() for tile in TILES]
CHECKSUM_BYTES = 4
INDEX_BYTES = TILE_COUNT * 16  # Each tile is one chunk, with an offset and a length.


def write_shard(spec, path):
    writer = ShardWriter(spec, path, TILE_COUNT)
    writer.write_tiles(np.arange(TILE_COUNT), TILES, np.zeros((TILE_COUNT, BAND_COUNT), bool))
    writer.commit(durable=False)


def read_tile_contents(spec, path):
    shard = Shard(spec, path, TILE_COUNT)
    chunks = np.empty((TILE_COUNT, spec.chunk_bytes), np.uint8)
    shard.read_chunks_into(shard.get_entries(list(range(TILE_COUNT))), chunks)
    return [chunk.tobytes() for chunk in chunks]


@st.composite
def forge_index(draw, content):
    """Generate `content` with one wrong integer in its index, and a checksum that matches it."""
    index_start = len(content) - INDEX_BYTES - CHECKSUM_BYTES
    index = np.frombuffer(content[index_start:-CHECKSUM_BYTES], "<i8").copy()
    index[draw(st.integers(0, len(index) - 1))] = draw(st.integers(-3, 300) | st.integers(-(2**63), 2**63 - 1))
    return content[:index_start] + index.tobytes() + crc32c(index).to_bytes(CHECKSUM_BYTES, "little")


@pytest.mark.parametrize("compression", ["none", "zstd"])
@deterministic_settings
@given(data=st.data())
def test_valid_shard_is_accepted_and_corrupt_shard_returns_no_corrupt_tile(tmp_path, compression, data):
    spec = LayerArrays.create("a", TILES.dtype, BAND_COUNT, TILE_SHAPE, compression).values
    path = tmp_path / "shard"
    write_shard(spec, path)
    assert read_tile_contents(spec, path) == TILE_CONTENTS

    content = path.read_bytes()
    is_forged = data.draw(st.booleans())
    strategy = forge_index(content) if is_forged else corrupt_bytes(content)
    path.unlink()  # The shard is read-only.
    path.write_bytes(data.draw(strategy))
    with suppress(CorruptShardError):
        actual = read_tile_contents(spec, path)
        if is_forged:  # A forged entry may point to another valid chunk, or mark its chunk as absent.
            assert set(actual) <= {*TILE_CONTENTS, bytes(spec.chunk_bytes)}
        else:
            assert actual == TILE_CONTENTS
