"""Checkpoints over source files. Their versions hash inodes, so these tests run commit 95555f8 to make them."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

import geoload
from examples.bigearthnet_table import write_table
from tests.compatibility import generate
from tests.support.imagery import TRANSFORM, create_noise, write_layers_config, write_raster
from tests.support.sample_data import get_sample_path

ROOT = Path(__file__).parents[2]
RELEASED_COMMIT = "95555f8"
WRITE_CHECKPOINTS = """
import json, sys
import geoload
from geoload.tileset.export import write_store

results = {}
for name, source in json.loads(sys.argv[1]).items():
    if name == "float store":
        write_store(geoload.open(source), source := sys.argv[2], values="float32")
    dataset = geoload.TileDataset(source, size=8, split="train", sampler=geoload.RandomCrops(8))
    stream = geoload.TileStream(dataset, batch_size=2, shuffle=True)
    batches = iter(stream)
    next(batches)
    results[name] = stream.state_dict(), [[batch["scene"].tolist(), batch["origin"].tolist()] for batch in batches]
print(json.dumps(results))
"""
# The second open takes the headers from the cache, which changes the version of a vector layer.
PRINT_VERSIONS = """
import json, sys
import geoload

print(json.dumps({path: [geoload.open(path).version for _ in range(2)] for path in sys.argv[1:]}))
"""


@pytest.fixture(scope="module")
def released_directory(tmp_path_factory):
    command = ["git", "archive", RELEASED_COMMIT, "geoload", "configs"]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout lacks commit {RELEASED_COMMIT}")
    directory = tmp_path_factory.mktemp("released")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(directory, filter="data")
    # Compiled kernels are validated against their sources, so those that are unchanged need no compilation.
    shutil.copytree(ROOT / "geoload/kernels", directory / "geoload/kernels", ignore=ignore_sources, dirs_exist_ok=True)
    return directory


def ignore_sources(directory, names):
    return [name for name in names if name.endswith((".py", ".pyc"))]


def run_released(released_directory, code, *arguments):
    environment = os.environ | {"GEOLOAD_CACHE": str(released_directory / "cache"), "PYTHONWARNINGS": "ignore"}
    command = [sys.executable, "-c", code, *map(str, arguments)]
    result = subprocess.run(command, cwd=released_directory, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def write_polygon(path, left, right):
    corners = [TRANSFORM @ point for point in ((left, -1), (right, -1), (right, 41), (left, 41), (left, -1))]
    feature = {"type": "Feature", "properties": {}, "geometry": {"type": "Polygon", "coordinates": [corners]}}
    crs = {"type": "name", "properties": {"name": "EPSG:32633"}}
    path.write_text(json.dumps({"type": "FeatureCollection", "crs": crs, "features": [feature]}))


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sources")
    for index in range(4):
        transform = TRANSFORM @ TRANSFORM.translation(40 * index, 0)
        pixels = create_noise((2, 40, 40), seed=index)
        write_raster(directory / "plain" / f"{index}.tif", pixels, descriptions=["red", "nir"], transform=transform)
    write_polygon(directory / "labels.geojson", 10, 60)
    write_polygon(directory / "area.geojson", 120, 161)
    mosaic_config = write_layers_config(
        directory,
        image={"files": "plain/*.tif", "derive": {"ratio": "nir / red"}},
        mask={"files": "labels.geojson", "burn": 1},
        mosaic=True,
        split={"train": 1, "val": {"area": "area.geojson"}, "block": 64},
    )
    series_config = generate.write_labeled_series(directory / "series")
    return {
        "directory": str(directory / "plain"),
        "series": str(series_config),
        "mosaic": str(mosaic_config),
        "float store": str(mosaic_config),
    }


def resume(source, state):
    dataset = geoload.TileDataset(source, size=8, split="train", sampler=geoload.RandomCrops(8))
    stream = geoload.TileStream(dataset, batch_size=2, shuffle=True)
    stream.load_state_dict(state)
    return [[batch["scene"].tolist(), batch["origin"].tolist()] for batch in stream]


def test_released_checkpoint_resumes_over_unchanged_files_only(released_directory, sources, serve_source, tmp_path):
    results = run_released(released_directory, WRITE_CHECKPOINTS, json.dumps(sources), tmp_path / "float.zarr")
    for name in ("directory", "series", "mosaic"):
        state, expected = results[name]
        assert "format" not in state
        generate.run_command("tile", sources[name], "-o", tmp_path / f"{name}.zarr")
        for source in (sources[name], tmp_path / f"{name}.zarr", serve_source(sources[name])):
            assert resume(source, state) == expected, source

    # A float store with a declared split, written again from the same files.
    state, expected = results["float store"]
    generate.run_command("tile", sources["float store"], "-o", tmp_path / "float.zarr", "--values", "float32")
    assert resume(tmp_path / "float.zarr", state) == expected

    state, expected = results["directory"]
    os.utime(Path(sources["directory"], "0.tif"))
    with pytest.raises(geoload.ArgumentError, match="its version is"):
        resume(sources["directory"], state)


def test_released_configs_open_and_match_their_released_versions(released_directory, tmp_path):
    write_table(get_sample_path("real/bigearthnet"), tmp_path / "scenes.csv")
    paths = []
    for released_config in sorted(released_directory.glob("configs/*.yaml")):
        paths.append(tmp_path / released_config.name)
        paths[-1].write_text(f"{released_config.read_text()}root: {get_sample_path(f'real/{released_config.stem}')}\n")
    assert len(paths) == 13
    for path, released_versions in run_released(released_directory, PRINT_VERSIONS, *paths).items():
        assert set(released_versions) <= set(geoload.open(path).versions.get_format_1_versions()), path
