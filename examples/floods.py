"""Segment water in Sen1Floods11 from optical and radar bands together, with Lightning, and map it.

Usage: python -m examples.floods CONFIG [EPOCHS], with a config such as configs/sen1floods11.yaml
"""

import sys

import lightning
import torch
from torch import nn

import geoload
from geoload.lightning import TileDataModule
from geoload.transforms import BandDropout

BANDS = ["B2", "B3", "B4", "B8", "B11", "B12", "radar.VV", "radar.VH"]
IGNORE_INDEX = -100  # the label of unlabeled pixels


class Segmenter(lightning.LightningModule):
    """A small convolutional network that classifies each pixel as land or water."""

    def __init__(self) -> None:
        super().__init__()
        self.net = nn.Sequential(
            nn.Conv2d(len(BANDS), 16, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(16, 16, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(16, 2, 1),
        )
        self.dropout = BandDropout(0.1)  # It runs on the whole batch, on the device.

    def training_step(self, batch: dict, batch_index: int) -> torch.Tensor:
        return nn.functional.cross_entropy(self.net(self.dropout(batch)["image"]), batch["mask"])

    def validation_step(self, batch: dict, batch_index: int) -> None:
        predictions = self.net(batch["image"]).argmax(dim=1)
        is_correct = (predictions == batch["mask"])[batch["mask"] != IGNORE_INDEX]
        accuracy = is_correct.float().sum() / max(len(is_correct), 1)
        self.log("accuracy", accuracy, batch_size=len(is_correct), sync_dist=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), 1e-2)


def train_segmenter(config: str, epoch_count: int = 5, output_directory: str = "flood-maps") -> float:
    """Train a model, write a map of each scene, and return the pixel accuracy on the validation split."""
    torch.manual_seed(0)
    data_module = TileDataModule(
        config, batch_size=16, size=64, bands=BANDS, layers=["mask"], sampler=geoload.BalancedCrops(256), augment="d4"
    )
    trainer = lightning.Trainer(max_epochs=epoch_count, logger=False, enable_checkpointing=False)
    model = Segmenter()
    trainer.fit(model, data_module)
    normalization = data_module.train_dataset.normalization
    for path in geoload.predict(model.net, config, output_directory, normalize=normalization, overlap=8):
        print("Wrote", path)
    return trainer.callback_metrics["accuracy"].item()


if __name__ == "__main__":
    try:
        print(f"Validation accuracy: {train_segmenter(sys.argv[1], *map(int, sys.argv[2:])):.0%}")
    except geoload.GeoloadError as error:
        sys.exit(f"Error: {error}")
