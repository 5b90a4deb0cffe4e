"""`TileStream` in one process."""

import copy
import pickle

import pytest
import torch
from torch.utils.data import default_collate

import geoload
from tests.support.cuda import requires_cuda
from tests.support.samples import assert_same_bits
from tests.support.streams import create_strip_dataset, override_stream_policy, read_sample_indices


@pytest.fixture
def dataset(tmp_path):
    return create_strip_dataset(tmp_path, sample_count=10)


def test_unshuffled_batches_follow_dataset_order(dataset):
    stream = geoload.TileStream(dataset, batch_size=4)
    assert len(stream) == 3
    assert read_sample_indices(stream) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    dropping_stream = geoload.TileStream(dataset, batch_size=4, drop_last=True)
    assert len(dropping_stream) == len(list(dropping_stream)) == 2


@pytest.mark.parametrize(("threads", "prefetch_bytes"), [(1, 0), (5, 0), (3, 2**30)])
def test_retained_views_equal_dataset_samples_for_any_thread_count(
    imagery_directory, open_with_backend, threads, prefetch_bytes
):
    dataset = geoload.TileDataset(open_with_backend(imagery_directory), sampler=geoload.RandomCrops(100))
    stream = geoload.TileStream(dataset, batch_size=16, threads=threads, prefetch_bytes=prefetch_bytes)
    retained_views = [{key: tensor[1:] for key, tensor in batch.items()} for batch in stream]
    dataset.set_epoch(0)
    for step, actual in enumerate(retained_views):
        sample_indices = range(100)[step * 16 + 1 : step * 16 + 16]
        assert_same_bits(actual, default_collate([dataset[index] for index in sample_indices]))


def test_each_iteration_is_next_epoch(dataset):
    dataset.set_epoch(4)
    stream = geoload.TileStream(dataset, batch_size=10, shuffle=True)
    iter(stream)  # Lightning also creates an iterator without requesting a batch.
    (epoch_4,) = read_sample_indices(stream)
    (epoch_5,) = read_sample_indices(stream)
    assert epoch_4 != epoch_5
    assert sorted(epoch_4) == sorted(epoch_5) == list(range(10))
    stream.set_epoch(5)
    assert read_sample_indices(stream) == [epoch_5]
    stream.set_epoch(4)
    assert read_sample_indices(stream) + read_sample_indices(stream) == [epoch_4, epoch_5]


def test_copies_count_epochs_separately(dataset):
    stream = geoload.TileStream(dataset, batch_size=10, shuffle=True)
    read_sample_indices(stream)
    copied_indices = read_sample_indices(copy.deepcopy(stream))
    unpickled_indices = read_sample_indices(pickle.loads(pickle.dumps(stream)))
    assert copied_indices == unpickled_indices == read_sample_indices(stream)


@pytest.mark.parametrize(("world_size", "batch_size", "repeated_count"), [(2, 2, 0), (3, 1, 2), (4, 2, 2), (3, 2, 0)])
def test_ranks_partition_samples_in_equally_many_steps(dataset, world_size, batch_size, repeated_count):
    streams = [
        geoload.TileStream(dataset, batch_size=batch_size, shuffle=True, rank=rank, world_size=world_size)
        for rank in range(world_size)
    ]
    steps = list(zip(*map(read_sample_indices, streams), strict=True))
    assert len(steps) == len(streams[0])
    assert all(batch for step in steps for batch in step)
    actual = [index for step in steps for batch in step for index in batch]
    assert len(actual) == 10 + repeated_count
    assert [actual[:10]] == read_sample_indices(geoload.TileStream(dataset, batch_size=10, shuffle=True))


def test_each_once_yields_every_sample_once_over_all_ranks(dataset):
    streams = [
        geoload.TileStream(dataset, batch_size=2, shuffle=True, rank=rank, world_size=4, each_once=True)
        for rank in range(4)
    ]
    batches_by_rank = [read_sample_indices(stream) for stream in streams]
    assert sorted(index for batches in batches_by_rank for batch in batches for index in batch) == list(range(10))
    assert list(map(len, batches_by_rank)) == list(map(len, streams))


def test_wait_share_is_fraction_of_time_spent_waiting(dataset, monkeypatch):
    # The clock is read at each delivery and at the following request: the loop works for 3 s and waits for 1 s.
    override_stream_policy(monkeypatch, clock=iter([100, 103, 104, 107, 108, 111]).__next__)
    stream = geoload.TileStream(dataset, batch_size=4, shuffle=True)
    list(stream)
    assert stream.wait_share == 2 / 8


@pytest.mark.parametrize("pin_memory", [None, True, False])
def test_batches_are_pinned_only_with_accelerator(dataset, pin_memory):
    batch = next(iter(geoload.TileStream(dataset, batch_size=2, pin_memory=pin_memory)))
    assert batch["image"].is_pinned() == (torch.cuda.is_available() and pin_memory is not False)


def test_batches_are_copied_to_device(dataset):
    stream = geoload.TileStream(dataset, batch_size=2, device="meta")
    assert {tensor.device.type for batch in stream for tensor in batch.values()} == {"meta"}


@requires_cuda
def test_cuda_batches_equal_cpu_batches(imagery_directory):
    dataset = geoload.TileDataset(imagery_directory, sampler=geoload.RandomCrops(500))
    cuda_batches = list(geoload.TileStream(dataset, batch_size=16, device="cuda"))
    dataset.set_epoch(0)
    for actual, expected in zip(cuda_batches, geoload.TileStream(dataset, batch_size=16), strict=True):
        assert_same_bits({key: tensor.cpu() for key, tensor in actual.items()}, expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size is 0"),
        ({"batch_size": 11, "drop_last": True}, "leaves no batch"),
        ({"threads": 0}, "threads is 0"),
        ({"rank": 1}, "both or neither"),
        ({"rank": 2, "world_size": 2}, "rank is 2"),
        ({"batch_size": 1, "rank": 0, "world_size": 11}, "11 ranks would share 10 samples"),
        ({"device": "gpu"}, "Try 'cuda'"),
        ({"device": "cuda:99"}, "cuda devices"),
    ],
)
def test_invalid_arguments_raise_at_construction(dataset, options, message):
    with pytest.raises(geoload.GeoloadError, match=message):
        geoload.TileStream(dataset, **{"batch_size": 2} | options)
