"""Write `format_1.zip`, the fixtures of what commit 95555f8 stored and published.

It must run on that commit's `geoload`, `service` and `tests` packages. Commit 804f485 has the version of this file
that imports their names:

    mkdir /tmp/released && git archive 95555f8 | tar -x -C /tmp/released
    git show 804f485:tests/compatibility/generate.py > /tmp/released/generate.py
    PYTHONPATH=/tmp/released/service python /tmp/released/generate.py
"""

import json
import os
import shutil
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import torch
from geoload_service.app import create_app
from typer.testing import CliRunner

import geoload
from geoload.cli.main import app
from tests.support.imagery import TRANSFORM, write_layers_config, write_raster
from tests.support.network import send_request
from tests.support.servers import run_server

STORE_FORMS = list(product(("packed", "float32", "float16"), ("none", "lz4", "zstd")))
SCENE_IDS = ["s0", "s1", "s2", "s3"]
DATES = ["2020-01-05", "2020-03-07"]
BANDS = ["B02", "B03"]
SHAPE = (12, 20)
SCALE = 0.5
CHECKPOINT_CASES = {
    "grid": ("GridTiles", {"stride": 4}, None),
    "random": ("RandomCrops", {"length": 12, "min_valid": 0.5}, "train"),
    "balanced": ("BalancedCrops", {"length": 12, "classes": ["water"]}, "train"),
}


def create_image(scene_index, date_index):
    """Return pixels that encode their own coordinates, with nodata (0) in the top left corner."""
    band, row, column = np.indices((len(BANDS), *SHAPE))
    pixels = 1 + 4000 * scene_index + 2000 * date_index + 1000 * band + 20 * row + column
    pixels[:, :2, :3] = 0
    return pixels.astype("uint16")


def create_mask(scene_index):
    return (np.indices((1, *SHAPE))[2] >= 8 + scene_index).astype("uint8")


def write_labeled_series(directory):
    """Write a source with two image layers, dates, a mask, scene labels and listed splits. Return its config."""
    for index, scene_id in enumerate(SCENE_IDS):
        transform = TRANSFORM @ TRANSFORM.translation(100 * index, 0)
        for date_index, date in enumerate(DATES):
            path = directory / "images" / scene_id / f"{date}.tif"
            write_raster(path, create_image(index, date_index), nodata=0, descriptions=BANDS, transform=transform)
        after = create_image(index, 1) * 2
        write_raster(directory / "after" / f"{scene_id}.tif", after, nodata=0, descriptions=BANDS, transform=transform)
        write_raster(directory / "masks" / f"{scene_id}.tif", create_mask(index), transform=transform)
    (directory / "scenes.csv").write_text("scene,label,split\ns0,dry,train\ns1,wet,train\ns2,wet,train\ns3,dry,val\n")
    return write_layers_config(
        directory,
        image={"files": "images/{scene}/{time}.tif", "scale": SCALE},
        after={"files": "after/{scene}.tif", "scale": SCALE},
        mask={"files": "masks/{scene}.tif", "classes": ["land", "water"]},
        scenes="scenes.csv",
    )


def write_mixed_sizes(directory):
    """Write scenes below a subdirectory, of which one exceeds the default block. No split is declared."""
    for index in range(20):
        pixels = np.full((1, 4, 1100 if index == 0 else 4), index + 1, "uint8")
        write_raster(
            directory / "2023" / f"c{index}.tif", pixels, transform=TRANSFORM @ TRANSFORM.translation(0, 10 * index)
        )
    return directory


def create_stream(source, case):
    sampler_name, parameters, split = CHECKPOINT_CASES[case]
    sampler = getattr(geoload, sampler_name)(**parameters)
    dataset = geoload.TileDataset(source, size=8, split=split, sampler=sampler, augment="d4", seed=3, layers=["mask"])
    return geoload.TileStream(dataset, batch_size=4, shuffle=True)


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def collect_json_outputs(config_path, directory):
    """Return what each command prints with `--json`."""
    torch.export.save(torch.export.export(torch.nn.Identity(), (torch.zeros(1, 2, 8, 8),)), directory / "model.pt2")
    after_directory = config_path.parent / "after"
    commands = {
        "tile": [config_path, "-o", directory / "json.zarr"],
        "info": [config_path],
        "check": [config_path],
        "verify": [directory / "json.zarr"],
        "gc": ["--dry-run"],
        "init": [after_directory, "-o", directory / "after.yaml"],
        "predict": [directory / "model.pt2", after_directory, "-o", directory / "maps", "--normalize", "raw"],
    }
    return {name: json.loads(run_command(name, *arguments, "--json")) for name, arguments in commands.items()}


def list_keys(value, prefix=""):
    """Return the dotted path of each key in nested JSON objects."""
    if not isinstance(value, dict):
        return []
    paths = []
    for key, child in value.items():
        paths += [prefix + key, *list_keys(child, f"{prefix}{key}.")]
    return paths


def collect_service_interface(source):
    """Return the OpenAPI document, and each metric's name and labels after one request for a dataset's scenes."""
    with run_server(create_app({"d": geoload.open(source)}, None)) as base_url:
        send_request(f"{base_url}/datasets/d/scenes")
        openapi = send_request(f"{base_url}/openapi.json").json()
        lines = send_request(f"{base_url}/metrics").data.decode().splitlines()
    return openapi, sorted(line.rpartition(" ")[0] for line in lines if not line.startswith("#"))


def save_json(path, value):
    path.write_text(json.dumps(value, indent=1))


def save_batches(path, batches):
    np.savez(path, **{key: torch.cat([batch[key] for batch in batches]).numpy() for key in batches[0]})


def write_fixtures(source_directory, output_directory):
    config_path = write_labeled_series(source_directory / "series")
    for values, compression in STORE_FORMS:
        store = output_directory / f"{values}-{compression}.zarr"
        run_command("tile", config_path, "-o", store, "--values", values, "--compression", compression)
        dataset = geoload.TileDataset(store, split="val")
        save_batches(store.with_suffix(".npz"), list(geoload.TileStream(dataset, batch_size=4)))

    store = output_directory / "packed-none.zarr"
    for case in CHECKPOINT_CASES:
        stream = create_stream(store, case)
        stream.set_epoch(2)
        batches = iter(stream)
        next(batches)
        save_json(output_directory / f"checkpoint-{case}.json", stream.state_dict())
        save_batches(output_directory / f"checkpoint-{case}.npz", list(batches))
    save_json(output_directory / "normalization.json", geoload.TileDataset(config_path, split="train").normalization)

    default_splits_store = output_directory / "default-splits.zarr"
    run_command("tile", write_mixed_sizes(source_directory / "mixed"), "-o", default_splits_store)
    save_json(output_directory / "default-splits.json", geoload.open(default_splits_store).splits.table.tolist())

    openapi, metrics = collect_service_interface(store)
    save_json(output_directory / "openapi.json", openapi)
    save_json(output_directory / "metrics.json", metrics)
    outputs = collect_json_outputs(config_path, source_directory)
    save_json(output_directory / "json-keys.json", {name: list_keys(output) for name, output in outputs.items()})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory)
        os.environ["GEOLOAD_CACHE"] = str(root / "cache")
        (root / "fixtures").mkdir()
        write_fixtures(root, root / "fixtures")
        shutil.make_archive(str(Path(__file__).with_name("format_1")), "zip", root / "fixtures")
