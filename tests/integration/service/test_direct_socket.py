"""The internals of uvicorn that `geoload_service.direct_socket` depends on, and its fallback to ASGI."""

import errno
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest
from geoload_service.app import create_app
from geoload_service.direct_socket import get_direct_socket

import geoload
from tests.support.backends import override_disk_activity
from tests.support.network import send_request
from tests.support.servers import run_server
from tests.support.service_requests import LARGE_BATCH_REQUEST, open_connection

BODY = np.arange(1 << 18, dtype=np.uint32)
RESPONSE_START = {"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"%d" % BODY.nbytes)]}

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="the direct socket is used only on Linux")


@linux_only
def test_uvicorn_allows_a_direct_body_and_keeps_the_connection_alive():
    """A failure means that uvicorn's internals have changed. The server would otherwise slow down without an error."""
    direct_byte_counts = []

    async def send_direct_body(scope, receive, send):
        direct_socket = get_direct_socket(scope)
        assert direct_socket is not None
        await send(RESPONSE_START)
        with ThreadPoolExecutor(1) as executor:
            await direct_socket.send_body(iter([BODY]), BODY.nbytes, executor)
        await send({"type": "http.response.body"})  # uvicorn raises an error here if it still expects body bytes.
        direct_byte_counts.append(direct_socket.sent_bytes)

    with run_server(send_direct_body) as base_url, open_connection(base_url) as connection:
        for _ in range(2):
            connection.request("GET", "/")
            with connection.getresponse() as response:
                assert response.status == 200
                assert not response.will_close
                assert response.read() == BODY.tobytes()
    assert direct_byte_counts == [BODY.nbytes] * 2


def test_batch_is_counted_as_sent_if_zttp_is_installed(imagery_directory):
    pytest.importorskip("zttp")  # uvicorn prefers this HTTP implementation, which `DirectSocket` does not support.
    app = create_app({"d": geoload.open(imagery_directory)}, None)
    with run_server(app) as base_url:
        geoload.TileDataset(f"{base_url}/datasets/d")[0]
    request_counts = next(app.state.metrics.collect()).samples
    assert {sample.labels["status"] for sample in request_counts if sample.labels["route"] == "batch"} == {"200"}


@linux_only
@pytest.mark.parametrize("function_name", ["dup", "pipe2"])
def test_batch_is_sent_if_no_file_descriptor_is_available(dataset_url, monkeypatch, function_name):
    override_disk_activity(monkeypatch, is_busy=False)
    body = LARGE_BATCH_REQUEST | {"packed": True}
    expected = send_request(f"{dataset_url}/batch", json=body).data
    failing_function = Mock(side_effect=OSError(errno.EMFILE, "Too many open files"))
    with monkeypatch.context() as patch:
        patch.setattr(os, function_name, failing_function)
        actual = send_request(f"{dataset_url}/batch", json=body).data
    assert actual == expected
    assert failing_function.called
