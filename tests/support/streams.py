"""Datasets whose samples identify themselves, and overrides for the limits and clocks of streams."""

import math
import threading

import torch

import geoload
from tests.support.imagery import create_coordinate_pixels, write_raster

WINDOW_SIZE = 8


def create_strip_dataset(directory, sample_count=10):
    """Return a dataset of one row of windows in `a.tif`. The first pixel of sample i holds `WINDOW_SIZE * i`."""
    pixels = create_coordinate_pixels(2, WINDOW_SIZE, WINDOW_SIZE * sample_count)
    return geoload.TileDataset(write_raster(directory / "a.tif", pixels), size=WINDOW_SIZE, normalize="raw")


def read_sample_indices(batches):
    """Return the sample indices of each batch of a strip dataset, as its pixels give them."""
    return [(batch["image"][:, 0, 0, 0] // WINDOW_SIZE).long().tolist() for batch in batches]


def read_locations(batches):
    """Return [scene index, row, column] for each sample of `batches`."""
    return torch.cat([torch.column_stack([batch["scene"], batch["origin"]]) for batch in batches]).tolist()


def read_single_batch(dataset, **stream_options):
    """Return all samples of `dataset` as one batch of a stream."""
    (batch,) = geoload.TileStream(dataset, batch_size=len(dataset), **stream_options)
    return batch


def has_geoload_threads():
    return any(thread.name.startswith("geoload") for thread in threading.enumerate())


def override_stream_policy(monkeypatch, **changes):
    """Replace fields of the `StreamPolicy` of all streams for the rest of the test."""
    monkeypatch.setattr(geoload.TileStream, "policy", geoload.TileStream.policy._replace(**changes))


def override_prefetch_policy(monkeypatch, **changes):
    """Replace fields of the `PrefetchPolicy` of all streams for the rest of the test."""
    override_stream_policy(monkeypatch, prefetch=geoload.TileStream.policy.prefetch._replace(**changes))


def force_transform_workers(monkeypatch, **changes):
    """Make all streams with several threads use worker processes, however fast their transform is."""
    changes = {"request_seconds": -math.inf, "min_remaining_seconds": 0} | changes
    policy = geoload.TileStream.policy.transform._replace(**changes)
    override_stream_policy(monkeypatch, transform=policy)
