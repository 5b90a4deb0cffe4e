"""Servers with custom limits, and clients that read the service's responses slowly or not at all."""

import http.client
import io
import json
import socket
from contextlib import closing, contextmanager
from typing import NamedTuple
from urllib.parse import urlsplit

import numpy as np
from geoload_service.app import create_app
from geoload_service.limits import ServiceLimits
from prometheus_client.parser import text_string_to_metric_families

import geoload
from tests.support.network import send_request
from tests.support.servers import run_server

# For the fixture `imagery`, the response has 34 MB, which exceeds any socket buffer.
LARGE_BATCH_REQUEST = {"windows": [[0, 0, 0]] * 40, "height": 256, "width": 256}
NPY_HEADER_BYTES = 128
_STATUS_LINE_PREFIX = b"HTTP/1.1 "
_STATUS_DIGIT_COUNT = 3


class UnreadResponse(NamedTuple):
    """A response of which only the status has been read."""

    connection: socket.socket
    status: int

    def count_remaining_bytes(self):
        """Read until the server closes the connection, and return the number of bytes."""
        byte_count = 0
        while chunk := self.connection.recv(1 << 20):
            byte_count += len(chunk)
        return byte_count


@contextmanager
def serve_with_limits(source, **limits):
    """Serve `source` from a new server that has `ServiceLimits(**limits)`, and yield the dataset's URL."""
    app = create_app({"d": geoload.open(source)}, None, limits=ServiceLimits(**limits))
    with run_server(app) as base_url:
        yield f"{base_url}/datasets/d"


def get_base_url(dataset_url):
    base_url, _, _ = dataset_url.partition("/datasets")
    return base_url


def fetch_npy(url):
    return np.load(io.BytesIO(send_request(url).data))


def fetch_metric(base_url, name, **labels):
    """Return the sum of the samples of a Prometheus metric that have `labels`."""
    families = text_string_to_metric_families(send_request(f"{base_url}/metrics").data.decode())
    samples = (sample for family in families for sample in family.samples)
    return sum(sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items())


def open_connection(url):
    """Return a context manager for a keep-alive connection to the server of `url`."""
    return closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=20))


@contextmanager
def start_batch_request(dataset_url, body, content_length=None):
    """Request a batch, and yield its `UnreadResponse`. `content_length` overrides the length that is declared."""
    address = urlsplit(dataset_url)
    body_text = json.dumps(body)
    lines = [
        f"POST {address.path}/batch HTTP/1.1",
        "Host: localhost",
        "Content-Type: application/json",
        f"Content-Length: {content_length or len(body_text)}",
        "",
        body_text,
    ]
    with socket.create_connection((address.hostname, address.port), timeout=60) as connection:
        connection.sendall("\r\n".join(lines).encode())
        status_line = connection.recv(len(_STATUS_LINE_PREFIX) + _STATUS_DIGIT_COUNT)
        yield UnreadResponse(connection, int(status_line.removeprefix(_STATUS_LINE_PREFIX)))
