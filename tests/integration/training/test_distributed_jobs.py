"""Streams in several processes of a `torch.distributed` group."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest
import torch
from torch.utils.data import DataLoader

import geoload
from tests.support.rank_logs import read_rank_log
from tests.support.sample_data import REPOSITORY_ROOT
from tests.support.streams import create_strip_dataset, read_sample_indices

RANKS = (0, 1)
MAX_REPEATED_STEPS = 2  # A resumed job repeats the steps that it logged after its last checkpoint.


def run_rank(rank, stream, directory):
    """Save the sample indices of one epoch in this process and of the next in a worker."""
    torch.distributed.init_process_group("gloo", f"file://{directory}/group", rank=rank, world_size=len(RANKS))
    epochs = [read_sample_indices(stream), read_sample_indices(DataLoader(stream, batch_size=None, num_workers=1))]
    (directory / f"{rank}.json").write_text(json.dumps(epochs))
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize("start_method", ["fork", "forkserver"])
def test_ranks_that_inherit_one_stream_agree_on_epoch(tmp_path, monkeypatch, start_method):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dataset = create_strip_dataset(tmp_path, sample_count=10)
    stream = geoload.TileStream(dataset, batch_size=5, shuffle=True)
    torch.multiprocessing.start_processes(run_rank, (stream, tmp_path), len(RANKS), start_method=start_method)
    rank_0_epochs, rank_1_epochs = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in RANKS)
    reference_stream = geoload.TileStream(dataset, batch_size=10, shuffle=True)
    for epoch in range(2):
        assert [rank_0_epochs[epoch][0] + rank_1_epochs[epoch][0]] == read_sample_indices(reference_stream)


def launch_job(module, source, directory):
    """Start `module` on two ranks, with its output in `directory / "output.txt"`."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        _, port = probe.getsockname()
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", str(len(RANKS))]
    command += ["--master-addr", "127.0.0.1", "--master-port", str(port), "-m", module, str(source), str(directory)]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    with (directory / "output.txt").open("w") as output:
        return subprocess.Popen(command, cwd=REPOSITORY_ROOT, env=environment, stdout=output, stderr=output)


def kill_job(job):
    for process in psutil.Process(job.pid).children(recursive=True):
        process.send_signal(signal.SIGKILL)
    job.kill()
    job.wait()


@pytest.mark.parametrize(
    ("module", "split"), [("examples.distributed", None), ("tests.support.lightning_job", "train")]
)
def test_killed_job_resumes_with_samples_of_uninterrupted_job(imagery_directory, tmp_path, module, split):
    output_path = tmp_path / "output.txt"
    job = launch_job(module, imagery_directory, tmp_path)
    while len(read_rank_log(tmp_path, 0)) < 20:
        assert job.poll() is None, output_path.read_text()
        time.sleep(0.005)
    kill_job(job)
    step_counts_at_kill = [len(read_rank_log(tmp_path, rank)) for rank in RANKS]
    assert launch_job(module, imagery_directory, tmp_path).wait(120) == 0, output_path.read_text()

    dataset = geoload.TileDataset(imagery_directory, size=64, split=split, sampler=geoload.RandomCrops(1024))
    for rank, step_count_at_kill in zip(RANKS, step_counts_at_kill, strict=True):
        stream = geoload.TileStream(dataset, batch_size=8, shuffle=True, rank=rank, world_size=len(RANKS))
        expected = [[epoch, batch["scene"].tolist(), batch["origin"].tolist()] for epoch in (0, 1) for batch in stream]
        steps = read_rank_log(tmp_path, rank)
        steps_before_kill = steps[:step_count_at_kill]
        resumed_steps = steps[step_count_at_kill:]
        assert steps_before_kill == expected[: len(steps_before_kill)]
        assert resumed_steps == expected[-len(resumed_steps) :]
        assert len(steps_before_kill) < len(expected) <= len(steps) <= len(expected) + MAX_REPEATED_STEPS
