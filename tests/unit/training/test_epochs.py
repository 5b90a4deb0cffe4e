"""The epoch that a new stream starts at, and the agreement of ranks on it."""

import itertools

import pytest
from torch.utils.data import DataLoader

import geoload
from tests.support.imagery import create_noise, write_raster

STREAM_OPTIONS = {"batch_size": 4, "shuffle": True}


@pytest.fixture
def dataset(tmp_path):
    return geoload.TileDataset(write_raster(tmp_path / "a.tif", create_noise((1, 4, 96))), size=4, normalize="raw")


def create_stream(dataset, **options):
    return geoload.TileStream(dataset, **STREAM_OPTIONS | options)


def read_indices(batches):
    return [(batch["origin"][:, 1] // 4).tolist() for batch in batches]


def read_epoch(dataset, epoch, **options):
    """Return the sample indices of an epoch that is set explicitly, on another dataset of the same windows."""
    stream = create_stream(geoload.TileDataset(dataset.tileset, size=4, normalize="raw"), **options)
    stream.set_epoch(epoch)
    return read_indices(stream)


@pytest.mark.parametrize("step_count", [None, 1, 3])
def test_new_stream_continues_from_last_iteration(dataset, step_count):
    for epoch in range(3):
        actual = read_indices(itertools.islice(create_stream(dataset), step_count))
        assert actual == read_epoch(dataset, epoch)[:step_count]


@pytest.mark.parametrize("start_method", [None, "fork"])
def test_new_stream_continues_from_iteration_in_workers(dataset, start_method):
    for epoch in range(2):
        loader = DataLoader(create_stream(dataset), None, num_workers=2, multiprocessing_context=start_method)
        assert read_indices(loader) == read_epoch(dataset, epoch)
    assert read_indices(create_stream(dataset)) == read_epoch(dataset, 2)


def test_streams_with_other_options_count_separately(dataset):
    for epoch in range(2):
        assert read_indices(create_stream(dataset)) == read_epoch(dataset, epoch)
        for options in ({"shuffle": False}, {"batch_size": 5}, {"rank": 0, "world_size": 2}):
            assert read_indices(create_stream(dataset, **options)) == read_epoch(dataset, epoch, **options)


def test_set_epoch_and_load_state_dict_override_last_iteration(dataset):
    read_indices(create_stream(dataset))
    dataset.set_epoch(5)
    assert read_indices(create_stream(dataset)) == read_epoch(dataset, 5)
    stream = create_stream(dataset)
    batches = iter(stream)
    assert read_indices([next(batches)]) == read_epoch(dataset, 6)[:1]
    state = stream.state_dict()

    stream = create_stream(dataset)
    stream.set_epoch(2)
    assert read_indices(stream) == read_epoch(dataset, 2)
    assert read_indices(create_stream(dataset)) == read_epoch(dataset, 3)

    stream = create_stream(dataset)
    stream.load_state_dict(state)
    assert read_indices(stream) == read_epoch(dataset, 6)[1:]
    assert read_indices(create_stream(dataset)) == read_epoch(dataset, 7)


@pytest.mark.parametrize("reuses_streams", [False, True])
@pytest.mark.parametrize(("batch_size", "step_count"), [(4, None), (4, 2), (12, None)])
def test_peek_on_one_rank_keeps_ranks_in_same_epoch(dataset, reuses_streams, batch_size, step_count):
    rank_options = [{"rank": rank, "world_size": 2, "batch_size": batch_size} for rank in range(2)]
    streams = [create_stream(dataset, **options) for options in rank_options]
    for epoch in range(3):
        next(iter(streams[0]))
        open_iterator = iter(streams[0])
        next(open_iterator)
        if not reuses_streams:
            streams = [create_stream(dataset, **options) for options in rank_options]
        for stream, options in zip(streams, rank_options, strict=True):
            actual = read_indices(itertools.islice(stream, step_count))
            assert actual == read_epoch(dataset, epoch, **options)[:step_count]
        if not reuses_streams:
            streams = [create_stream(dataset, **options) for options in rank_options]


def test_peek_before_process_group_exists_does_not_advance_epoch(dataset, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    stream = create_stream(dataset)
    next(iter(stream))
    assert read_indices(stream) == read_epoch(dataset, 0)


def test_peek_keeps_loaded_position_and_last_step_ends_epoch(dataset):
    options = {"rank": 0, "world_size": 2}
    stream = create_stream(dataset, **options)
    state = stream.state_dict()
    stream.load_state_dict(state | {"samples": 8})
    next(iter(stream))
    assert read_indices(stream) == read_epoch(dataset, 0, **options)[1:]
    stream.load_state_dict(state | {"samples": 16})
    next(iter(stream))
    assert read_indices(stream) == read_epoch(dataset, 1, **options)


def test_loop_of_peeks_on_several_ranks_gets_new_batches(dataset):
    options = {"rank": 0, "world_size": 2}
    for epoch in range(10):
        stream = create_stream(dataset, **options)
        stream.set_epoch(epoch)
        next(iter(stream))
        next(iter(create_stream(dataset, shuffle=False, **options)))
    first_batches = read_indices(next(iter(create_stream(dataset, **options))) for _ in range(12))
    assert len(set(map(tuple, first_batches[-4:]))) == 4
    stream = create_stream(dataset, **options)
    with pytest.raises(geoload.ArgumentError, match="set_epoch"):
        read_indices(stream)
    stream.set_epoch(3)
    assert read_indices(stream) == read_epoch(dataset, 3, **options)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning", "ignore::FutureWarning")
def test_lightning_with_sanity_check_and_reloaded_streams_trains_on_each_epoch(dataset):
    import lightning
    import torch

    trained_indices = []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(()))

        def training_step(self, batch, batch_index):
            trained_indices.extend(read_indices([batch]))
            return self.weight.square()

        def validation_step(self, batch, batch_index):
            pass

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

        def train_dataloader(self):
            return create_stream(dataset)

        def val_dataloader(self):
            return create_stream(dataset, shuffle=False)

    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=2,
        reload_dataloaders_every_n_epochs=1,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(Model())
    assert trained_indices == read_epoch(dataset, 0) + read_epoch(dataset, 1)
