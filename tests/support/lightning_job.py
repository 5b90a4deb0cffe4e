"""A Lightning job that logs its samples as examples/distributed.py does, and resumes from its latest checkpoint."""

import json
import sys
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import geoload
from geoload.lightning import TileDataModule


class LoggingModel(lightning.LightningModule):
    """Appends the epoch and the windows of each training step to the log of its rank."""

    def __init__(self, log_directory):
        super().__init__()
        self.log_directory = log_directory
        self.convolution = torch.nn.Conv2d(3, 1, 1)

    def training_step(self, batch, batch_index):
        with (self.log_directory / f"rank{self.global_rank}.log").open("a") as log:
            print(json.dumps([self.current_epoch, batch["scene"].tolist(), batch["origin"].tolist()]), file=log)
        return self.convolution(batch["image"]).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


def fit_model(source, output_directory, **trainer_options):
    """Train for two epochs, with a checkpoint after each step, starting from the latest in `output_directory`."""
    data_module = TileDataModule(source, batch_size=8, size=64, sampler=geoload.RandomCrops(1024))
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=2,
        callbacks=[ModelCheckpoint(output_directory, "{step:04d}", every_n_train_steps=1, save_top_k=-1)],
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        **trainer_options,
    )
    latest_checkpoint = max(output_directory.glob("step*.ckpt"), default=None)
    trainer.fit(LoggingModel(output_directory), data_module, ckpt_path=latest_checkpoint)


if __name__ == "__main__":
    fit_model(sys.argv[1], Path(sys.argv[2]), devices=2, strategy="ddp")
