"""A data module for PyTorch Lightning."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, override

from geoload.errors import ArgumentError
from geoload.tileset.opening import Source, open
from geoload.tileset.tileset import TileSet
from geoload.utils.extras import require_extra

with require_extra("lightning", "geoload.lightning"):
    import torch
    from lightning.pytorch import LightningDataModule
    from lightning.pytorch.utilities import move_data_to_device

    from geoload.sampling.augmenter import Augmentation
    from geoload.sampling.samplers import Sampler
    from geoload.training.dataset import TileDataset
    from geoload.training.devices import is_transferable
    from geoload.training.pipeline import Transform
    from geoload.training.stream import TileStream


class TileDataModule(LightningDataModule):
    """Streams of the training, validation and test splits of a source. It needs the `lightning` extra.

    The training stream is shuffled, and Lightning's checkpoints resume it in the middle of an epoch. The splits whose
    names start with "val" and "test" yield every window of their grid exactly once over all ranks.

    Args:
        source: Any source that `TileDataset` accepts.
        batch_size: The number of samples in a batch, for each rank.
        sampler: The sampler for training. The default is `GridTiles()`.
        augment: The augmentation for training, as in `TileDataset`.
        transform: The transform for training.
        eval_transform: The transform for validation and testing.
        drop_last: Whether training omits an incomplete last step.
        **options: Further arguments for every `TileDataset`, such as `size`, `bands` and `normalize`.

    Attributes:
        tileset: The opened source.
        train_dataset: The dataset of the training split. Save its `normalization` with the model.

    Raises:
        GeoloadError: As `TileDataset` does.

    Example:
        >>> data = geoload.lightning.TileDataModule("floods.yaml", batch_size=32, size=256, augment="d4")
        >>> lightning.Trainer(max_epochs=10).fit(model, data)
    """

    def __init__(
        self,
        source: Source,
        *,
        batch_size: int,
        sampler: Sampler | None = None,
        augment: Augmentation = None,
        transform: Transform | Sequence[Transform] | None = None,
        eval_transform: Transform | Sequence[Transform] | None = None,
        drop_last: bool = False,
        **options: Any,
    ) -> None:
        """Open the source and create the training dataset."""
        super().__init__()
        self.tileset: TileSet = open(source)
        self.batch_size = batch_size
        self._drop_last = drop_last
        self._evaluation_options: dict[str, Any] = options | {"transform": eval_transform}
        training_split = self.tileset.splits.training_name
        self.train_dataset = TileDataset(
            self.tileset, split=training_split, sampler=sampler, augment=augment, transform=transform, **options
        )
        # This hook replaces the model's, so it is defined only where it is required.
        if torch.backends.mps.is_available():
            self.transfer_batch_to_device = _transfer_supported_tensors  # type: ignore[method-assign]

    @override
    def train_dataloader(self) -> TileStream:
        """Return a shuffled stream of the training split, which starts at the trainer's current epoch."""
        stream = _TrainingStream(
            self.train_dataset, batch_size=self.batch_size, shuffle=True, drop_last=self._drop_last
        )
        stream.data_module = self
        stream.set_epoch(self.trainer.current_epoch if self.trainer else 0)
        return stream

    @override
    def val_dataloader(self) -> TileStream | list[TileStream]:
        """Return a stream of the first split whose name starts with "val", or an empty list if there is none."""
        split = self._find_split("val")
        if split is None:
            return []
        return self._create_evaluation_stream(split)

    @override
    def test_dataloader(self) -> TileStream:
        """Return a stream of the first split whose name starts with "test". It is an error if there is none."""
        return self._create_evaluation_stream(self._find_split("test") or "test")

    def _find_split(self, prefix: str) -> str | None:
        return next((name for name in self.tileset.splits.names if name.lower().startswith(prefix)), None)

    def _create_evaluation_stream(self, split: str) -> TileStream:
        dataset = TileDataset(self.tileset, split=split, **self._evaluation_options)
        return TileStream(dataset, batch_size=self.batch_size, each_once=True)


def _transfer_supported_tensors(batch: Any, device: torch.device, dataloader_idx: int) -> Any:
    """Return `batch` on `device`, except for the tensors whose dtype the device does not support."""
    host_tensors = {
        key: value for key, value in batch.items() if torch.is_tensor(value) and not is_transferable(value, device)
    }
    other_values = {key: value for key, value in batch.items() if key not in host_tensors}
    return move_data_to_device(other_values, device) | host_tensors


class _TrainingStream(TileStream):
    """A stream whose checkpoints account for how Lightning counts the batches of an epoch."""

    data_module: TileDataModule

    @override
    def state_dict(self) -> dict[str, Any]:
        """Return a checkpoint, which is at the next epoch if `limit_train_batches` has ended this one."""
        state = super().state_dict() | {"step": self._get_partition().step_size}
        if 0 < self._get_position_limit() <= state["samples"]:
            return state | {"epoch": state["epoch"] + 1, "samples": 0}
        return state

    @override
    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Load a checkpoint.

        Raises:
            ArgumentError: If it is from the middle of an epoch of smaller steps. Lightning continues the old count of
                steps, so it would end the epoch before the larger steps had covered it.
        """
        step_size = self._get_partition().step_size
        if state.get("samples") and step_size > state.get("step", step_size):
            raise ArgumentError(
                f"The checkpoint is from the middle of an epoch of {state['step']:,} samples a step, and Lightning "
                f"cannot finish it with {step_size:,}. Keep `batch_size` times the number of ranks, or resume from "
                "the end of an epoch."
            )
        super().load_state_dict(state)

    @override
    def _may_be_peek(self, step_starts: range) -> bool:
        # Lightning requests no second batch if `limit_train_batches` ends the epoch after the first.
        if step_starts.start + step_starts.step >= self._get_position_limit():
            return False
        return super()._may_be_peek(step_starts)

    def _get_position_limit(self) -> float:
        """Return the position at which the trainer ends an epoch, or infinity without a trainer."""
        trainer = self.data_module.trainer
        if not trainer:
            return math.inf
        return trainer.num_training_batches * self._get_partition().step_size
