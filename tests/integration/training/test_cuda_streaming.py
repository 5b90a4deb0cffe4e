"""`device_cache`, and the threads and memory of a stream that assembles batches on a device."""

import gc
import pickle
import threading
import weakref
from itertools import islice

import pytest
import torch

import geoload
from geoload.backends.shard_reader import ShardReader
from geoload.training.cuda import assembly, launch, readers
from tests.support.cuda import copy_to_host, requires_cuda, use_device_assembly
from tests.support.imagery import create_noise, write_layers_config, write_raster
from tests.support.samples import assert_same_bits
from tests.support.streams import has_geoload_threads

CHIP_COUNT = 6
CHIP_BYTES = 2 * 16 * 16 * 2
CHIP_VALIDITY_BYTES = 2 * 16 * 2


@pytest.fixture
def device(monkeypatch):
    return use_device_assembly(monkeypatch)


@pytest.fixture
def chips(tmp_path):
    """Return a dataset of chips of 2 x 16 x 16, of which one has nodata."""
    for index in range(CHIP_COUNT):
        pixels = create_noise((2, 16, 16), seed=index)
        if index == 0:
            pixels[1, :5] = 0
        write_raster(tmp_path / f"chips/{index}.tif", pixels, nodata=0)
    return geoload.TileDataset(tmp_path / "chips", augment="d4")


@pytest.fixture
def located_counts(monkeypatch):
    """Return a list that receives the number of windows of each call that reads pixel values on the host."""
    counts = []
    locate_tiles = ShardReader.locate_tiles

    def record_call(self, windows, bands, with_values=True):
        counts.append(len(windows))
        return locate_tiles(self, windows, bands, with_values)

    monkeypatch.setattr(ShardReader, "locate_tiles", record_call)
    return counts


@pytest.fixture
def cache_references(monkeypatch):
    """Return a list that receives a weak reference to each tile cache that a stream creates."""
    references = []
    cache_class = assembly.DeviceTileCache

    def create_cache(*arguments):
        cache = cache_class(*arguments)
        references.append(weakref.ref(cache))
        return cache

    monkeypatch.setattr(assembly, "DeviceTileCache", create_cache)
    return references


def read_epoch(stream, epoch):
    stream.set_epoch(epoch)
    return [copy_to_host(batch) for batch in stream]


def assert_same_batches(actual, expected):
    for actual_batch, expected_batch in zip(actual, expected, strict=True):
        assert_same_bits(actual_batch, expected_batch)


@pytest.mark.parametrize("cached_count", [0, 2, CHIP_COUNT])
def test_warm_epoch_reads_only_the_tiles_beyond_the_budget(chips, device, located_counts, cached_count):
    options = {"batch_size": 4, "shuffle": True, "threads": 1}
    expected_epochs = [read_epoch(geoload.TileStream(chips, **options), epoch) for epoch in range(2)]
    budget = cached_count * (CHIP_BYTES + CHIP_VALIDITY_BYTES) + 1
    stream = geoload.TileStream(chips, device=device, device_cache=budget, **options)
    for epoch, expected in enumerate(expected_epochs):
        located_counts.clear()
        assert_same_batches(read_epoch(stream, epoch), expected)
    assert sum(located_counts) == CHIP_COUNT - cached_count


def test_leaving_early_frees_the_cache_and_finishing_keeps_it(chips, device, cache_references):
    stream = geoload.TileStream(chips, batch_size=3, device=device, device_cache="1MB")
    gc.disable()  # Freeing must not wait for a collection.
    try:
        list(islice(stream, len(stream)))  # Like Lightning, this requests no batch after the last.
        assert cache_references[0]() is not None
        for _ in stream:
            break
        assert [reference() for reference in cache_references] == [None]
    finally:
        gc.enable()
    assert not has_geoload_threads()


def test_checkpoint_resumes_with_the_cache(chips, device):
    options = {"batch_size": 2, "shuffle": True}
    expected = read_epoch(geoload.TileStream(chips, **options), 3)
    stream = geoload.TileStream(chips, device=device, device_cache="1MB", **options)
    stream.set_epoch(3)
    batches = iter(stream)
    next(batches)
    resumed_stream = pickle.loads(pickle.dumps(stream))
    resumed_stream.load_state_dict(stream.state_dict())
    assert_same_batches(map(copy_to_host, resumed_stream), expected[1:])


def test_kernels_are_launched_off_the_training_thread(chips, device, monkeypatch):
    launching_threads = []

    def record_launch(call):
        launching_threads.append(threading.current_thread())
        launch.launch_kernel(call)

    monkeypatch.setattr(readers, "launch_kernel", record_launch)
    with torch.inference_mode():
        assert len(list(geoload.TileStream(chips, batch_size=3, device=device))) == 2
    assert launching_threads
    assert threading.current_thread() not in launching_threads


@pytest.mark.parametrize(("device_cache", "expected_counts"), [(0, [4, 3, 4, 1]), ("1MB", [12])])
def test_uploads_are_split_at_the_byte_limit(tmp_path, device, monkeypatch, device_cache, expected_counts):
    frame_counts = []

    def record_launch(call):
        frame_counts.append(len(call.output))
        launch.launch_kernel(call)

    for index in range(CHIP_COUNT):
        write_raster(tmp_path / f"{index}.tif", create_noise((2, 16, 16), seed=index))
    dataset = geoload.TileDataset(tmp_path, augment="d4", views=2)
    options = {"batch_size": CHIP_COUNT, "threads": 1}
    expected = read_epoch(geoload.TileStream(dataset, **options), 0)
    monkeypatch.setattr(readers, "launch_kernel", record_launch)
    monkeypatch.setattr(readers, "MAX_UPLOAD_BYTES", CHIP_BYTES * 7 // 2)
    stream = geoload.TileStream(dataset, device=device, device_cache=device_cache, **options)
    assert_same_batches(read_epoch(stream, 0), expected)
    assert frame_counts == expected_counts


def test_unreadable_tile_raises_in_each_epoch_and_is_not_cached(tmp_path, device):
    for index in range(2):
        write_raster(tmp_path / f"images/{index}.tif", create_noise((1, 8, 8), seed=index))
    dataset = geoload.TileDataset(write_layers_config(tmp_path, image={"files": "images"}), normalize="raw")
    write_raster(tmp_path / "images/1.tif", create_noise((1, 9, 9)))
    stream = geoload.TileStream(dataset, batch_size=2, device=device, device_cache="1MB")
    for _ in range(2):
        with pytest.raises(geoload.LayoutError, match=r"1\.tif"):
            list(stream)


def test_host_kernel_is_used_where_triton_cannot_run(chips, device, monkeypatch, caplog):
    def fail_to_compile(device):
        raise RuntimeError("Failed to find C compiler.")

    options = {"batch_size": 4, "dtype": torch.float16, "channels_last": True}
    expected = read_epoch(geoload.TileStream(chips, **options), 0)
    monkeypatch.setattr(launch, "run_trial_kernel", fail_to_compile)
    monkeypatch.setattr(readers, "launch_kernel", fail_to_compile)
    monkeypatch.setattr(assembly, "find_triton_error", assembly.find_triton_error.__wrapped__)
    assert_same_batches(read_epoch(geoload.TileStream(chips, device=device, **options), 0), expected)
    assert "Failed to find C compiler" in caplog.text
    with pytest.raises(geoload.ArgumentError, match=r"device_cache needs Triton.*C compiler"):
        geoload.TileStream(chips, batch_size=4, device=device, device_cache="1MB")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device_cache": "20GB"}, "device_cache='20GB' keeps tiles on a CUDA device, but device is None"),
        ({"device_cache": "20GB", "device": "cpu"}, "device is cpu"),
        ({"device_cache": "20"}, "device_cache is '20'. Give a size with its unit"),
        ({"device_cache": -1}, "device_cache is -1"),
        ({"device_cache": True}, "device_cache is True"),
    ],
)
def test_invalid_cache_is_rejected_at_construction(chips, options, message):
    with pytest.raises(geoload.ArgumentError, match=message):
        geoload.TileStream(chips, batch_size=2, **options)


def test_cache_with_collate_fn_is_rejected(chips, device):
    with pytest.raises(geoload.ArgumentError, match="`transform` and `collate_fn` run on the CPU"):
        geoload.TileStream(chips, batch_size=2, device=device, device_cache="1MB", collate_fn=list)


def test_cache_beyond_free_memory_is_rejected(chips, device, monkeypatch):
    monkeypatch.setattr(assembly, "read_device_memory", lambda device: (30e9, 80e9))
    with pytest.raises(geoload.ArgumentError, match=r"device_cache is 40\.0 GB, and \S+ has 30\.0 GB free of 80\.0 GB"):
        geoload.TileStream(chips, batch_size=2, device=device, device_cache="40GB")


@requires_cuda
@pytest.mark.parametrize("device_cache", [0, "1MB", "1GB"])
def test_batches_are_right_while_the_training_stream_is_busy(imagery_directory, device_cache):
    dataset = geoload.TileDataset(imagery_directory, size=128, sampler=geoload.RandomCrops(600), augment="d4")
    options = {"batch_size": 8, "prefetch_bytes": 8 << 20}
    expected = read_epoch(geoload.TileStream(dataset, **options), 0)
    torch.cuda.synchronize()
    allocated_bytes = torch.cuda.memory_allocated()
    stream = geoload.TileStream(dataset, device="cuda", device_cache=device_cache, **options)
    stream.set_epoch(0)
    copies = []
    torch.cuda.set_sync_debug_mode("error")
    try:
        for batch in stream:
            torch.cuda._sleep(2_000_000)
            copies.append({key: tensor.clone() for key, tensor in batch.items()})
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_same_batches(map(copy_to_host, copies), expected)
    for batch in stream:  # noqa: B007
        break
    del batch, copies
    assert torch.cuda.memory_allocated() == allocated_bytes
