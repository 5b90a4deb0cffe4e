"""The memory, threads, errors and planning of `BatchPrefetcher`, observed through `TileStream`."""

import math
from unittest.mock import Mock

import pytest

import geoload
from geoload.training import batch_output
from tests.support.imagery import create_noise, write_raster
from tests.support.streams import create_strip_dataset, has_geoload_threads, override_prefetch_policy


def test_prefetched_batches_fit_in_prefetch_bytes(imagery_directory, monkeypatch):
    allocate_batch = Mock(wraps=batch_output.allocate_batch)
    monkeypatch.setattr(batch_output, "allocate_batch", allocate_batch)
    dataset = geoload.TileDataset(imagery_directory, sampler=geoload.RandomCrops(400))
    stream = geoload.TileStream(dataset, batch_size=12, threads=8, prefetch_bytes=35_000_000)  # A batch has 10 MB.
    assert max(allocate_batch.call_count - delivered_count for delivered_count, _ in enumerate(stream, 1)) == 3


def test_break_ends_threads(tmp_path):
    for _ in geoload.TileStream(create_strip_dataset(tmp_path), batch_size=1, threads=3):
        assert has_geoload_threads()
        break
    assert not has_geoload_threads()


def test_error_in_thread_reaches_caller(tmp_path):
    dataset = create_strip_dataset(tmp_path)
    (tmp_path / "a.tif").unlink()
    with pytest.raises(geoload.SourceError, match=r"a\.tif: cannot be read"):
        list(geoload.TileStream(dataset, batch_size=2))


def test_error_in_thread_names_failing_sample(imagery_directory):
    dataset = geoload.TileDataset(imagery_directory, normalize="raw")
    (imagery_directory / "b.tif").unlink()
    with pytest.raises(geoload.SourceError, match="In sample 6: scene 'b' at row 0, column 0"):
        list(geoload.TileStream(dataset, batch_size=10))


@pytest.fixture
def strip_path(tmp_path):
    return write_raster(tmp_path / "a.tif", create_noise((2, 32, 32 * 80)))


@pytest.mark.parametrize("prefetch_bytes", [0, 1 << 28])
def test_planning_error_is_raised_at_failing_batch(strip_path, monkeypatch, prefetch_bytes):
    override_prefetch_policy(monkeypatch, max_planning_seconds=math.inf)
    dataset = geoload.TileDataset(strip_path, size=32)
    bound_sampler = dataset.batch_source.bound_sampler
    get_windows = bound_sampler.get_windows

    def fail_at_sample_50(random_keys, sample_indices):
        if 50 in sample_indices:
            raise geoload.GeoloadError("no window")
        return get_windows(random_keys, sample_indices)

    monkeypatch.setattr(bound_sampler, "get_windows", fail_at_sample_50)
    stream = geoload.TileStream(dataset, batch_size=1, prefetch_bytes=prefetch_bytes)
    delivered_columns = []
    with pytest.raises(geoload.GeoloadError, match="no window"):
        delivered_columns.extend(batch["origin"][0, 1] for batch in stream)
    assert delivered_columns == list(range(0, 32 * 50, 32))


def test_slow_sampler_is_not_planned_ahead(strip_path, monkeypatch):
    dataset = geoload.TileDataset(strip_path, size=32, sampler=geoload.RandomCrops(90))
    bound_sampler = dataset.batch_source.bound_sampler
    get_windows = bound_sampler.get_windows
    plan_sizes = []

    def record_plan_size(random_keys, sample_indices):
        plan_sizes.append(len(sample_indices))
        return get_windows(random_keys, sample_indices)

    monkeypatch.setattr(bound_sampler, "get_windows", record_plan_size)
    override_prefetch_policy(monkeypatch, clock=lambda: sum(plan_sizes), max_planning_seconds=20)  # 1 s for each crop
    batches = list(geoload.TileStream(dataset, batch_size=1, threads=1, prefetch_bytes=0))
    assert len(batches) == sum(plan_sizes) == 90
    assert max(plan_sizes) == 16
