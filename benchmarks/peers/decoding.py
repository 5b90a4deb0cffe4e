"""Peers of `geoload tile`, which decode each GeoTIFF once. The program prints its seconds, excluding imports.

Usage: python -m benchmarks.peers.decoding MODE ROWS_PER_READ OUTPUT_DIRECTORY FILE...

MODE is `gdal` (decode and discard), `write` (also write the bytes), `libraries` (the same, after importing the
libraries of `geoload tile`) or `litdata`. Some modes are timed as whole processes, so this module imports nothing from
geoload or the harness.
"""

import atexit
import gc
import importlib
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import rasterio

CORE_COUNT = len(os.sched_getaffinity(0))
TILE_SIZE = 256


class Strip(NamedTuple):
    """Consecutive full rows of a file."""

    path: str
    top: int
    height: int
    width: int

    def read_pixels(self, buffer=None):
        """Return the (band, y, x) pixels, in `buffer` if its shape and dtype fit."""
        environment = rasterio.Env(GDAL_CACHEMAX=16 << 20, GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR")
        with environment, rasterio.open(self.path, GEOREF_SOURCES="NONE") as file:
            shape = (file.count, self.height, self.width)
            if buffer is not None and (buffer.shape != shape or buffer.dtype != file.dtypes[0]):
                buffer = None
            return file.read(window=((self.top, self.top + self.height), (0, self.width)), out=buffer)


def list_strips(paths, max_height):
    strips = []
    for path in paths:
        with rasterio.open(path, GEOREF_SOURCES="NONE") as file:
            for top in range(0, file.height, max_height):
                strips.append(Strip(path, top, min(max_height, file.height - top), file.width))
    return strips


def decode_strips(strips, output_path):
    """Decode into a reused buffer and write its bytes unchanged, which is the minimum work of any tiler."""
    buffer = None
    with output_path.open("wb", buffering=0) as file:
        for strip in strips:
            buffer = strip.read_pixels(buffer)
            file.write(buffer)


def decode_on_threads(strips, output_directory, discard_output):
    output_directory.mkdir(parents=True)
    output_paths = [output_directory / str(index) for index in range(CORE_COUNT)]
    if discard_output:
        output_paths = [Path(os.devnull)] * CORE_COUNT
    partitions = [strips[index::CORE_COUNT] for index in range(CORE_COUNT)]
    with ThreadPoolExecutor(CORE_COUNT) as executor:
        list(executor.map(decode_strips, partitions, output_paths))


def iter_tiles(strip):
    pixels = strip.read_pixels()
    for top in range(0, strip.height - TILE_SIZE + 1, TILE_SIZE):
        for left in range(0, strip.width - TILE_SIZE + 1, TILE_SIZE):
            yield np.ascontiguousarray(pixels[:, top : top + TILE_SIZE, left : left + TILE_SIZE])


def import_geoload_libraries():
    """Import the libraries that `geoload tile` does, without time spent in the garbage collector."""
    gc.disable()
    atexit.register(gc.freeze)
    for name in ("numba", "pydantic.main", "typer", "zarr"):
        importlib.import_module(name)


def main():
    mode, rows_per_read, output_directory, *paths = sys.argv[1:]
    if mode == "litdata":
        import litdata
    elif mode == "libraries":
        import_geoload_libraries()
    start_time = time.perf_counter()
    strips = list_strips(paths, int(rows_per_read))
    if mode == "litdata":
        options = {"chunk_bytes": "64MB", "num_workers": CORE_COUNT, "start_method": "fork", "verbose": False}
        litdata.optimize(iter_tiles, strips, output_directory, reorder_files=False, **options)
    else:
        decode_on_threads(strips, Path(output_directory), discard_output=mode == "gdal")
    print(time.perf_counter() - start_time)


if __name__ == "__main__":
    main()
