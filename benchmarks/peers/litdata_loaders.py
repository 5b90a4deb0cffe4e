"""Peers that read LitData's chunks, from a disk or from S3."""

import shutil
import time
from functools import partial

from benchmarks.peers.collation import NormalizingLoader


def create_litdata_loader(workload, **options):
    """Return shuffled tiles from the local chunks."""
    from litdata import StreamingDataLoader, StreamingDataset

    dataset = StreamingDataset(str(workload.litdata_directory), shuffle=True)
    return NormalizingLoader(workload, partial(StreamingDataLoader, dataset), **options)


def measure_litdata_s3_epoch(workload, url, cache_directory, worker_count):
    """Return the tiles per second of one epoch from an empty cache, including the time to open the dataset."""
    from litdata import StreamingDataLoader, StreamingDataset
    from litdata.streaming import downloader

    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # LitData has no setting for a server without TLS.
    shutil.rmtree(cache_directory, ignore_errors=True)
    start_time = time.perf_counter()
    dataset = StreamingDataset(url, cache_dir=str(cache_directory), shuffle=True, max_pre_download=8)
    loader = NormalizingLoader(workload, partial(StreamingDataLoader, dataset), worker_count, normalize_in_parent=False)
    return sum(map(len, loader)) / (time.perf_counter() - start_time)
