"""Transforms in worker processes, whose batches must equal those of the caller's process."""

import itertools
import logging
import os
import random
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest
import torch
from torchvision.transforms import v2

import geoload
from geoload.errors import ArgumentError, SourceError
from geoload.training.tile_batch_source import TileBatchSource
from geoload.transforms import BandGain, pad_collate
from geoload.utils.buffer_pool import allocate_pooled_array
from tests.support.imagery import create_coordinate_pixels, write_raster
from tests.support.streams import WINDOW_SIZE, force_transform_workers, has_geoload_threads, read_sample_indices
from tests.support.transform_source import write_pattern_source

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Workers are forked only on Linux.")

SAMPLE_COUNT = 22
BATCH_SIZE = 4
ALL_INDICES = list(range(SAMPLE_COUNT))


@pytest.fixture(autouse=True)
def use_workers(monkeypatch):
    force_transform_workers(monkeypatch)
    original_pids = list_child_pids()
    yield
    assert list_child_pids() <= original_pids
    assert not has_geoload_threads()


@pytest.fixture(scope="module")
def strip_path(tmp_path_factory):
    pixels = create_coordinate_pixels(2, WINDOW_SIZE, WINDOW_SIZE * SAMPLE_COUNT)
    return write_raster(tmp_path_factory.mktemp("strip") / "a.tif", pixels)


@pytest.fixture(scope="module")
def pattern_source(tmp_path_factory):
    return write_pattern_source(tmp_path_factory.mktemp("pattern"))


def list_child_pids():
    return {child.pid for child in psutil.Process().children()}


def get_sample_index(sample):
    return int(sample["origin"][1]) // WINDOW_SIZE


def add_pid(sample):
    return sample | {"pid": torch.tensor(os.getpid())}


def create_stream(path, transform, threads=2, batch_size=BATCH_SIZE, **options):
    dataset = geoload.TileDataset(path, size=WINDOW_SIZE, normalize="raw", transform=[transform, add_pid])
    return geoload.TileStream(dataset, batch_size=batch_size, threads=threads, **options)


def list_values(batches, key):
    return [value for batch in batches for value in batch[key].tolist()]


def list_worker_flags(batches):
    """Return for each batch whether a worker transformed it."""
    return [os.getpid() not in batch["pid"].flatten().tolist() for batch in batches]


def assert_equal_batches(actual_batches, expected_batches):
    for actual, expected in zip(actual_batches, expected_batches, strict=True):
        assert list(actual) == list(expected)
        for key in expected.keys() - {"pid"}:
            if torch.is_tensor(expected[key]):
                torch.testing.assert_close(actual[key], expected[key], rtol=0, atol=0, equal_nan=True)
            else:
                assert actual[key] == expected[key]


def add_random_values(sample):
    sample["image"] += random.random() + np.random.rand()
    return sample | {"bfloat16": torch.rand(3).bfloat16(), "empty": torch.zeros(0, 4)}


@pytest.mark.parametrize(
    ("steps", "dataset_options", "stream_options"),
    [
        ([v2.RandomResize(8, 32), v2.RandomCrop(16, pad_if_needed=True), BandGain(), add_random_values], {}, {}),
        ([v2.RandomResize(8, 32)], {}, {"collate_fn": pad_collate}),
        ([v2.RandomRotation(30)], {"views": 2}, {"prefetch_bytes": 0, "dtype": torch.bfloat16}),
        ([lambda sample: sample | {"name": str(random.random())}], {}, {"rank": 1, "world_size": 2}),
    ],
)
def test_workers_give_the_batches_of_one_thread(pattern_source, steps, dataset_options, stream_options):
    def read_batches(threads):
        sampler = geoload.RandomCrops(25)
        dataset = geoload.TileDataset(
            pattern_source, size=16, sampler=sampler, transform=[*steps, add_pid], **dataset_options
        )
        return list(geoload.TileStream(dataset, batch_size=BATCH_SIZE, threads=threads, **stream_options))

    expected = read_batches(threads=1)
    torch_state = torch.get_rng_state()
    python_state = random.getstate()
    actual = read_batches(threads=3)
    assert_equal_batches(actual, expected)
    assert not any(list_worker_flags(expected))
    assert list_worker_flags(actual) == [False] + [True] * (len(actual) - 1)
    assert torch.equal(torch.get_rng_state(), torch_state)
    assert random.getstate() == python_state


def test_sums_do_not_depend_on_torch_thread_count(strip_path):
    def add_sum(sample):
        return sample | {"sum": torch.rand(70_001).sum()}

    original_count = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        torch.ones(200_000).sum()  # This starts OpenMP's threads, which a forked process lacks.
        assert_equal_batches(create_stream(strip_path, add_sum), list(create_stream(strip_path, add_sum, threads=1)))
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(original_count)


def test_result_that_exceeds_the_shared_buffer(strip_path):
    def add_values(sample):
        index = get_sample_index(sample)
        return sample | {"values": torch.full((100_000 if index // BATCH_SIZE == 2 else 1,), index)}

    batches = list(create_stream(strip_path, add_values))
    assert batches[2]["values"].shape == (BATCH_SIZE, 100_000)
    assert [index for batch in batches for index in batch["values"][:, -1].tolist()] == ALL_INDICES
    assert all(list_worker_flags(batches[1:]))


def test_unequal_sizes_name_pad_collate(strip_path, monkeypatch):
    force_transform_workers(monkeypatch, max_task_bytes=1)
    stream = create_stream(
        strip_path, lambda sample: sample | {"values": torch.ones(1 + (get_sample_index(sample) == 9))}
    )
    with pytest.raises(RuntimeError, match="pad_collate"):
        list(stream)


def test_private_generator_continues_its_sequence(strip_path, caplog):
    generator = np.random.default_rng(5)
    stream = create_stream(strip_path, lambda sample: sample | {"value": generator.random()})
    assert list_values([*stream, *stream], "value") == np.random.default_rng(5).random(2 * SAMPLE_COUNT).tolist()
    (record,) = caplog.records
    assert "because its state changes" in record.getMessage()


def test_side_effect_that_begins_in_a_worker_is_kept(strip_path):
    recorded_indices = []

    def record_late_samples(sample):
        if get_sample_index(sample) >= 14:
            recorded_indices.append(get_sample_index(sample))
        sample["image"] += 1
        return sample | {"count": len(recorded_indices)}

    batches = list(create_stream(strip_path, record_late_samples))
    assert recorded_indices == ALL_INDICES[14:]
    assert list_values(batches, "count") == [max(0, index - 13) for index in ALL_INDICES]
    assert torch.cat([batch["image"][:, 0, 0, 0] for batch in batches]).tolist() == [8 * i + 1 for i in ALL_INDICES]
    assert list_worker_flags(batches) == [False, True, True, False, False, False]


def test_state_that_the_first_call_initializes_allows_workers(strip_path):
    tables = {}
    batches = list(create_stream(strip_path, lambda sample: sample | {"value": tables.setdefault("gain", 2)}))
    assert list_worker_flags(batches) == [False, False, True, True, True, True]


def test_transform_sees_parameters_that_the_loop_changes(strip_path):
    parameters = {"gain": 1}
    stream = create_stream(strip_path, lambda sample: sample | {"gain": parameters["gain"]})
    assert list_values(stream, "gain") == [1] * SAMPLE_COUNT
    parameters["gain"] = 2
    batches = []
    for batch in stream:
        batches.append(batch)
        if len(batches) == 3:
            parameters["gain"] = 3
    assert list_values(batches, "gain") == [2] * 12 + [3] * 10
    assert list_worker_flags(batches) == [False, True, True, False, False, False]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_transform_runs_in_the_mode_of_the_request(strip_path, mode):
    iterator = iter(create_stream(strip_path, lambda sample: sample | {"grad": torch.tensor(torch.is_grad_enabled())}))
    with mode():
        batches = list(itertools.islice(iterator, 3))
    batches += iterator
    assert list_values(batches, "grad") == [False] * 12 + [True] * 10
    assert list_worker_flags(batches)[:3] == [False, True, True]


def test_error_follows_the_earlier_batches(strip_path):
    def fail_on_sample(sample):
        if get_sample_index(sample) == 13:
            raise ZeroDivisionError("sample 13")
        return sample

    stream = create_stream(strip_path, fail_on_sample)
    batches = []
    with pytest.raises(ArgumentError, match=r"'fail_on_sample', on scene 'a' at row 0, column 104") as raised:
        batches.extend(stream)
    assert isinstance(raised.value.__cause__, ZeroDivisionError)
    assert list_worker_flags(batches) == [False, True, True]
    assert stream.state_dict()["samples"] == 12


def test_read_error_follows_the_earlier_batches(strip_path, monkeypatch):
    plan_batch = TileBatchSource.plan_batch

    def plan_or_fail(source, sample_indices, *arguments, **options):
        if 17 in sample_indices:
            raise SourceError("Sample 17 is unreadable.")
        return plan_batch(source, sample_indices, *arguments, **options)

    monkeypatch.setattr(TileBatchSource, "plan_batch", plan_or_fail)
    batches = []
    with pytest.raises(SourceError, match="Sample 17"):
        batches.extend(create_stream(strip_path, lambda sample: sample))
    assert list_worker_flags(batches) == [False, True, True, True]


def test_transform_may_refer_to_pooled_memory(strip_path):
    values = allocate_pooled_array((1 << 20,), np.uint8)
    values[:] = 7
    batches = list(create_stream(strip_path, lambda sample: sample | {"value": int(values[500_000])}))
    assert list_values(batches, "value") == [7] * SAMPLE_COUNT
    child_pid = os.fork()  # A later fork of the program inherits the memory intact.
    if not child_pid:
        os._exit(int(values.min()))
    assert os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1]) == 7


def test_transform_may_read_and_restore_pooled_memory(strip_path):
    values = allocate_pooled_array((1 << 20,), np.uint8)
    values[:] = 7

    def read_and_restore(sample):
        value = int(values[500_000])
        values[:] = 7
        return sample | {"value": value}

    assert list_values(create_stream(strip_path, read_and_restore), "value") == [7] * SAMPLE_COUNT


def test_workers_read_a_batch_that_only_a_library_refers_to(strip_path, monkeypatch):
    values = allocate_pooled_array((1 << 20,), np.uint8)
    values[:] = 7
    monkeypatch.setattr(torch, "user_values", values, raising=False)

    def read_value(sample):
        return sample | {"value": int(torch.user_values[500_000]), "pid": os.getpid()}

    stream = create_stream(strip_path, read_value)
    assert list_values(stream, "value") == [7] * SAMPLE_COUNT
    assert len(set(list_values(stream, "pid"))) > 1


@pytest.mark.parametrize(
    ("fail", "reason"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "ended unexpectedly"),
        (lambda: time.sleep(1000), "did not respond"),
        (lambda: sys.exit(3), "ended unexpectedly"),
        (lambda: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_caller_continues_after_a_worker_fails(strip_path, monkeypatch, caplog, fail, reason):
    if reason == "did not respond":
        force_transform_workers(monkeypatch, timeout_seconds=0.3, timeout_task_multiple=0)
    parent_pid = os.getpid()

    def fail_in_worker(sample):
        if os.getpid() != parent_pid and get_sample_index(sample) == 9:
            fail()
        return sample

    batches = list(create_stream(strip_path, fail_in_worker))
    assert list(itertools.chain(*read_sample_indices(batches))) == ALL_INDICES
    assert reason in caplog.text


@pytest.mark.parametrize("create_value", [threading.Lock, lambda: torch.ones(1, requires_grad=True) * 2])
def test_results_that_cannot_leave_a_worker(strip_path, create_value):
    def collate_as_lists(samples):
        return {key: [sample[key] for sample in samples] for key in samples[0]}

    stream = create_stream(strip_path, lambda sample: sample | {"value": create_value()}, collate_fn=collate_as_lists)
    assert [pid.item() for batch in stream for pid in batch["pid"]] == [os.getpid()] * SAMPLE_COUNT


def test_fast_transform_starts_no_workers(strip_path, monkeypatch, caplog):
    force_transform_workers(monkeypatch, min_remaining_seconds=1000)
    with caplog.at_level(logging.INFO, "geoload"):
        assert not any(list_worker_flags(create_stream(strip_path, lambda sample: sample)))
    assert [record.levelno for record in caplog.records] == [logging.INFO]


def test_break_ends_workers_and_keeps_the_position(strip_path):
    stream = create_stream(strip_path, add_random_values)
    for index, batch in enumerate(stream):
        if index == 2:
            worker_pid = int(batch["pid"][0])
            assert worker_pid in list_child_pids()
            break
    assert worker_pid not in list_child_pids()
    resumed = create_stream(strip_path, add_random_values)
    resumed.load_state_dict(stream.state_dict())
    assert_equal_batches(resumed, list(create_stream(strip_path, add_random_values, threads=1))[3:])


def test_workers_end_before_the_last_batch(strip_path):
    stream = create_stream(strip_path, lambda sample: sample)
    iterator = iter(stream)
    batches = list(itertools.islice(iterator, len(stream)))
    assert batches[-1]["pid"][0] != os.getpid()
    assert not list_child_pids() & set(list_values(batches, "pid"))


def test_dataloader_worker_starts_no_workers(strip_path):
    stream = create_stream(strip_path, lambda sample: sample)
    loader = torch.utils.data.DataLoader(stream, batch_size=None, num_workers=1, multiprocessing_context="fork")
    assert len(set(list_values(loader, "pid"))) == 1


SCRIPT = """
import math, os, signal, sys, time, torch, geoload
policy = geoload.TileStream.policy
transform_policy = policy.transform._replace(request_seconds=-math.inf, min_remaining_seconds=0)
geoload.TileStream.policy = policy._replace(transform=transform_policy)
print("start")
dataset = geoload.TileDataset(sys.argv[1], size=8, transform=lambda sample: sample | {"pid": os.getpid()})
stream = geoload.TileStream(dataset, batch_size=4, threads=2)
try:
    for index, batch in enumerate(stream):
        if index == 1:
            os.killpg(0, signal.SIGINT)
            time.sleep(60)
except KeyboardInterrupt:
    print("interrupted")
iterator = iter(stream)
next(iterator)
print(int(next(iterator)["pid"][0]), flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""


def test_script_without_main_guard_leaves_no_process(strip_path):
    command = [sys.executable, "-W", "error::DeprecationWarning:geoload.training.transform_worker", "-c", SCRIPT]
    pipe = subprocess.PIPE
    with subprocess.Popen([*command, strip_path], stdout=pipe, stderr=pipe, text=True, process_group=0) as process:
        output, errors = process.communicate(timeout=120)  # The pipes stay open while any worker runs.
    *lines, worker_pid = output.split()
    assert (lines, errors) == (["start", "interrupted"], "")
    assert int(worker_pid) != process.pid
