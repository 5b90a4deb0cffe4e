"""Datasets and streams in `DataLoader` worker processes."""

import time

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, default_collate

import geoload
from tests.support.imagery import create_coordinate_pixels, write_raster
from tests.support.samples import assert_same_bits
from tests.support.streams import create_strip_dataset, read_locations, read_sample_indices


@pytest.fixture
def strip_dataset(tmp_path):
    return create_strip_dataset(tmp_path, sample_count=10)


@pytest.mark.parametrize("is_persistent", [False, True])
def test_crops_in_workers_match_main_process_and_differ_between_epochs(imagery_directory, is_persistent):
    dataset = geoload.TileDataset(imagery_directory, size=8, sampler=geoload.RandomCrops(12))
    loader = DataLoader(dataset, batch_size=2, num_workers=2, persistent_workers=is_persistent)
    all_locations = read_locations(loader) + read_locations(loader)
    for epoch in range(2):
        dataset.set_epoch(epoch)
        locations = read_locations(loader)
        assert locations == read_locations(DataLoader(dataset))
        all_locations += locations
    assert len(set(map(tuple, all_locations))) > 44


@pytest.mark.parametrize(
    ("open_with_backend", "start_method"),
    [("files", None), ("store", None), ("service", None), ("service", "fork"), ("store", "spawn")],
    indirect=["open_with_backend"],
)
def test_workers_read_source_that_parent_opened(imagery_directory, open_with_backend, start_method):
    dataset = geoload.TileDataset(open_with_backend(imagery_directory))
    expected = default_collate([dataset[index] for index in range(10)])
    batches = list(DataLoader(dataset, batch_size=4, num_workers=2, multiprocessing_context=start_method, timeout=90))
    assert_same_bits({key: torch.cat([batch[key] for batch in batches]) for key in expected}, expected)


@pytest.mark.parametrize("start_method", [None, "fork"])
def test_workers_fill_cold_cache(tmp_path, start_method):
    pixels = create_coordinate_pixels(2, 64, 640)
    dataset = geoload.TileDataset(write_raster(tmp_path / "a.tif", pixels), size=64, normalize="raw")
    samples = DataLoader(dataset, batch_size=None, num_workers=4, timeout=60, multiprocessing_context=start_method)
    np.testing.assert_array_equal(torch.cat([sample["image"] for sample in samples], dim=2), pixels)


@pytest.mark.parametrize(
    "loader_options",
    [
        {"num_workers": 2},
        {"num_workers": 4, "multiprocessing_context": "fork"},
        {"num_workers": 2, "persistent_workers": True},
        {"num_workers": 2, "persistent_workers": True, "multiprocessing_context": "spawn"},
    ],
)
def test_stream_in_workers_yields_same_epochs_as_in_main_process(strip_dataset, loader_options):
    reference_stream = geoload.TileStream(strip_dataset, batch_size=3, shuffle=True)
    stream = geoload.TileStream(strip_dataset, batch_size=3, shuffle=True)
    loader = DataLoader(stream, batch_size=None, timeout=90, **loader_options)
    for _ in range(3):
        torch.manual_seed(0)  # This gives every iteration the same base seed.
        assert read_sample_indices(loader) == read_sample_indices(reference_stream)
    torch.manual_seed(1)
    assert read_sample_indices([next(iter(loader))]) == read_sample_indices(reference_stream)[:1]
    assert read_sample_indices(loader) == read_sample_indices(reference_stream)
    reference_stream.set_epoch(1)
    stream.set_epoch(1)
    assert read_sample_indices(loader) == read_sample_indices(reference_stream)
    assert read_sample_indices(stream) == read_sample_indices(reference_stream)


def delay_worker_start(worker_id):
    time.sleep(0.3 * worker_id)


def test_worker_that_missed_iteration_joins_next_epoch(strip_dataset):
    reference_stream = geoload.TileStream(strip_dataset, batch_size=1, shuffle=True)
    stream = geoload.TileStream(strip_dataset, batch_size=1, shuffle=True)
    loader = DataLoader(stream, batch_size=None, num_workers=2, worker_init_fn=delay_worker_start, timeout=90)
    torch.manual_seed(0)
    next(iter(loader))
    reference_stream.set_epoch(1)
    torch.manual_seed(0)
    assert read_sample_indices(loader) == read_sample_indices(reference_stream)


def test_stream_with_device_is_refused_in_worker(strip_dataset):
    stream = geoload.TileStream(strip_dataset, batch_size=2, device="meta")
    with pytest.raises(geoload.GeoloadError, match="worker cannot send batches"):
        list(DataLoader(stream, batch_size=None, num_workers=1))


def test_unpicklable_collate_function_is_named(strip_dataset):
    stream = geoload.TileStream(strip_dataset, batch_size=4, shuffle=True, collate_fn=lambda samples: samples[0])
    with pytest.raises(geoload.ArgumentError, match="collate_fn cannot be pickled"):
        iter(DataLoader(stream, None, num_workers=1, multiprocessing_context="forkserver"))
