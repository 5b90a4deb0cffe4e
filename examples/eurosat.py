"""Classify EuroSAT's 13-band chips with a torchvision ResNet.

Usage: python -m examples.eurosat DIRECTORY [EPOCHS]

DIRECTORY has a subdirectory for each class.
"""

import sys

import torch
from torchvision.models import resnet18

import geoload


def train_classifier(directory: str, epoch_count: int = 12) -> float:
    """Train on the training split, and return the accuracy on the validation and test splits."""
    torch.manual_seed(0)
    tileset = geoload.open(f"{directory}/{{label}}/*.tif")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    dataset = geoload.TileDataset(tileset, split="train", augment="d4")
    stream = geoload.TileStream(dataset, batch_size=24, shuffle=True, drop_last=True, device=device)

    model = resnet18(num_classes=len(tileset.classes))
    model.conv1 = torch.nn.Conv2d(len(dataset.normalization["bands"]), 64, 7, stride=2, padding=3, bias=False)
    optimizer = torch.optim.AdamW(model.to(device).parameters())
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, total_steps=epoch_count * len(stream))
    for epoch in range(epoch_count):
        for batch in stream:
            loss = torch.nn.functional.cross_entropy(model(batch["image"]), batch["label"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            scheduler.step()
        print(f"epoch {epoch}: loss {loss.item():.2f}, {stream.wait_share:.1%} of the time waiting for data")
    return compute_held_out_accuracy(model, tileset, device)


@torch.no_grad()
def compute_held_out_accuracy(model: torch.nn.Module, tileset: geoload.TileSet, device: str) -> float:
    """Return the accuracy on `val` and `test`, which are normalized by the training split's statistics."""
    model.eval()
    is_correct = []
    for split in ("val", "test"):
        for batch in geoload.TileStream(geoload.TileDataset(tileset, split=split), batch_size=256, device=device):
            is_correct.append(model(batch["image"]).argmax(dim=1) == batch["label"])
    return torch.cat(is_correct).float().mean().item()


if __name__ == "__main__":
    print(f"Held-out accuracy: {train_classifier(sys.argv[1], *map(int, sys.argv[2:])):.0%}")
