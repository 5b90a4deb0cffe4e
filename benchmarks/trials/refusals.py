"""Time the rejection of tiny files that declare enormous rasters, and of oversized requests, under a memory limit."""

import argparse
import os
import resource
import struct
import tempfile
import time
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import urllib3

import geoload
from examples.serving import run_service
from examples.synthetic import write_scenes


class DeclaredRaster(NamedTuple):
    """The dimensions in the header of a TIFF."""

    height: int
    width: int
    band_count: int
    rows_per_strip: int


class OversizedRequest(NamedTuple):
    """A request that exceeds one limit. It is a POST if it has a body, and otherwise a GET."""

    route: str
    body: dict | None
    expected_status: int


MEMORY_LIMIT_BYTES = 1 << 30
RASTERS = {
    "2^60 px": DeclaredRaster(2**30, 2**30, 1, 2**30),
    "2^31 x 1 px": DeclaredRaster(2**31 - 1, 1, 1, 2**20),
    "60,000 bands of 300,000 px a side": DeclaredRaster(300_000, 300_000, 60_000, 1),
    "one strip of 7 GB": DeclaredRaster(60_000, 60_000, 1, 60_000),
}
VALID_BODY = {"windows": [[0, 0, 0]], "height": 1, "width": 1}
REQUESTS = {
    "16,385 windows": OversizedRequest("/batch", VALID_BODY | {"windows": [[0, 0, 0]] * 16_385}, 422),
    "a side of 8,193 px": OversizedRequest("/batch", VALID_BODY | {"height": 8193}, 422),
    "8,193 bands": OversizedRequest("/batch", VALID_BODY | {"bands": [None] * 8193}, 422),
    "10,001 dates": OversizedRequest("/batch", VALID_BODY | {"steps": 10_001}, 422),
    "10,001 scenes": OversizedRequest("/scenes?limit=10001", None, 422),
    "a body over 1 MiB": OversizedRequest("/batch", VALID_BODY | {"layer": "x" * 2**20}, 413),
    "terabytes of windows": OversizedRequest(
        "/batch", {"windows": [[0, 0, 0]] * 16_384, "height": 8192, "width": 8192}, 413
    ),
    "a PNG of 2,365 px": OversizedRequest("/tiles/0.png?size=2365", None, 413),
}
_TIFF_LONG_TYPE = 4


def write_sparse_tiff(path, raster):
    """Write a TIFF header that declares `raster`, in which all strips are absent."""
    value_by_tag = {
        256: raster.width,  # ImageWidth
        257: raster.height,  # ImageLength
        258: 16,  # BitsPerSample
        259: 8,  # Compression: Deflate
        262: 1,  # PhotometricInterpretation: BlackIsZero
        273: 0,  # StripOffsets
        277: raster.band_count,  # SamplesPerPixel
        278: raster.rows_per_strip,  # RowsPerStrip
        279: 0,  # StripByteCounts
    }
    entries = b"".join(struct.pack("<HHII", tag, _TIFF_LONG_TYPE, 1, value) for tag, value in value_by_tag.items())
    path.write_bytes(b"II*\0" + struct.pack("<IH", 8, len(value_by_tag)) + entries + bytes(4))


def check_files(work_directory):
    """Print the time that it takes to reject each of `RASTERS`."""
    path = work_directory / "tiny.tif"
    for label, raster in RASTERS.items():
        write_sparse_tiff(path, raster)
        start_time = time.perf_counter()
        try:
            geoload.open(path).stats()
        except geoload.SourceError as error:
            if "tiny.tif: declares" not in str(error):
                raise
        else:
            raise SystemExit(f"A file of {label} was read.")
        _print_row(f"A file of {label}", start_time)


def check_requests(url):
    """Print the time that the dataset at `url` takes to reject each of `REQUESTS`."""
    for label, request in REQUESTS.items():
        start_time = time.perf_counter()
        method = "POST" if request.body else "GET"
        response = urllib3.request(method, url + request.route, json=request.body, retries=3)
        if response.status != request.expected_status:
            raise SystemExit(f"A request for {label} got status {response.status}, not {request.expected_status}.")
        _print_row(f"A request for {label}", start_time)


def _print_row(label, start_time):
    print(f"| {label} | {1000 * (time.perf_counter() - start_time):.0f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", help="any source (default: a generated scene)")
    arguments = parser.parse_args()
    import_module("geoload.tileset.opening")  # Imports are not timed.
    with tempfile.TemporaryDirectory(prefix="geoload-refusals-") as temp_directory:
        os.environ["GEOLOAD_CACHE"] = temp_directory
        work_directory = Path(temp_directory)
        source = arguments.source or write_scenes(work_directory / "imagery", scene_count=1, size=300)
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))  # The server inherits it.
        print("| Rejected | ms |\n| --- | --- |")
        check_files(work_directory)
        with run_service(source) as url:
            check_requests(url)


if __name__ == "__main__":
    main()
