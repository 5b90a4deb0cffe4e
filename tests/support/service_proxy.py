"""A loopback proxy in front of the service, which records and modifies its responses to batch requests."""

import http.server
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch

import geoload
from tests.support.network import send_request


@dataclass(kw_only=True)
class ProxiedResponse:
    """A response that the proxy is about to send. It closes the connection if `body` is shorter than declared."""

    status: int
    headers: dict
    body: bytes
    client_port: int
    stall_seconds: float = 0  # The delay between the end of the body and closing or reusing the connection.


@dataclass
class Proxy:
    """The dataset's URL through the proxy, and the responses to batch requests so far."""

    url: str
    batch_responses: list[ProxiedResponse] = field(default_factory=list)


@contextmanager
def run_proxy(dataset_url, modify_response=None, response_index=None):
    """Yield a `Proxy` that calls `modify_response` with each batch response, or only that at `response_index`."""
    base_url, _, dataset_name = dataset_url.partition("/datasets/")

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self):
            self.write_response(self.forward_request())

        def do_POST(self):
            response = self.forward_request()
            is_selected = response_index in (None, len(proxy.batch_responses))
            proxy.batch_responses.append(response)
            if modify_response is not None and is_selected:
                modify_response(response)
            self.write_response(response)

        def forward_request(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            upstream = send_request(
                base_url + self.path, self.command, body=body, headers={"Content-Type": "application/json"}
            )
            headers = {"Geoload-Version": upstream.headers["Geoload-Version"], "Content-Length": len(upstream.data)}
            _, client_port = self.client_address
            return ProxiedResponse(status=upstream.status, headers=headers, body=upstream.data, client_port=client_port)

        def write_response(self, response):
            self.send_response(response.status)
            for name, value in response.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(response.body)
            self.close_connection = len(response.body) < response.headers["Content-Length"]
            time.sleep(response.stall_seconds)

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        proxy = Proxy(f"http://127.0.0.1:{server.server_port}/datasets/{dataset_name}")
        server.handle_error = lambda *arguments: None  # The client disconnects when it rejects a response.
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        try:
            yield proxy
        finally:
            server.shutdown()


def concatenate_batches(batches):
    return {key: torch.cat([batch[key] for batch in batches]) for key in batches[0]}


def read_epoch(source, **dataset_options):
    """Return a shuffled epoch as one batch. By default it has 60 random crops, which are read in three batches."""
    dataset = geoload.TileDataset(source, **{"size": 128, "sampler": geoload.RandomCrops(60)} | dataset_options)
    return concatenate_batches(list(geoload.TileStream(dataset, batch_size=20, shuffle=True, threads=1)))
