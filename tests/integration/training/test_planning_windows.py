"""A stream that locates the tiles of many batches at once yields the same batches as one that locates each alone."""

import math
import time
from unittest.mock import Mock

import numpy as np
import pytest
from torch.utils.data import default_collate

import geoload
from geoload.backends.shard_reader import ShardReader
from geoload.store import shard
from geoload.store.policy import get_store_policy
from geoload.tileset.export.store_writer import write_store
from tests.support.backends import override_disk_activity
from tests.support.imagery import create_noise, write_raster
from tests.support.samples import assert_same_bits
from tests.support.storage import override_store_policy
from tests.support.stored_files import CORRUPTIONS
from tests.support.streams import override_prefetch_policy

WINDOW_SIZE = 32
PIXELS = create_noise((2, WINDOW_SIZE, WINDOW_SIZE * 80))
CONSUMED_BATCH_COUNT = 30  # The fourth planning window covers steps 21 to 79.


@pytest.fixture(autouse=True)
def always_plan_ahead(monkeypatch):
    """Keep a slow machine or a busy disk from disabling the prefetching of tiles."""
    override_prefetch_policy(monkeypatch, max_planning_seconds=math.inf)
    override_disk_activity(monkeypatch, is_busy=False)


@pytest.fixture
def locate_calls(monkeypatch):
    """The number of windows in each call that located tiles which were not prefetched."""
    window_counts = []
    locate_tiles = ShardReader.locate_tiles

    def record_call(reader, windows, *arguments, **options):
        window_counts.append(len(windows))
        return locate_tiles(reader, windows, *arguments, **options)

    monkeypatch.setattr(ShardReader, "locate_tiles", record_call)
    return window_counts


def start_stream_inside_planning_window(source, locate_calls):
    """Return a second-epoch iterator that has yielded CONSUMED_BATCH_COUNT batches."""
    dataset = geoload.TileDataset(source, size=WINDOW_SIZE, normalize="raw")
    stream = geoload.TileStream(dataset, batch_size=1, threads=1, prefetch_bytes=0)
    list(stream)  # The first epoch fills the cache and verifies the checksums.
    locate_calls.clear()
    batches = iter(stream)
    for _ in range(CONSUMED_BATCH_COUNT):
        next(batches)
    assert len(locate_calls) == 1
    return batches


def start_stream_and_corrupt_store(directory, locate_calls, corruption):
    """Return the iterator of `start_stream_inside_planning_window` over a store whose only shard is then corrupted."""
    write_store(geoload.open(write_raster(directory / "a.tif", PIXELS)), directory / "store")
    batches = start_stream_inside_planning_window(directory / "store", locate_calls)
    (shard_path,) = directory.glob("store/image/c.*")
    CORRUPTIONS[corruption](shard_path)
    return batches


def assert_remaining_pixels_equal(batches):
    actual = np.concatenate([batch["image"][0] for batch in batches], axis=2)
    np.testing.assert_array_equal(actual, PIXELS[..., WINDOW_SIZE * CONSUMED_BATCH_COUNT :])


@pytest.mark.parametrize("sampler", [geoload.GridTiles(), geoload.RandomCrops(60)], ids=repr)
@pytest.mark.parametrize("options", [{}, {"split": "train", "augment": "d4"}, {"bands": [None, "a,b"], "steps": 3}])
@pytest.mark.parametrize("uses_local_copy", [False, True])
def test_batches_equal_dataset_samples(
    labeled_series_config, serve_source, locate_calls, sampler, options, uses_local_copy
):
    source = (
        geoload.open(serve_source(labeled_series_config), local_copy="1GB")
        if uses_local_copy
        else labeled_series_config
    )
    dataset = geoload.TileDataset(source, size=70, sampler=sampler, **options)
    dataset.set_epoch(0)
    expected_samples = [dataset[index] for index in range(len(dataset))]
    locate_calls.clear()
    batches = list(geoload.TileStream(dataset, batch_size=2, threads=1, prefetch_bytes=0))
    assert len(locate_calls) < len(batches)
    for step, batch in enumerate(batches):
        assert_same_bits(batch, default_collate(expected_samples[2 * step : 2 * step + 2]))


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_pack_corrupted_inside_planning_window_is_rebuilt(tmp_path, cache_directory, locate_calls, corruption):
    batches = start_stream_inside_planning_window(write_raster(tmp_path / "a.tif", PIXELS), locate_calls)
    retained_batch = next(batches)
    (shard_path,) = cache_directory.glob("packs/*/tiles/c.*")
    CORRUPTIONS[corruption](shard_path)
    assert_remaining_pixels_equal([retained_batch, *batches])
    assert len(locate_calls) > 1


def test_shard_deleted_inside_planning_window_raises(tmp_path, locate_calls):
    batches = start_stream_and_corrupt_store(tmp_path, locate_calls, "deleted")
    with pytest.raises(geoload.SourceError, match="cannot be read"):
        list(batches)


def test_remaining_tiles_are_located_again_after_delivered_tile_is_corrupted(tmp_path, locate_calls):
    assert_remaining_pixels_equal(start_stream_and_corrupt_store(tmp_path, locate_calls, "flipped"))
    assert len(locate_calls) > 1


def test_checksums_are_verified_again_after_they_expire(tmp_path, locate_calls, monkeypatch):
    batches = start_stream_inside_planning_window(write_raster(tmp_path / "a.tif", PIXELS), locate_calls)
    clock_offset_seconds = get_store_policy().checksum_ttl_seconds + 1
    override_store_policy(monkeypatch, clock=lambda: time.monotonic() + clock_offset_seconds)
    compute_checksum = Mock(wraps=shard.crc32c)
    monkeypatch.setattr(shard, "crc32c", compute_checksum)
    assert_remaining_pixels_equal(batches)
    assert compute_checksum.call_count >= 7  # Tiles 3 to 9 remain.
