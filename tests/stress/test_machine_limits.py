"""Streaming under limits on memory, address space and /dev/shm. Cgroups and /dev/shm are simulated."""

import resource
from contextlib import contextmanager

import numpy as np
import psutil
import pytest
import torch
from torch.utils.data import DataLoader

import geoload
from geoload.store import memory_maps
from geoload.tileset.export.store_writer import write_store
from geoload.training import shared_memory
from geoload.utils.buffer_pool import BufferPool
from geoload.utils.process_local import ProcessLocal
from tests.support.cgroups import CGROUP_V2, simulate_cgroups
from tests.support.imagery import create_noise, write_raster
from tests.support.samples import read_scene

PIXELS = create_noise((2, 256, 1024))
MIB = 1 << 20
GIB = 1 << 30


@pytest.fixture
def scene_path(tmp_path):
    return write_raster(tmp_path / "a.tif", PIXELS)


def concatenate_images(batches):
    return np.concatenate([image for batch in batches for image in batch["image"].numpy()], axis=2)


@contextmanager
def limit_address_space(free_bytes):
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + free_bytes, hard_limit))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, (soft_limit, hard_limit))


def test_batch_that_exceeds_cgroup_memory_is_rejected(scene_path, tmp_path, monkeypatch):
    dataset = geoload.TileDataset(scene_path, normalize="raw", sampler=geoload.RandomCrops(10_000))
    files = {"job/memory.max": str(GIB), "job/step/memory.max": "max"}
    simulate_cgroups(monkeypatch, tmp_path, "0::/job/step", "/", CGROUP_V2, files)
    geoload.TileStream(dataset, batch_size=500)
    with pytest.raises(geoload.ArgumentError, match=r"batch_size=2,000 requires .* at most 1\.0 GiB"):
        geoload.TileStream(dataset, batch_size=2000)


@pytest.mark.parametrize(("size", "batch_size"), [(1, 10**9), (256, 10**9), (256, 5000)])
def test_batch_that_exceeds_address_space_is_rejected(scene_path, size, batch_size):
    dataset = geoload.TileDataset(scene_path, size=size, normalize="raw", sampler=geoload.RandomCrops(10**9))
    with limit_address_space(GIB), pytest.raises(geoload.ArgumentError, match="Reduce `batch_size`"):
        geoload.TileStream(dataset, batch_size=batch_size)


def test_data_loader_batch_and_tensor_dataset_that_exceed_memory_are_rejected(scene_path):
    dataset = geoload.TileDataset(scene_path, normalize="raw", sampler=geoload.RandomCrops(5000))
    with limit_address_space(GIB):
        with pytest.raises(geoload.ArgumentError, match="Reduce `batch_size`"):
            next(iter(DataLoader(dataset, batch_size=5000)))
        with pytest.raises(geoload.ArgumentError, match="to_tensor_dataset requires"):
            dataset.to_tensor_dataset()


def test_batch_size_may_exceed_small_dataset(scene_path):
    stream = geoload.TileStream(geoload.TileDataset(scene_path, normalize="raw"), batch_size=10**9)
    np.testing.assert_array_equal(concatenate_images(stream), PIXELS)


def test_failed_map_falls_back_to_reading(scene_path, tmp_path, monkeypatch):
    write_store(geoload.open(scene_path), tmp_path / "store")
    monkeypatch.setattr(memory_maps._libc, "mmap", lambda *arguments: -1)
    np.testing.assert_array_equal(read_scene(geoload.open(tmp_path / "store"))["image"], PIXELS)


def test_maps_leave_most_address_space_free(tmp_path):
    shard_bytes = 64 * MIB
    already_mapped_bytes = memory_maps.get_mapped_bytes()  # Other tests may have left datasets open.
    file_maps = []
    with (tmp_path / "sparse").open("w+b") as file:
        file.truncate(shard_bytes)
        with limit_address_space(GIB + 3 * already_mapped_bytes):
            with pytest.raises(OSError, match="Cannot allocate memory"):
                for _ in range(32):
                    file_maps.append(memory_maps.FileMap(file.fileno(), shard_bytes))
            np.empty(512 * MIB, np.uint8)
    assert file_maps


def test_idle_buffers_are_released_for_batch_of_another_size():
    pool = BufferPool()
    with limit_address_space(768 * MIB):
        for size in (384 * MIB, 512 * MIB):
            assert pool.allocate_array((size,), np.uint8).nbytes == size


def test_stream_works_without_dev_shm(scene_path, monkeypatch):
    def refuse_shared_memory(*arguments, **options):
        raise RuntimeError("unable to open shared memory object in read-write mode: Read-only file system (30)")

    monkeypatch.setattr(torch.UntypedStorage, "_new_shared", refuse_shared_memory)
    monkeypatch.setattr(shared_memory, "_free_slots", ProcessLocal(dict))
    dataset = geoload.TileDataset(scene_path, normalize="raw")
    np.testing.assert_array_equal(concatenate_images(geoload.TileStream(dataset, batch_size=3)), PIXELS)
    np.testing.assert_array_equal(concatenate_images(DataLoader(dataset, batch_size=3)), PIXELS)
    assert geoload.TileStream(dataset, batch_size=3).state_dict()["epoch"] == 1
