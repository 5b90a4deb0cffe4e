"""Programs that do only one part of a loader's work, and so show the limits of memory, codecs, disks and sockets."""

import ctypes
import http.client
import mmap
import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlsplit

import numpy as np
import torch

from benchmarks.harness.rounds import CORE_COUNT
from benchmarks.harness.workload import BATCH_SIZE, drop_from_page_cache
from geoload.store.arrays import create_blosc_codec

_MIN_BUFFER_BYTES = 64 << 20
_DISK_THREAD_COUNT = 8
_FETCH_THREAD_COUNT = 32


class BareCast:
    """Casts the raw tiles to float32 in order, on all cores, into reused buffers."""

    def __init__(self, workload):
        self._tiles = np.asarray(np.load(workload.tiles_path, mmap_mode="r"))
        sample_bytes = np.dtype(np.float32).itemsize * self._tiles[0].size
        self._batch_size = max(workload.batch_size, _MIN_BUFFER_BYTES // sample_bytes)
        self._buffers = [np.empty((self._batch_size, *workload.sample_shape), np.float32) for _ in range(2)]

    def __iter__(self):
        with ThreadPoolExecutor(CORE_COUNT) as executor:
            for batch_index, start in enumerate(range(0, len(self._tiles), self._batch_size)):
                tiles = self._tiles[start : start + self._batch_size]
                batch = self._buffers[batch_index % len(self._buffers)][: len(tiles)]
                outputs = np.array_split(batch.reshape(-1), CORE_COUNT)
                inputs = np.array_split(tiles.reshape(-1), CORE_COUNT)
                list(executor.map(self._fill_output, outputs, inputs))
                yield torch.from_numpy(batch)

    def _fill_output(self, output, raw_values):
        np.copyto(output, raw_values)


class BareWrites(BareCast):
    """Fills the batches with `memset` and reads nothing, which is the limit of memory."""

    def _fill_output(self, output, raw_values):
        ctypes.memset(output.ctypes.data, 1, output.nbytes)


class BareDecoding:
    """Decodes the planes of one batch repeatedly with numcodecs, on all cores, and casts nothing."""

    def __init__(self, workload, compression):
        tiles = np.load(workload.tiles_path, mmap_mode="r")
        self._codec = create_blosc_codec(compression)
        self._tile_count = len(tiles)
        tile_indices = np.linspace(0, len(tiles) - 1, BATCH_SIZE).astype(int)
        self._encoded_tiles = [
            [self._codec.encode(np.array(plane)) for plane in tiles[index]] for index in tile_indices
        ]
        self._first_plane = tiles[0, 0]
        self._batch = torch.empty(BATCH_SIZE, *workload.sample_shape)

    def __iter__(self):
        with ThreadPoolExecutor(CORE_COUNT) as executor:
            for _ in range(0, self._tile_count, BATCH_SIZE):
                list(executor.map(self._decode_tile, self._encoded_tiles))
                yield self._batch

    def _decode_tile(self, encoded_planes):
        output = np.empty_like(self._first_plane)
        for encoded_plane in encoded_planes:
            self._codec.decode(encoded_plane, output)


class BareSockets:
    """On each core, sends tiles over loopback with `sendfile`, receives them and casts them. There is no HTTP."""

    def __init__(self, workload):
        self._file = workload.tiles_path.open("rb")
        self._tiles = np.load(workload.tiles_path, mmap_mode="r")
        self._batches = np.empty((CORE_COUNT, BATCH_SIZE, *workload.sample_shape), np.float32)
        self._socket_pairs = []
        with socket.create_server(("127.0.0.1", 0)) as listener:
            for _ in range(CORE_COUNT):
                sender = socket.create_connection(listener.getsockname())
                sender.setblocking(False)
                sender.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                receiver, _ = listener.accept()
                self._socket_pairs.append((sender, receiver))

    def __iter__(self):
        step_size = CORE_COUNT * BATCH_SIZE
        with ThreadPoolExecutor(CORE_COUNT) as executor:
            for start in range(0, len(self._tiles), step_size):
                first_tile_indices = range(start, start + step_size, BATCH_SIZE)
                yield from executor.map(self._transfer_batch, range(CORE_COUNT), first_tile_indices)

    def _transfer_batch(self, core_index, first_tile_index):
        sender, receiver = self._socket_pairs[core_index]
        tile = np.empty(self._tiles.shape[1:], self._tiles.dtype)
        buffer = tile.data.cast("B")
        for tile_index, output in enumerate(self._batches[core_index], first_tile_index):
            offset = self._tiles.offset + tile_index % len(self._tiles) * tile.nbytes
            received_bytes = 0
            while received_bytes < tile.nbytes:
                remaining_bytes = tile.nbytes - received_bytes
                sent_bytes = os.sendfile(sender.fileno(), self._file.fileno(), offset + received_bytes, remaining_bytes)
                received_bytes += receiver.recv_into(buffer[received_bytes:], sent_bytes, socket.MSG_WAITALL)
            output[...] = tile
        return torch.from_numpy(self._batches[core_index])


def measure_disk_rate(paths, tile_count, open_flags=0):
    """Return the tiles per second of reading `paths` from the disk, several at a time, each sequentially."""

    def read_file(path):
        descriptor = os.open(path, os.O_RDONLY | open_flags)
        buffer = mmap.mmap(-1, 4 << 20)  # It is page-aligned, as O_DIRECT requires.
        while os.readv(descriptor, [buffer]) == len(buffer):
            pass
        os.close(descriptor)

    drop_from_page_cache(paths)
    return _measure_tile_rate(read_file, paths, _DISK_THREAD_COUNT, tile_count)


def measure_fetch_rate(urls, tile_count):
    """Return the tiles per second of fetching `urls` concurrently, each into a small buffer that is discarded."""

    def fetch_file(url):
        buffer = bytearray(1 << 20)
        with closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
            connection.request("GET", urlsplit(url).path)
            response = connection.getresponse()
            while response.readinto(buffer):
                pass

    return _measure_tile_rate(fetch_file, urls, _FETCH_THREAD_COUNT, tile_count)


def _measure_tile_rate(function, items, thread_count, tile_count):
    start_time = time.perf_counter()
    with ThreadPoolExecutor(thread_count) as executor:
        list(executor.map(function, items))
    return tile_count / (time.perf_counter() - start_time)
