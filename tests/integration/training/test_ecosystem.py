"""Lightning, TorchGeo and Kornia with geoload's batches."""

import pytest
import torch

import geoload
from tests.support.flood_dataset import write_flood_config
from tests.support.rank_logs import read_rank_log
from tests.support.sample_data import get_sample_path

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning", "ignore::FutureWarning")


@pytest.mark.parametrize("checkpoint_count", [2, 3, 4])
def test_lightning_resumes_around_the_end_of_a_shortened_epoch(imagery_directory, tmp_path, checkpoint_count):
    from tests.support.lightning_job import fit_model

    fit_model(imagery_directory, tmp_path, limit_train_batches=3)
    for path in sorted(tmp_path.glob("step*.ckpt"))[checkpoint_count:]:
        path.unlink()
    fit_model(imagery_directory, tmp_path, limit_train_batches=3)
    batches = [scenes_and_origins for _, *scenes_and_origins in read_rank_log(tmp_path, 0)]
    first_run_step_count = 6
    assert batches[first_run_step_count:] == batches[checkpoint_count:first_run_step_count]


def test_lightning_rejects_a_larger_batch_size_in_mid_epoch(imagery_directory):
    from geoload.lightning import TileDataModule

    small_stream = TileDataModule(imagery_directory, batch_size=2, size=64).train_dataloader()
    large_stream = TileDataModule(imagery_directory, batch_size=4, size=64).train_dataloader()
    next(iter(small_stream))
    with pytest.raises(geoload.GeoloadError, match="2 samples a step"):
        large_stream.load_state_dict(small_stream.state_dict())


def test_torchgeo_trainers_accept_the_batches(copy_shipped_config):
    pytest.importorskip("torchgeo")
    import lightning
    from torchgeo.trainers import ClassificationTask, SemanticSegmentationTask

    from geoload.lightning import TileDataModule

    def assert_task_trains(task, data_module):
        trainer = lightning.Trainer(accelerator="cpu", fast_dev_run=True, enable_progress_bar=False)
        trainer.fit(task, data_module)
        assert trainer.callback_metrics["val_loss"].isfinite()

    assert_task_trains(
        SemanticSegmentationTask("fcn", in_channels=13, num_classes=2, task="multiclass", ignore_index=-100),
        TileDataModule(write_flood_config(copy_shipped_config), batch_size=2, size=32),
    )
    assert_task_trains(
        ClassificationTask("resnet10t", in_channels=13, num_classes=10, task="multiclass"),
        TileDataModule(get_sample_path("real/eurosat_ms/{label}/*.tif"), batch_size=4),
    )


def test_kornia_flips_the_image_and_the_mask(copy_shipped_config):
    augmentation = pytest.importorskip("kornia.augmentation")

    dataset = geoload.TileDataset(write_flood_config(copy_shipped_config), size=32)
    batch = next(iter(geoload.TileStream(dataset, batch_size=3)))
    flip = augmentation.AugmentationSequential(augmentation.RandomHorizontalFlip(p=1), data_keys=None, keepdim=True)
    actual = flip(dict(batch))
    for key in ("image", "mask"):
        assert torch.equal(actual[key], batch[key].flip(-1))
