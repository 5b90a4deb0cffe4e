"""titiler as a peer of geoload's service: its server on loopback, and a loader that requests tiles from it."""

import io
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import rasterio
import urllib3

from benchmarks.harness.processes import TUNED_ALLOCATOR
from benchmarks.harness.rounds import CORE_COUNT
from benchmarks.harness.workload import BATCH_SIZE, TILE_SIZE
from benchmarks.peers.collation import normalize_tiles
from examples.serving import find_free_port

_SERVER_ENVIRONMENT = TUNED_ALLOCATOR | {
    "GDAL_CACHEMAX": "2000",
    "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",
    "PYTHONWARNINGS": "ignore",
}


@contextmanager
def run_titiler():
    """Yield the URL of a server with a worker for each core. It may not accept connections yet."""
    port = find_free_port()
    command = [sys.executable, "-m", "uvicorn", "benchmarks.peers.titiler_app:app", "--log-level", "error"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--workers", str(CORE_COUNT)]
    with subprocess.Popen(command, env=os.environ | _SERVER_ENVIRONMENT) as server:
        try:
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def format_tile_url(server_url, transform, row, column):
    """Return the URL, without a suffix or a query, of one tile at the resolution of its file."""
    bounds = rasterio.windows.bounds(rasterio.windows.Window(column, row, TILE_SIZE, TILE_SIZE), transform)
    return f"{server_url}/bbox/{','.join(map(str, bounds))}/{TILE_SIZE}x{TILE_SIZE}"


def create_query(path, crs):
    """Return the query parameters that select a file and keep its CRS."""
    return {"url": path, "coord_crs": str(crs), "dst_crs": str(crs)}


class TitilerLoader:
    """Shuffled tiles, with one request for each, as `.npy`."""

    def __init__(self, workload, url, thread_count):
        self._workload = workload
        self._url = url
        self._thread_count = thread_count
        self._locations = workload.list_tile_locations()
        self._http = urllib3.PoolManager(maxsize=thread_count, retries=urllib3.Retry(connect=8, backoff_factor=0.2))
        self._transforms = []
        self._queries = []
        for path in workload.scene_paths:
            with rasterio.open(path) as scene:
                self._transforms.append(scene.transform)
                self._queries.append(create_query(path, scene.crs) | {"return_mask": "false"})

    def __iter__(self):
        order = np.random.default_rng().permutation(len(self._locations))
        with ThreadPoolExecutor(self._thread_count) as executor:
            for start in range(0, len(order), BATCH_SIZE):
                tiles = list(executor.map(self._fetch_tile, order[start : start + BATCH_SIZE]))
                yield normalize_tiles(self._workload, tiles)

    def _fetch_tile(self, tile_index):
        scene_index, row, column = self._locations[tile_index]
        url = format_tile_url(self._url, self._transforms[scene_index], row, column)
        response = self._http.request("GET", f"{url}.npy", fields=self._queries[scene_index])
        if response.status != 200:
            raise RuntimeError(f"titiler responded with status {response.status}: {response.data[:300]}")
        return np.load(io.BytesIO(response.data))
