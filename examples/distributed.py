"""Train on several processes, with a checkpoint after each step. Run it again to resume, on any number of processes.

Usage: torchrun --nproc-per-node 2 -m examples.distributed SOURCE DIRECTORY [EPOCHS]

DIRECTORY receives the checkpoint, and a log of each rank's samples.
"""

import json
import os
import sys
from pathlib import Path

import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

import geoload


def train_denoiser(source: str, output_directory: Path, epoch_count: int = 2) -> None:
    """Train one convolution to remove noise, starting from the checkpoint in `output_directory` if there is one."""
    device = f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu"
    distributed.init_process_group("gloo" if device == "cpu" else "nccl")
    dataset = geoload.TileDataset(source, size=64, sampler=geoload.RandomCrops(1024), augment="flips")
    # The stream takes its rank and the world size from torch.distributed.
    stream = geoload.TileStream(dataset, batch_size=8, shuffle=True, device=device)

    band_count = len(dataset.normalization["bands"])
    model = DistributedDataParallel(torch.nn.Conv2d(band_count, band_count, 3, padding=1).to(device))
    optimizer = torch.optim.Adam(model.parameters())
    components = {"model": model, "optimizer": optimizer, "stream": stream}
    checkpoint_path = output_directory / "checkpoint.pt"
    output_directory.mkdir(parents=True, exist_ok=True)
    if checkpoint_path.exists():
        for name, state in torch.load(checkpoint_path, device).items():
            components[name].load_state_dict(state)

    with (output_directory / f"rank{distributed.get_rank()}.log").open("a", buffering=1) as log:
        for epoch in range(stream.state_dict()["epoch"], epoch_count):
            for batch in stream:
                noisy_image = batch["image"] + torch.randn_like(batch["image"])
                optimizer.zero_grad()
                torch.nn.functional.mse_loss(model(noisy_image), batch["image"]).backward()
                optimizer.step()
                print(json.dumps([epoch, batch["scene"].tolist(), batch["origin"].tolist()]), file=log)
                distributed.barrier()
                if distributed.get_rank() == 0:  # Every rank's stream has the same state.
                    save_checkpoint(components, checkpoint_path)
    distributed.destroy_process_group()


def save_checkpoint(components: dict, path: Path) -> None:
    """Replace `path` atomically, so that an interrupted run leaves a complete checkpoint."""
    temp_path = path.with_suffix(".partial")
    torch.save({name: component.state_dict() for name, component in components.items()}, temp_path)
    temp_path.replace(path)


if __name__ == "__main__":
    train_denoiser(sys.argv[1], Path(sys.argv[2]), *map(int, sys.argv[3:]))
