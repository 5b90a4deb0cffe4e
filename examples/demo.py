"""Tile some imagery, serve it on loopback, and train on it for a few steps."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

import geoload
from examples.serving import run_service
from examples.synthetic import write_scenes

STEP_COUNT = 20
BATCH_SIZE = 16
CROP_SIZE = 64
WARM_UP_BATCH_COUNT = 3
MEASUREMENT_SECONDS = 2


def train_autoencoder(url: str) -> None:
    """Train a tiny autoencoder, which needs no labels, and print its loss."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    dataset = geoload.TileDataset(url, size=CROP_SIZE, sampler=geoload.RandomCrops(STEP_COUNT * BATCH_SIZE))
    band_count = len(dataset.normalization["bands"])
    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.Conv2d(band_count, 16, 3, padding=1), torch.nn.ReLU(), torch.nn.Conv2d(16, band_count, 1)
    ).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for step, batch in enumerate(geoload.TileStream(dataset, batch_size=BATCH_SIZE, device=device), 1):
        squared_error = (model(batch["image"]) - batch["image"]).square().mean(dim=1)
        loss = (squared_error * batch["valid"]).sum() / batch["valid"].sum().clamp(min=1)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step == 1 or step % 5 == 0:
            print(f"step {step:2}: batch {tuple(batch['image'].shape)} on {device}, loss {loss.item():.3f}")


def print_throughput(label: str, source: str | Path) -> None:
    """Stream random crops of `source` for `MEASUREMENT_SECONDS`, and print their rate."""
    dataset = geoload.TileDataset(source, sampler=geoload.RandomCrops(10**9))
    batches = iter(geoload.TileStream(dataset, batch_size=32))
    for _ in range(WARM_UP_BATCH_COUNT):
        next(batches)
    start_time = time.perf_counter()
    tile_count = 0
    while time.perf_counter() - start_time < MEASUREMENT_SECONDS:
        tile_count += len(next(batches)["image"])
    rate = tile_count / (time.perf_counter() - start_time)
    shape = "x".join(map(str, dataset[0]["image"].shape))
    print(f"{label}: {rate:,.0f} tiles per second ({shape} random crops)")


def run_command(*arguments: str | Path) -> None:
    """Print and run a `geoload` command, and exit if it fails."""
    print("\n$ geoload", *arguments)
    if subprocess.run([sys.executable, "-m", "geoload", *arguments]).returncode != 0:
        sys.exit(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", help="any geoload source (default: a generated scene)")
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory(prefix="geoload-demo-") as temp_directory:
        source = arguments.source or write_scenes(Path(temp_directory, "demo"), scene_count=1, size=1500)
        store_path = Path(temp_directory, "demo.zarr")
        run_command("tile", source, "-o", store_path)
        run_command("info", store_path)
        print("\n$ geoload serve", store_path)
        with run_service(store_path) as url:
            print("Training from", url)
            train_autoencoder(url)
            print()
            print_throughput("Through the service", url)
        print_throughput("From the store", store_path)


if __name__ == "__main__":
    try:
        main()
    except geoload.GeoloadError as error:
        sys.exit(f"Error: {error}")
