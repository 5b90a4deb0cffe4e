"""Saving and loading the position of a stream."""

import json
import shutil

import pytest
from torch.utils.data import DataLoader

import geoload
from tests.support.imagery import create_noise, write_raster
from tests.support.streams import create_strip_dataset, has_geoload_threads, read_sample_indices


@pytest.fixture
def dataset(tmp_path):
    return create_strip_dataset(tmp_path, sample_count=10)


def create_stream(dataset, **options):
    return geoload.TileStream(dataset, **{"batch_size": 1, "shuffle": True} | options)


@pytest.mark.parametrize("worker_count", [0, 2])
def test_checkpoint_resumes_after_delivered_batches_despite_prefetching(dataset, worker_count):
    reference_stream = create_stream(dataset)
    interrupted_stream = create_stream(dataset)
    resumed_stream = create_stream(dataset)
    expected_epochs = [read_sample_indices(reference_stream) for _ in range(3)]
    read_sample_indices(interrupted_stream)
    batches = iter(interrupted_stream)
    for _ in range(3):
        next(batches)

    state = json.loads(json.dumps(interrupted_stream.state_dict()))
    resumed_stream.load_state_dict(state)
    resumed_stream.set_epoch(1)
    assert resumed_stream.state_dict() == state
    loader = DataLoader(resumed_stream, batch_size=None, num_workers=worker_count)
    assert read_sample_indices(loader) == expected_epochs[1][3:]
    assert read_sample_indices(loader) == expected_epochs[2]

    list(batches)
    final_state = interrupted_stream.state_dict()
    assert (final_state["epoch"], final_state["samples"]) == (2, 0)
    if worker_count:
        with pytest.raises(geoload.GeoloadError, match="cannot count what DataLoader workers delivered"):
            resumed_stream.state_dict()


def test_checkpoint_resumes_with_another_world_size(dataset):
    (epoch_order,) = read_sample_indices(create_stream(dataset, batch_size=10))
    interrupted_stream = create_stream(dataset, batch_size=2, rank=1, world_size=2)
    next(iter(interrupted_stream))
    resumed_streams = [create_stream(dataset, rank=rank, world_size=3) for rank in range(3)]
    for stream in resumed_streams:
        stream.load_state_dict(interrupted_stream.state_dict())
    steps = zip(*map(read_sample_indices, resumed_streams), strict=True)
    assert [index for step in steps for batch in step for index in batch] == epoch_order[4:]


def test_checkpoint_of_other_data_is_refused(imagery_directory):
    state = create_stream(geoload.TileDataset(imagery_directory)).state_dict()
    for key, value in {"size": 100, "seed": 1, "sampler": geoload.RandomCrops(10)}.items():
        with pytest.raises(geoload.GeoloadError, match=f"other data: its {key} is"):
            create_stream(geoload.TileDataset(imagery_directory, **{key: value})).load_state_dict(state)
    write_raster(imagery_directory / "b.tif", create_noise((3, 270, 261)), nodata=0, descriptions=["B02", "B03", "B8A"])
    with pytest.raises(geoload.GeoloadError, match="its grids differ"):
        create_stream(geoload.TileDataset(imagery_directory)).load_state_dict(state)


def test_interrupt_before_first_batch_keeps_loaded_position(imagery_directory):
    def raise_interrupt(sample):
        raise KeyboardInterrupt

    stream = create_stream(geoload.TileDataset(imagery_directory, transform=raise_interrupt))
    state = stream.state_dict() | {"samples": 2}
    stream.load_state_dict(state)
    with pytest.raises(KeyboardInterrupt):
        list(stream)
    assert stream.state_dict() == state
    assert not has_geoload_threads()


@pytest.mark.parametrize("change", ["copy", "chmod"])
def test_checkpoint_resumes_after_imagery_is_copied_or_chmodded(imagery_directory, tmp_path, change):
    def create_crop_stream(source):
        return create_stream(geoload.TileDataset(source, size=64, split="train", sampler=geoload.RandomCrops(6)))

    stream = create_crop_stream(imagery_directory)
    batches = iter(stream)
    next(batches)
    state = stream.state_dict()
    expected_origins = [batch["origin"].tolist() for batch in batches]
    if change == "copy":
        imagery_directory = shutil.copytree(imagery_directory, tmp_path / "node" / "scratch")
    else:
        (imagery_directory / "a.tif").chmod(0o400)
    resumed_stream = create_crop_stream(imagery_directory)
    resumed_stream.load_state_dict(state)
    assert [batch["origin"].tolist() for batch in resumed_stream] == expected_origins
