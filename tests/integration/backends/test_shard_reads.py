"""Reads of shards detect every corruption, although they combine and skip checks for speed."""

from unittest.mock import Mock, create_autospec

import numpy as np
import pytest

import geoload
from geoload.store import shard
from tests.support.samples import read_scene
from tests.support.storage import override_store_policy
from tests.support.tiled_scene import PIXELS, TILES, overwrite_bytes, write_tiled_scene, write_tiled_store

SHARD_TAG_BYTES = 64  # The tag and its padding precede the first chunk.
# The offsets of 32-bit fields in a Blosc frame.
BLOSC_DECODED_SIZE_OFFSET = 4
BLOSC_FRAME_SIZE_OFFSET = 12
BLOSC_FIRST_BLOCK_START_OFFSET = 16


@pytest.mark.parametrize("band_index", range(4))
def test_corruption_in_any_of_adjacent_chunks_is_detected(tmp_path, band_index):
    store_path, shard_path = write_tiled_store(tmp_path)
    chunk_offset = shard_path.read_bytes().index(TILES[4, band_index].tobytes())
    overwrite_bytes(shard_path, chunk_offset + 1000, b"wrong")
    with pytest.raises(geoload.SourceError, match="fails its checksum"):
        read_scene(geoload.open(store_path))


def test_all_bands_of_tile_are_verified_by_one_checksum_call(tmp_path, monkeypatch):
    dataset = geoload.TileDataset(write_tiled_scene(tmp_path), normalize="raw")
    dataset[0]
    crc32c_spy = Mock(wraps=shard.crc32c)
    monkeypatch.setattr(shard, "crc32c", crc32c_spy)
    dataset[1]
    crc32c_spy.assert_called_once()
    content, *_ = crc32c_spy.call_args.args
    assert len(content) > TILES[1].nbytes


def test_shard_is_checked_in_python_only_after_its_file_status_changes(tmp_path, monkeypatch):
    store_path, shard_path = write_tiled_store(tmp_path)
    dataset = geoload.TileDataset(store_path, normalize="raw")
    dataset[0]
    check_spy = create_autospec(shard.Shard.check_unchanged, side_effect=shard.Shard.check_unchanged)
    monkeypatch.setattr(shard.Shard, "check_unchanged", check_spy)
    np.testing.assert_array_equal(dataset[0]["image"], TILES[0])
    assert check_spy.call_count == 0
    (tmp_path / "backup").hardlink_to(shard_path)
    for index in range(3):
        np.testing.assert_array_equal(dataset[index]["image"], TILES[index])
    assert check_spy.call_count == 1
    overwrite_bytes(shard_path, 1000, b"wrong")
    with pytest.raises(geoload.SourceError, match="fails its checksum"):
        dataset[0]


def test_stream_yields_every_batch_before_corrupt_one(tmp_path):
    store_path, shard_path = write_tiled_store(tmp_path)
    overwrite_bytes(shard_path, shard_path.read_bytes().index(TILES[4, 0].tobytes()), b"wrong")
    stream = geoload.TileStream(geoload.TileDataset(store_path, normalize="raw"), batch_size=1, threads=2)
    batches = iter(stream)
    for expected in TILES[:4]:
        np.testing.assert_array_equal(next(batches)["image"][0], expected)
    with pytest.raises(geoload.SourceError, match="In sample 4"):
        next(batches)
    assert stream.state_dict()["samples"] == 4


@pytest.mark.parametrize("compression", ["lz4", "zstd"])
def test_compressed_store_reads_equally_with_and_without_blosc_c_interface(tmp_path, monkeypatch, compression):
    store_path, _ = write_tiled_store(tmp_path, compression=compression)
    assert shard.find_blosc_decoder()
    np.testing.assert_array_equal(read_scene(geoload.open(store_path))["image"], PIXELS)
    monkeypatch.setattr(shard, "find_blosc_decoder", lambda: None)
    np.testing.assert_array_equal(read_scene(geoload.open(store_path))["image"], PIXELS)


@pytest.mark.parametrize(
    ("field_offset", "message"),
    [
        (BLOSC_DECODED_SIZE_OFFSET, "do not fit"),
        (BLOSC_FRAME_SIZE_OFFSET, "do not fit"),
        (BLOSC_FIRST_BLOCK_START_OFFSET, "cannot be decoded"),
    ],
)
@pytest.mark.parametrize("is_mapped", [True, False])
def test_invalid_blosc_frame_with_valid_checksum_is_rejected(tmp_path, monkeypatch, is_mapped, field_offset, message):
    override_store_policy(monkeypatch, max_map_count=1 << 30 if is_mapped else 0)
    store_path, shard_path = write_tiled_store(tmp_path, compression="zstd")
    chunks = shard_path.read_bytes()[SHARD_TAG_BYTES:]
    frame_size = int.from_bytes(chunks[BLOSC_FRAME_SIZE_OFFSET : BLOSC_FRAME_SIZE_OFFSET + 4], "little")
    frame = bytearray(chunks[:frame_size])
    frame[field_offset : field_offset + 4] = (2**31 - 1).to_bytes(4, "little")
    overwrite_bytes(shard_path, SHARD_TAG_BYTES, frame + shard.compute_checksum(frame))
    with pytest.raises(geoload.SourceError, match=message):
        read_scene(geoload.open(store_path))
