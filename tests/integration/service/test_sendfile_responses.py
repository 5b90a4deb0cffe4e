"""Batch responses that the service sends from shard files directly to the client's socket."""

import asyncio
import http.client
import json
import logging
import queue
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from unittest.mock import Mock
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest
import safetensors.numpy
from geoload_service import access_log
from geoload_service.direct_socket import DirectSocket

import geoload
from geoload.backends import raw_windows
from tests.support.backends import override_disk_activity
from tests.support.imagery import create_noise, write_raster
from tests.support.network import send_request
from tests.support.processes import wait_until
from tests.support.stored_files import CORRUPTIONS
from tests.support.tiled_scene import TILES, overwrite_bytes, write_tiled_scene

TIMEOUT_SECONDS = 20
TILE_BYTES = TILES[0].nbytes
CHUNK_OVERHEAD_BYTES = 64  # The tag, the checksum and the padding.
LARGE_RESPONSE_TILE_INDICES = [0, 4] * 50


@pytest.fixture
def sendfile_byte_counts(monkeypatch):
    """Return a list that receives the number of bytes of each call that sends directly from files."""
    byte_counts = []
    send_to_socket = raw_windows.FileChunk.send_to_socket

    def send_and_record(chunk, descriptor):
        byte_count = send_to_socket(chunk, descriptor)
        byte_counts.append(byte_count)
        return byte_count

    override_disk_activity(monkeypatch, is_busy=False)
    monkeypatch.setattr(raw_windows.FileChunk, "send_to_socket", send_and_record)
    return byte_counts


@pytest.fixture
def dataset_url(tmp_path, serve_source, sendfile_byte_counts):
    """Return the URL of the tiled scene. Its tiles are sent from files whatever the state of the page cache."""
    return serve_source(write_tiled_scene(tmp_path))


def create_batch_request(origins, **fields):
    return {"windows": [[0, *origin] for origin in origins], "height": 256, "width": 256, "packed": True} | fields


def send_batch_request(connection, dataset_url, origins):
    body = json.dumps(create_batch_request(origins))
    connection.request("POST", f"{urlsplit(dataset_url).path}/batch", body, {"Content-Type": "application/json"})


def start_large_response(dataset_url, second_origin=(256, 256)):
    """Request 50 MB, which exceeds the socket buffers. Return the connection and the response with an unread body."""
    connection = http.client.HTTPConnection(urlsplit(dataset_url).netloc, timeout=TIMEOUT_SECONDS)
    connection.connect()
    connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 18)
    send_batch_request(connection, dataset_url, [(0, 0), second_origin] * 50)
    response = connection.getresponse()
    time.sleep(0.1)  # The server fills the socket buffers.
    return connection, response


def decode_values(body):
    return safetensors.numpy.load(body)["values"]


def get_shard_path(cache_directory):
    (shard_path,) = cache_directory.glob("packs/*/tiles/c.*")
    return shard_path


def test_tiles_from_files_and_copied_windows_arrive_in_order(dataset_url, sendfile_byte_counts):
    origins = [(256, 512), (-256, 0), (0, 0), (768, 0), (512, 256)]
    response = send_request(f"{dataset_url}/batch", json=create_batch_request(origins, bands=["4", "1", "2"]))
    padding = np.zeros_like(TILES[0])
    expected = np.stack([TILES[5], padding, TILES[0], padding, TILES[7]])[:, [3, 0, 1]]
    assert np.array_equal(decode_values(response.data), expected)
    wait_until(lambda: sum(sendfile_byte_counts) == expected[::2].nbytes)


def test_small_planes_that_share_chunk_are_sent_from_files(tmp_path, serve_source, sendfile_byte_counts):
    pixels = create_noise((150, 32, 32))
    url = serve_source(write_raster(tmp_path / "a.tif", pixels))
    band_indices = [*range(70, 150), 3, 3, *range(60)]
    request = create_batch_request([(0, 0)] * 3, height=32, width=32, bands=[str(index + 1) for index in band_indices])
    values = decode_values(send_request(f"{url}/batch", json=request).data)
    assert np.array_equal(values, [pixels[band_indices]] * 3)
    wait_until(lambda: sum(sendfile_byte_counts) == values.nbytes)


def test_slow_client_receives_entire_body_and_disconnected_clients_leak_nothing(dataset_url, sendfile_byte_counts):
    connection, response = start_large_response(dataset_url)
    assert send_request(f"{dataset_url}/tiles/0.npy").status == 200
    assert np.array_equal(decode_values(response.read()), TILES[LARGE_RESPONSE_TILE_INDICES])
    connection.close()
    initial_descriptor_count = psutil.Process().num_fds()
    for connection, response in [start_large_response(dataset_url) for _ in range(4)]:
        response.close()
        connection.close()
    wait_until(lambda: psutil.Process().num_fds() <= initial_descriptor_count)
    assert sum(sendfile_byte_counts) < 3 * len(LARGE_RESPONSE_TILE_INDICES) * TILE_BYTES


@pytest.mark.parametrize("second_origin", [(256, 256), (9, 9)], ids=["tiles", "crops"])
def test_response_is_aborted_and_logged_when_client_disconnects(dataset_url, monkeypatch, second_origin):
    log_records = queue.Queue()
    monkeypatch.setattr(access_log, "log", Mock(log=lambda level, fields: log_records.put((level, fields))))
    connection, response = start_large_response(dataset_url, second_origin)
    response.close()
    connection.close()
    level, fields = log_records.get(timeout=TIMEOUT_SECONDS)
    assert level == logging.INFO
    assert fields["status"] == 499
    assert 0 < fields["bytes"] < 50 * TILE_BYTES


def test_response_is_aborted_if_shard_is_truncated_during_send(dataset_url, cache_directory):
    connection, response = start_large_response(dataset_url)
    CORRUPTIONS["emptied"](get_shard_path(cache_directory))
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        response.read()
    connection.close()
    assert np.array_equal(geoload.TileDataset(dataset_url, normalize="raw")[4]["image"], TILES[4])


def swap_first_two_tiles(shard_path, preserves_inode):
    content = shard_path.read_bytes()
    stored_tile_bytes = TILE_BYTES + len(TILES[0]) * CHUNK_OVERHEAD_BYTES
    first_tile = content[:stored_tile_bytes]
    second_tile = content[stored_tile_bytes : 2 * stored_tile_bytes]
    swapped_content = second_tile + first_tile + content[2 * stored_tile_bytes :]
    if preserves_inode:
        overwrite_bytes(shard_path, 0, swapped_content)
    else:
        temporary_path = shard_path.with_name("swapped")
        temporary_path.write_bytes(swapped_content)
        temporary_path.replace(shard_path)


@pytest.mark.parametrize("preserves_inode", [True, False])
def test_response_is_aborted_if_shard_changes_before_send(
    dataset_url, sendfile_byte_counts, cache_directory, monkeypatch, preserves_inode
):
    send_planes = raw_windows.send_planes

    def modify_shard_and_send(*arguments):
        swap_first_two_tiles(get_shard_path(cache_directory), preserves_inode)
        return send_planes(*arguments)

    monkeypatch.setattr(raw_windows, "send_planes", modify_shard_and_send)
    connection = http.client.HTTPConnection(urlsplit(dataset_url).netloc, timeout=TIMEOUT_SECONDS)
    send_batch_request(connection, dataset_url, [(0, 0)])
    with closing(connection), pytest.raises((http.client.IncompleteRead, ConnectionError)):
        connection.getresponse().read()
    assert sendfile_byte_counts == [0]


def test_remaining_bytes_are_copied_if_file_status_changes_during_send(
    dataset_url, sendfile_byte_counts, cache_directory
):
    connection, response = start_large_response(dataset_url)
    get_shard_path(cache_directory).chmod(0o400)  # This changes the stat hash, and not the content.
    with closing(connection):
        assert np.array_equal(decode_values(response.read()), TILES[LARGE_RESPONSE_TILE_INDICES])
    assert 0 < sum(sendfile_byte_counts) < 50 * TILE_BYTES


def test_sending_thread_retains_its_descriptor_after_cancellation():
    server_socket, client_socket = socket.socketpair()
    has_started = threading.Event()
    may_continue = threading.Event()

    def iter_delayed_chunks():
        has_started.set()
        may_continue.wait(TIMEOUT_SECONDS)
        yield np.frombuffer(b"body", np.uint8)

    async def cancel_during_send(executor):
        transport = Mock(**{"is_closing.return_value": False, "get_write_buffer_size.return_value": 0})
        transport.get_extra_info.return_value = server_socket
        direct_socket = DirectSocket(Mock(transport=transport))
        task = asyncio.create_task(direct_socket.send_body(iter_delayed_chunks(), 4, executor))
        await asyncio.to_thread(has_started.wait, TIMEOUT_SECONDS)
        task.cancel()
        await asyncio.wait([task])

    with client_socket, ThreadPoolExecutor() as executor:
        with server_socket:
            asyncio.run(cancel_during_send(executor))
        may_continue.set()
        client_socket.settimeout(TIMEOUT_SECONDS)
        assert client_socket.recv(9) == b"body"
        assert client_socket.recv(9) == b""
