"""The listening socket, and the supervision of the worker processes that serve it."""

import gc
import ipaddress
import multiprocessing
import os
import resource
import signal
import socket
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

import uvicorn
from fastapi import FastAPI

from geoload.errors import ArgumentError
from geoload.executors.parent_watchdog import ParentWatchdog
from geoload.tileset.tileset import TileSet
from geoload_service.app import create_app
from geoload_service.direct_socket import UVICORN_HTTP_IMPLEMENTATION, DirectSocketMiddleware
from geoload_service.limits import DEFAULT_LIMITS
from geoload_service.logs import configure_logging, log, log_in_background

_GRACE_PERIOD_SECONDS = 25  # For responses in flight at shutdown. Orchestrators commonly allow 30 s.
_KILL_TIMEOUT_SECONDS = _GRACE_PERIOD_SECONDS + 2
_RESTART_DELAY_SECONDS = 0.2  # Keeps a worker that cannot start from occupying a core.
_KEEP_ALIVE_SECONDS = 75
_GIL_SWITCH_INTERVAL_SECONDS = 0.001  # The event loop must reacquire the GIL after each system call.
_LISTEN_BACKLOG = 2048
_STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM}


def create_listener(host: str, port: int, token: str | None) -> socket.socket:
    """Return a listening socket. Raise `ArgumentError` if binding fails, or if a non-loopback host has no `token`."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        is_loopback = ipaddress.ip_address(address[0]).is_loopback
        if not token and not is_loopback:
            raise ArgumentError(
                f"--host {host} would let other machines read the imagery. Set GEOLOAD_TOKEN to a secret, "
                "for the server and its clients."
            )
        listener = socket.create_server(address, family=family, backlog=_LISTEN_BACKLOG)
        if sys.platform == "linux":
            # Without this timeout, closing a connection waits indefinitely for a client that has stopped reading.
            timeout_ms = round(DEFAULT_LIMITS.stall_timeout_seconds * 1000)
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, timeout_ms)
            if is_loopback:  # Where BBR is the default, its pacing halves the rate. Reno is always permitted.
                listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
        return listener
    except OSError as error:
        raise ArgumentError(
            f"Cannot listen on {host}:{port} ({error.strerror}). Choose another --host or --port."
        ) from error


def create_uvicorn_server(app: FastAPI) -> uvicorn.Server:
    """Return a server for `app` that leaves logging to it and lets it send directly on sockets."""
    config = uvicorn.Config(
        DirectSocketMiddleware(app),
        http=UVICORN_HTTP_IMPLEMENTATION,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_GRACE_PERIOD_SECONDS,
    )
    return uvicorn.Server(config)


def serve_datasets(
    datasets: Mapping[str, TileSet], listener: socket.socket, token: str | None, worker_count: int, quiet: bool
) -> None:
    """Serve `datasets` until SIGINT or SIGTERM. The workers are forked, so they share the open datasets."""
    app = create_app(datasets, token, worker_count)
    _raise_descriptor_limit()
    configure_logging(quiet)
    gc.freeze()  # A collection in a worker would otherwise copy the pages that it shares with the others.
    supervisor = _WorkerSupervisor(app, listener)
    supervisor.start_workers(worker_count)
    _print_urls(listener, datasets)
    supervisor.restart_workers_until_stopped()
    listener.close()
    supervisor.stop_workers()


class _WorkerSupervisor:
    """Forks the workers, replaces any that dies, and stops them on a signal."""

    def __init__(self, app: FastAPI, listener: socket.socket) -> None:
        self._app = app
        self._listener = listener
        self._workers: list[BaseProcess] = []
        # Each stop signal writes one byte, so that `wait` can watch for signals and for workers together.
        self._signal_reader, signal_writer = socket.socketpair()
        for signal_number in _STOP_SIGNALS:
            signal.signal(signal_number, lambda *_: signal_writer.send(b"."))
        self._watchdog = ParentWatchdog()  # An orphaned worker would keep the port.

    def start_workers(self, worker_count: int) -> None:
        self._workers = [self._fork_worker(worker_index) for worker_index in range(worker_count)]

    def restart_workers_until_stopped(self) -> None:
        """Replace each worker that dies, and return on the first stop signal."""
        while True:
            wait([self._signal_reader, *(worker.sentinel for worker in self._workers)])
            if wait([self._signal_reader], _RESTART_DELAY_SECONDS):
                self._signal_reader.recv(1)
                return
            for worker_index, worker in enumerate(self._workers):
                if worker.is_alive():
                    continue
                log.error({"message": "A worker died, and is replaced.", "worker": worker.pid, "code": worker.exitcode})
                self._app.state.metrics.record_restart()
                self._workers[worker_index] = self._fork_worker(worker_index)

    def stop_workers(self) -> None:
        """Let the workers finish their responses, and kill them after the grace period or on a second signal."""
        for worker in self._workers:
            worker.terminate()
        deadline = time.monotonic() + _KILL_TIMEOUT_SECONDS
        for worker in self._workers:
            wait([self._signal_reader, worker.sentinel], max(deadline - time.monotonic(), 0))
            worker.kill()
            worker.join()

    def _fork_worker(self, worker_index: int) -> BaseProcess:
        worker = multiprocessing.get_context("fork").Process(target=self._run_worker, args=(worker_index,))
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)  # The worker unblocks them once it has its handlers.
        worker.start()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
        return worker

    def _run_worker(self, worker_index: int) -> None:
        """Run the server in a forked process, and exit that process."""
        self._watchdog.start_in_child()
        self._app.state.metrics.worker_index = worker_index
        server = create_uvicorn_server(self._app)

        def request_exit(*_: object) -> None:
            server.should_exit = True

        # These handlers apply before uvicorn installs its own, and when it raises the signal again on exit.
        for signal_number in _STOP_SIGNALS:
            signal.signal(signal_number, request_exit)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
        sys.setswitchinterval(_GIL_SWITCH_INTERVAL_SECONDS)
        with log_in_background():
            server.run([self._listener])
        os._exit(0)  # A normal exit would join the threads that still build tiles for cancelled requests.


def _raise_descriptor_limit() -> None:
    """Raise the soft limit on open files to the hard limit, since each response in flight holds a few."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))


def _print_urls(listener: socket.socket, datasets: Mapping[str, TileSet]) -> None:
    host, port, *_ = listener.getsockname()
    if ipaddress.ip_address(host).is_unspecified:
        host = socket.gethostname()
    base_url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    lines = [f"Serving {base_url}/datasets/{name}" for name in datasets]
    print(*lines, f"Viewer: {base_url}/", f"API docs: {base_url}/docs", sep="\n", flush=True)
