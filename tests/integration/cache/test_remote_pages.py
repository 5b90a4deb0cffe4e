"""Reading a store in S3 through the page cache, from a loopback server that records its response sizes."""

import itertools
import multiprocessing
import os
import time

import numpy as np
import pytest
import torch

import geoload
from examples.range_server import run_range_server
from geoload.backends.files import file_packs
from geoload.tileset.export.store_writer import write_store
from geoload.tileset.verify import verify_tileset
from geoload.utils.progress import no_progress
from tests.support.imagery import write_raster
from tests.support.retries import use_retry_timing
from tests.support.samples import read_scene
from tests.support.storage import override_cache_policy, override_store_policy
from tests.support.stored_files import CORRUPTIONS

STORE_URL = "s3://bucket/t.zarr"
TILE_COUNT = 2048
TILES_PER_SHARD = 32
STORE_BYTES = TILE_COUNT * 64 * 64 * 2
SMALL_CACHE_BYTES = 6_500_000


@pytest.fixture
def store(tmp_path, monkeypatch):
    """Return the directory of a store of 64 shards. Each tile has 8 KiB, and is filled with its index."""
    override_store_policy(monkeypatch, max_shard_bytes=1 << 18)
    override_cache_policy(monkeypatch, page_bytes=1 << 15)
    monkeypatch.setattr(file_packs, "choose_tile_shape", lambda scenes, layer: (64, 64))
    pixels = np.arange(TILE_COUNT, dtype="uint16").reshape(1, 128, 16).repeat(64, axis=1).repeat(64, axis=2)
    directory = tmp_path / "site/bucket/t.zarr"
    write_store(geoload.open(write_raster(tmp_path / "a.tif", pixels)), directory)
    root_time = time.time() + 2  # The root is newer than the shards, as after a long export.
    os.utime(directory / "zarr.json", (root_time, root_time))
    return directory


@pytest.fixture
def server(store, tmp_path, monkeypatch):
    """Return a server that provides `store` at `STORE_URL`."""
    with run_range_server(tmp_path / "site") as range_server, use_retry_timing(first_response_timeout_seconds=0.2):
        monkeypatch.setenv("AWS_ENDPOINT_URL", range_server.url)
        yield range_server


def create_stream(local_copy=None, sampler=None, batch_size=32, **options):
    tileset = geoload.open(STORE_URL, local_copy=local_copy)
    dataset = geoload.TileDataset(tileset, size=64, normalize="raw", sampler=sampler)
    return geoload.TileStream(dataset, batch_size=batch_size, shuffle=True, **options)


def list_tile_indices(batches):
    return [int(value) for batch in batches for value in batch["image"][:, 0, 0, 0]]


def list_origins(batches):
    return torch.cat([batch["origin"] for batch in batches]).tolist()


def test_store_that_fits_the_cache_is_fetched_once_despite_server_errors(server, store):
    request_counter = itertools.count()
    server.get_error_status = lambda request: 503 if next(request_counter) % 50 == 49 else None
    local_stream = geoload.TileStream(geoload.TileDataset(store, size=64, normalize="raw"), batch_size=32, shuffle=True)
    remote_stream = create_stream()
    assert list_tile_indices(remote_stream) == list_tile_indices(local_stream)
    assert sum(server.response_sizes) < 1.05 * STORE_BYTES
    server.response_sizes.clear()
    assert list_tile_indices(remote_stream) == list_tile_indices(local_stream)
    assert not server.response_sizes


def test_only_required_pages_are_fetched_and_adjacent_pages_share_a_request(server):
    tileset = geoload.open(STORE_URL)
    tileset.read("a", 0, 0, 1, 1, "raw")
    server.response_sizes.clear()
    tileset.read("a", 64, 0, 64, 768, "raw")
    assert len(server.response_sizes) == 1
    assert sum(server.response_sizes) < 200_000


def test_two_ranks_fetch_a_large_store_about_once_within_the_cache_limit(server, cache_directory):
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(2)
    results = context.Queue()

    def run_rank(rank):
        tile_indices = []
        for batch in create_stream("6.5MB", batch_size=16, rank=rank, world_size=2, threads=1):
            tile_indices += list_tile_indices([batch])
            barrier.wait(60)
        results.put(tile_indices)

    processes = [context.Process(target=run_rank, args=(rank,)) for rank in range(2)]
    for process in processes:
        process.start()
    assert sorted(results.get(timeout=100) + results.get(timeout=100)) == list(range(TILE_COUNT))
    for process in processes:
        process.join()
    assert sum(server.response_sizes) < 1.35 * STORE_BYTES
    assert sum(path.stat().st_blocks * 512 for path in cache_directory.glob("objects/*")) <= SMALL_CACHE_BYTES


def test_shuffle_of_a_large_store_mixes_shards_and_is_resumable(server):
    stream = create_stream("6.5MB")
    batches = iter(stream)
    first_indices = list_tile_indices(itertools.islice(batches, 5))
    state = stream.state_dict()
    expected = list_tile_indices(itertools.islice(batches, 3))
    shards_of_first_batch = {index // TILES_PER_SHARD for index in first_indices[:32]}
    assert len(shards_of_first_batch) >= 8
    resumed_stream = create_stream("6.5MB", batch_size=24, threads=1)
    resumed_stream.load_state_dict(state)
    assert list_tile_indices(itertools.islice(resumed_stream, 4)) == expected
    assert list_tile_indices(itertools.islice(stream, 5)) != first_indices
    with pytest.raises(geoload.GeoloadError, match="local_copy"):
        create_stream().load_state_dict(state)


def test_random_crops_of_a_large_store_are_a_permutation_of_the_local_crops(server, store):
    sampler = geoload.RandomCrops(1024)
    actual = list_origins(create_stream("6.5MB", sampler))
    assert sum(server.response_sizes) < 1.6 * STORE_BYTES
    expected = list_origins(geoload.TileStream(geoload.TileDataset(store, size=64, sampler=sampler), batch_size=32))
    assert sorted(actual) == sorted(expected)


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_page_is_fetched_again_and_corrupt_object_is_reported(server, store, cache_directory, corruption):
    def read_first_tile_row():
        sample = geoload.open(STORE_URL).read("a", 0, 0, 64, 1024, "raw")
        return sample["image"][0, 0, ::64].tolist()

    expected = list(range(16))
    assert read_first_tile_row() == expected
    CORRUPTIONS[corruption](max(cache_directory.glob("objects/*"), key=lambda path: path.stat().st_blocks))
    assert read_first_tile_row() == expected
    CORRUPTIONS[corruption](store / "image/c.0.0.0.0")
    (message,) = verify_tileset(geoload.open(STORE_URL), no_progress).faults
    assert message.startswith(f"{STORE_URL}/image/c.0.0.0.0: ")
    with pytest.raises(geoload.SourceError, match=r"t\.zarr/image/c\.0\.0\.0\.0: "):
        read_first_tile_row()


def test_status_403_is_reported_as_a_credentials_error(server):
    tileset = geoload.open(STORE_URL)
    server.get_error_status = lambda request: 403
    with pytest.raises(geoload.SourceError, match=r"403.*credentials"):
        read_scene(tileset)
    with pytest.raises(geoload.SourceError, match=r"403.*credentials"):
        geoload.open(STORE_URL)
