"""The case that compares the throughput and latency of the service with titiler's, on loopback."""

import http.client
import json
import statistics
import time
from contextlib import closing
from functools import partial
from urllib.parse import urlencode, urlsplit

import rasterio

from benchmarks.harness.geoload_loader import create_geoload_spec
from benchmarks.harness.loaders import LoaderSpec, compare_loaders, tune_loader
from benchmarks.harness.rounds import CORE_COUNT, print_comparison, run_rounds
from benchmarks.harness.workload import TILE_SIZE
from benchmarks.peers.limits import BareSockets
from benchmarks.peers.titiler_client import TitilerLoader, create_query, format_tile_url, run_titiler
from examples.serving import run_service

_LATENCY_TILE_COUNT = 20


def report_service(workload, round_count):
    """Compare streaming through each server, and single requests to it."""
    config_path = workload.directory / "served.yaml"
    config_path.write_text(json.dumps({"layers": {"image": {"files": workload.scene_paths}}}))
    with run_service(config_path) as dataset_url, run_titiler() as titiler_url:
        _report_throughput(workload, dataset_url, titiler_url, round_count)
        _report_latency(workload, dataset_url, titiler_url, round_count)


def _report_throughput(workload, dataset_url, titiler_url, round_count):
    titiler_options = [{"url": titiler_url, "thread_count": factor * CORE_COUNT} for factor in (1, 2, 4)]
    specs = {
        "`TileStream`": create_geoload_spec(source=dataset_url),
        "`TileStream`, random crops": create_geoload_spec(source=dataset_url, random_crops=True),
        "titiler": tune_loader(workload, TitilerLoader, titiler_options),
        "Bare sockets and a cast": LoaderSpec(BareSockets, {}),
    }
    print_comparison("Tiles per second over HTTP", compare_loaders(workload, specs, round_count), ["titiler"])


def _report_latency(workload, dataset_url, titiler_url, round_count):
    origins = [(row, column) for scene_index, row, column in workload.list_tile_locations() if scene_index == 0]
    origins = origins[:_LATENCY_TILE_COUNT]
    with rasterio.open(workload.scene_paths[0]) as scene:
        tile_urls = [format_tile_url(titiler_url, scene.transform, row, column) for row, column in origins]
        query = urlencode(create_query(workload.scene_paths[0], scene.crs))
    rgb_query = urlencode({"bidx": workload.band_numbers[:3], "rescale": "0,4000"}, doseq=True)

    def compare_urls(title, geoload_urls, titiler_suffix):
        measure_by_label = {
            "geoload": partial(_measure_median_milliseconds, geoload_urls),
            "titiler": partial(_measure_median_milliseconds, [url + titiler_suffix for url in tile_urls]),
        }
        results = run_rounds(measure_by_label, round_count)
        print_comparison(f"Milliseconds for one warm {title}", results, ["titiler"], decimals=1)

    npy_urls = [f"{dataset_url}/tiles/{index}.npy" for index in range(len(origins))]
    compare_urls("`.npy` tile", npy_urls, f".npy?{query}&return_mask=false")
    png_urls = [f"{dataset_url}/scenes/0/map/0/{row // TILE_SIZE}/{column // TILE_SIZE}.png" for row, column in origins]
    compare_urls("viewer PNG", png_urls, f".png?{query}&{rgb_query}")


def _measure_median_milliseconds(urls):
    """Return the median latency of the second request for each URL. Requests are sequential, on one connection."""
    server = urlsplit(urls[0])
    buffer = bytearray(4 << 20)
    milliseconds = []
    with closing(http.client.HTTPConnection(server.netloc)) as connection:
        for url in urls * 2:
            start_time = time.perf_counter()
            connection.request("GET", url.removeprefix(f"{server.scheme}://{server.netloc}"))
            response = connection.getresponse()
            if response.status != 200:
                raise SystemExit(f"{url} responded with status {response.status}: {response.read()}")
            while response.readinto(buffer):
                pass
            milliseconds.append(1000 * (time.perf_counter() - start_time))
    return statistics.median(milliseconds[len(urls) :])
