"""`geoload tile`: repeated, interrupted and failing runs."""

import json
import os
import resource
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

import geoload
from tests.support.imagery import create_noise, write_raster
from tests.support.processes import run_cli
from tests.support.samples import assert_same_bits, read_scene
from tests.support.stored_files import list_packs

CHIP_COUNT = 1200  # `geoload tile` forks workers for this many files.
CHIP_PIXELS = create_noise((7, 4, 96, 96))
PACK_NAME_LENGTH = 32


@pytest.fixture
def chip_directory(tmp_path):
    """Return a directory of `CHIP_COUNT` files, whose pixels cycle through `CHIP_PIXELS`."""
    directory = tmp_path / "chips"
    for index, pixels in enumerate(CHIP_PIXELS):
        write_raster(directory / f"{index}.tif", pixels, compress="lzw")
    for index in range(len(CHIP_PIXELS), CHIP_COUNT):
        (directory / f"{index}.tif").hardlink_to(directory / f"{index % len(CHIP_PIXELS)}.tif")
    return directory


def start_cli(*arguments, **options):
    return psutil.Popen([sys.executable, "-m", "geoload", *arguments], stderr=subprocess.PIPE, text=True, **options)


def wait_for_running_workers(process, worker_count):
    """Return the children of `process`, once there are `worker_count` and each has started its threads."""
    while True:
        workers = process.children()
        if len(workers) >= worker_count and all(worker.num_threads() > 2 for worker in workers):
            return workers
        assert process.poll() is None


@pytest.mark.parametrize("options", [[], ["-o", "s.zarr", "--compression", "lz4", "--values", "float32"]])
def test_second_run_is_up_to_date(imagery_directory, tmp_path, options):
    first_result = run_cli("tile", imagery_directory, *options, "--json", cwd=tmp_path)
    assert json.loads(first_result.stdout)["written"] == 10
    second_result = run_cli("tile", *imagery_directory.iterdir(), *options, cwd=tmp_path)
    assert "is up to date, with 10 tiles" in second_result.stdout


@pytest.mark.parametrize(("stop_signal", "writes_store"), [(signal.SIGKILL, False), (signal.SIGINT, True)])
def test_interrupted_run_is_resumed(tmp_path, cache_directory, stop_signal, writes_store):
    scene_count = 24
    expected = create_noise((8, 1024, 1024))
    write_raster(tmp_path / "target.tif", expected, compress="lzw")
    for scene_index in range(scene_count):
        (tmp_path / f"s{scene_index}.tif").symlink_to("target.tif")
    source = tmp_path / "s*.tif"
    store_path = tmp_path / "store"
    arguments = ["tile", source, "--workers", "1"]
    if writes_store:
        arguments += ["-o", store_path]
        output_directory = tmp_path
        completed_output_pattern = "store.partial/*/image_summary/c.0.0.0"
    else:
        output_directory = cache_directory
        completed_output_pattern = "packs/" + "?" * PACK_NAME_LENGTH

    with start_cli(*arguments) as process:
        while not any(output_directory.glob(completed_output_pattern)) and process.poll() is None:
            time.sleep(0.005)
        process.send_signal(stop_signal)
        _, stderr = process.communicate(timeout=60)
    assert "Traceback" not in stderr
    assert process.returncode != 0
    assert not store_path.exists()

    report = json.loads(run_cli(*arguments, "--json").stdout)
    assert 0 < report["written"] < report["tiles"]
    tileset = geoload.open(store_path if writes_store else source)
    for scene_index in range(scene_count):
        assert np.array_equal(read_scene(tileset, scene=scene_index)["image"], expected)


@pytest.mark.parametrize(
    ("signal_target", "writes_store", "expected_message"),
    [("parent", False, ""), ("worker", True, "was killed"), ("group", False, "Interrupted")],
)
def test_forked_workers_exit_on_a_signal_and_the_next_run_completes(
    chip_directory, tmp_path, cache_directory, signal_target, writes_store, expected_message
):
    store_path = tmp_path / "store"
    arguments = ["tile", chip_directory, "--workers", "2"]
    if writes_store:
        arguments += ["-o", store_path]
    with start_cli(*arguments, process_group=0) as process:
        workers = wait_for_running_workers(process, 2)
        match signal_target:
            case "parent":
                process.kill()
            case "worker":
                workers[0].kill()
            case "group":
                os.killpg(process.pid, signal.SIGINT)
        _, stderr = process.communicate(timeout=60)  # It returns only once no worker holds the pipe.
    assert "Traceback" not in stderr
    assert expected_message in stderr

    assert run_cli(*arguments).returncode == 0
    expected_packs = list_packs(cache_directory)
    tileset = geoload.open(store_path if writes_store else chip_directory)
    for scene_index in range(CHIP_COUNT):
        expected = CHIP_PIXELS[scene_index % len(CHIP_PIXELS)]
        assert np.array_equal(read_scene(tileset, scene=scene_index)["image"], expected)
    assert list_packs(cache_directory) == expected_packs


def test_error_in_a_forked_worker_names_the_file(chip_directory):
    path = write_raster(chip_directory / "corrupt.tif", CHIP_PIXELS[0], compress="lzw")
    content = path.read_bytes()
    path.write_bytes(content[:20_000] + b"\xff" * 100 + content[20_100:])
    result = run_cli("tile", chip_directory, "--workers", 2)
    assert result.returncode == 1
    assert f"Error: {path}: GDAL cannot read it" in result.stderr


def test_partial_write_is_reported_and_resumed(imagery_directory, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    store_path = tmp_path / "store"
    result = run_cli("tile", imagery_directory, "-o", store_path, preexec_fn=limit_file_size)
    assert result.returncode == 1
    assert "cannot be written" in result.stderr
    assert "Traceback" not in result.stderr
    assert run_cli("tile", imagery_directory, "-o", store_path).returncode == 0
    assert_same_bits(read_scene(geoload.open(store_path)), read_scene(geoload.open(imagery_directory)))
