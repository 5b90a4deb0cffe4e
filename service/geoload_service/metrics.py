"""Prometheus metrics, aggregated over all worker processes."""

import bisect
import math
import mmap
from collections.abc import Iterator, Sequence
from typing import override

import numpy as np
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from geoload.utils.types import FloatArray
from geoload_service.limits import InFlightCounters

_OTHER_LABEL = "other"
_STATUS_LABELS = (200, 304, 400, 401, 403, 404, 405, 408, 409, 413, 422, 499, 500, 503, _OTHER_LABEL)
_BUCKET_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, math.inf)
_BUCKET_LABELS = [str(seconds).replace("inf", "+Inf") for seconds in _BUCKET_SECONDS]
_UNKNOWN_INDEX = 0  # Collects the requests that have no known route, or no known dataset.


class Metrics(Collector):
    """Counters in memory that forked workers share. Each worker writes its own row, and any can report the totals.

    The multiprocess mode of prometheus-client is not used, because it maps files and so crashes on a full disk.
    """

    def __init__(self, route_names: Sequence[str], dataset_names: Sequence[str], worker_count: int) -> None:
        self.worker_index = 0  # Each worker sets it after the fork.
        self._route_indices = _index_names(route_names)
        self._dataset_indices = _index_names(dataset_names)
        route_count = len(self._route_indices)
        self._request_counts = _allocate_shared_array(worker_count, route_count, len(_STATUS_LABELS))
        self._bucket_counts = _allocate_shared_array(worker_count, route_count, len(_BUCKET_SECONDS))
        self._total_seconds = _allocate_shared_array(worker_count, route_count)
        self._sent_bytes = _allocate_shared_array(worker_count, len(self._dataset_indices))
        self._requests_in_flight = _allocate_shared_array(worker_count)
        self._bytes_in_flight = _allocate_shared_array(worker_count)
        self._restart_count = _allocate_shared_array(1)

    def record_request(self, route_name: str, dataset_name: str, status: int, seconds: float, sent_bytes: int) -> None:
        """Count a request that has ended."""
        worker_index = self.worker_index
        route_index = self._route_indices.get(route_name, _UNKNOWN_INDEX)
        status_index = _STATUS_LABELS.index(status if status in _STATUS_LABELS else _OTHER_LABEL)
        self._request_counts[worker_index, route_index, status_index] += 1
        self._bucket_counts[worker_index, route_index, bisect.bisect_left(_BUCKET_SECONDS, seconds)] += 1
        self._total_seconds[worker_index, route_index] += seconds
        self._sent_bytes[worker_index, self._dataset_indices.get(dataset_name, _UNKNOWN_INDEX)] += sent_bytes

    def record_in_flight(self, counters: InFlightCounters) -> None:
        """Publish this worker's current request count and reserved memory."""
        self._requests_in_flight[self.worker_index] = counters.request_count
        self._bytes_in_flight[self.worker_index] = counters.reserved_bytes

    def record_restart(self) -> None:
        """Count the replacement of a worker that died."""
        self._restart_count[0] += 1

    @override
    def collect(self) -> Iterator[Metric]:
        yield from self._collect_route_metrics()
        yield self._collect_sent_bytes()
        yield GaugeMetricFamily(
            "geoload_requests_in_flight", "Unfinished requests under /datasets.", self._requests_in_flight.sum()
        )
        yield GaugeMetricFamily(
            "geoload_bytes_in_flight", "Memory reserved for responses.", self._bytes_in_flight.sum()
        )
        yield CounterMetricFamily(
            "geoload_worker_restarts", "Workers that died and were replaced.", self._restart_count[0]
        )

    def _collect_route_metrics(self) -> tuple[Metric, Metric]:
        """Return the request counts and the latency histogram of each route that has had a request."""
        requests = CounterMetricFamily("geoload_requests", "Requests that have ended.", labels=["route", "status"])
        latency = HistogramMetricFamily(
            "geoload_request_seconds", "Time until the last byte is sent.", labels=["route"]
        )
        for route_name, route_index in self._route_indices.items():
            route_label = route_name or _OTHER_LABEL
            status_counts = self._request_counts[:, route_index].sum(axis=0)
            for status_index in np.flatnonzero(status_counts):
                requests.add_metric([route_label, str(_STATUS_LABELS[status_index])], status_counts[status_index])
            if status_counts.any():
                cumulative_counts = self._bucket_counts[:, route_index].sum(axis=0).cumsum()
                buckets = list(zip(_BUCKET_LABELS, cumulative_counts, strict=True))
                latency.add_metric([route_label], buckets, self._total_seconds[:, route_index].sum())
        return requests, latency

    def _collect_sent_bytes(self) -> Metric:
        metric = CounterMetricFamily("geoload_sent_bytes", "Bytes sent in response bodies.", labels=["dataset"])
        for dataset_name, dataset_index in self._dataset_indices.items():
            if dataset_index != _UNKNOWN_INDEX:
                metric.add_metric([dataset_name], self._sent_bytes[:, dataset_index].sum())
        return metric


def _index_names(names: Sequence[str]) -> dict[str, int]:
    """Return the index of each name, after the empty name at `_UNKNOWN_INDEX`."""
    return {name: index for index, name in enumerate(["", *names])}


def _allocate_shared_array(*shape: int) -> FloatArray:
    """Return zeros in an anonymous shared mapping, which processes that are forked later also write to."""
    byte_count = math.prod(shape) * np.dtype(np.float64).itemsize
    return np.frombuffer(mmap.mmap(-1, byte_count), np.float64).reshape(shape)
