"""The trial that kills each kind of job at random moments, and checks what the next run reads."""

import itertools
import shutil
import socket
import time
from collections import Counter
from contextlib import suppress
from functools import partial

import numpy as np

import geoload
from benchmarks.trials.jobs import FORK_CONTEXT, HANG_TIMEOUT_SECONDS, kill_job, start_job, wait_for_success
from examples.serving import find_free_port
from geoload.cache.directory import Cache
from geoload.cli.serve import run_serve
from geoload.cli.tile import run_tile

_WINDOW_SIZE = 256
_SERVER_WORKER_COUNT = 2
_READS_AFTER_RESTART = 20
_PORT_TIMEOUT_SECONDS = 5
_POLL_SECONDS = 0.005


def run_kill_trial(reference, work_directory, kill_count, seed):
    """Kill running jobs until `kill_count` have been interrupted, evenly over the four kinds."""
    trial = _KillTrial(reference, work_directory, seed)
    attempt_by_kind = {
        "tiling": trial.kill_tiling,
        "lazy filling": trial.kill_lazy_filling,
        "replacing a store": trial.kill_store_replacement,
        "serving": trial.kill_server,
    }
    counts = Counter()
    while counts.total() < kill_count:
        kind = min(attempt_by_kind, key=counts.__getitem__)
        counts[kind] += attempt_by_kind[kind]()
    details = ", ".join(f"{count} of {kind}" for kind, count in counts.items())
    print(f"{counts.total()} kills ({details}): no wrong pixel, no hang, and each next run finished.")


class _KillTrial:
    """Each `kill_` method kills one job at a random fraction of its duration, and returns whether it was running."""

    def __init__(self, reference, work_directory, seed):
        self._reference = reference
        self._store_path = work_directory / "store"
        self._generator = np.random.default_rng(seed)
        self._compressions = itertools.cycle(["none", "lz4"])
        self._seconds_by_job_name = {}
        self._port = find_free_port()

    def kill_tiling(self):
        return self._kill_cache_writer(partial(self._tile_source, output=None, compression="none"))

    def kill_lazy_filling(self):
        return self._kill_cache_writer(self._check_source)

    def kill_store_replacement(self):
        compression = next(self._compressions)
        job = partial(self._tile_source, output=str(self._store_path), compression=compression)
        was_running = self._interrupt_job(compression, job)
        # The old store or the new one exists, except between two renames.
        if self._store_path.exists():
            self._reference.check_all_scenes(geoload.open(self._store_path))
        wait_for_success(start_job(job))
        self._reference.check_all_scenes(geoload.open(self._store_path))
        staging_directory = self._store_path.with_suffix(".partial")
        if staging_directory.exists() and any(staging_directory.iterdir()):
            raise SystemExit(f"A finished run left files in its staging directory {staging_directory}.")
        return was_running

    def kill_server(self):
        """Kill and restart a server that is filling its cache, while a client keeps reading."""
        geoload.open(self._reference.source).stats()
        shutil.rmtree(Cache.from_environment().root / "packs", ignore_errors=True)
        read_count = FORK_CONTEXT.RawValue("q")
        should_stop = FORK_CONTEXT.RawValue("q")
        server = start_job(self._serve_source)
        client = start_job(self._read_from_server, self._generator.spawn(1)[0], read_count, should_stop)
        try:
            _wait_for_reads(client, read_count, 1)
            time.sleep(self._generator.uniform(0, 1.2 * self._seconds_by_job_name.get("cache", 1)))
            was_running = kill_job(server, with_workers=self._generator.random() < 0.5)
            _wait_for_free_port(self._port)
            server = start_job(self._serve_source)
            _wait_for_reads(client, read_count, read_count.value + _READS_AFTER_RESTART)
            should_stop.value = 1
            wait_for_success(client)
        finally:
            kill_job(client)
            kill_job(server)
        _wait_for_free_port(self._port)
        self._check_source()
        return was_running

    def _tile_source(self, output, compression):
        run_tile([self._reference.source], output, None, "packed", compression, None, False)

    def _serve_source(self):
        run_serve([f"trial={self._reference.source}"], "127.0.0.1", self._port, _SERVER_WORKER_COUNT, True)

    def _check_source(self):
        self._reference.check_all_scenes(geoload.open(self._reference.source))

    def _read_from_server(self, generator, read_count, should_stop):
        tileset = geoload.open(f"http://127.0.0.1:{self._port}/datasets/trial", retry_seconds=HANG_TIMEOUT_SECONDS)
        while not should_stop.value:
            read_count.value += 1
            location = self._reference.sample_location(generator, _WINDOW_SIZE)
            self._reference.check_window(tileset, location, _WINDOW_SIZE)

    def _kill_cache_writer(self, job):
        shutil.rmtree(Cache.from_environment().root, ignore_errors=True)
        was_running = self._interrupt_job("cache", job)
        wait_for_success(start_job(job))
        self._check_source()
        return was_running

    def _interrupt_job(self, name, job):
        """Start and kill `job`, and return whether it was running. The first run under each name is only timed."""
        start_time = time.monotonic()
        process = start_job(job)
        if name not in self._seconds_by_job_name:
            wait_for_success(process)
            self._seconds_by_job_name[name] = time.monotonic() - start_time
            return False
        time.sleep(self._generator.uniform(0, self._seconds_by_job_name[name]))
        return kill_job(process)


def _wait_for_reads(client, read_count, min_count):
    deadline = time.monotonic() + HANG_TIMEOUT_SECONDS
    while read_count.value < min_count:
        if not client.is_alive() or time.monotonic() > deadline:
            raise SystemExit(f"The client failed or hung after {read_count.value} reads.")
        time.sleep(_POLL_SECONDS)


def _wait_for_free_port(port):
    deadline = time.monotonic() + _PORT_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return
        time.sleep(_POLL_SECONDS)
    raise SystemExit(f"A worker outlived its server, and still listens on port {port}.")
