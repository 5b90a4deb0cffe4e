"""The contract of a `FieldReader`, and the path of a new sample key to every consumer."""

import copy

import numpy as np
import pytest
from torch.utils.data import DataLoader

import geoload
from geoload.batching import sample_reader
from geoload.batching.field_reader import BatchRequest
from geoload.batching.fields import FieldSpec
from geoload.batching.readers import create_field_readers
from geoload.batching.readers.metadata import MetadataReader
from geoload.model.windows import Windows
from tests.support.cuda import use_device_assembly
from tests.support.imagery import create_noise, write_layers_config, write_raster
from tests.support.samples import assert_same_bits
from tests.support.streams import create_strip_dataset, read_single_batch


class ColumnReader(MetadataReader):
    key = "column"
    spec = FieldSpec((), np.int64, (), filler_value=-1)

    def plan_read(self, request):
        return request.windows.columns


@pytest.fixture
def add_column_key(monkeypatch):
    def create_readers(*arguments):
        return [*create_field_readers(*arguments), ColumnReader()]

    monkeypatch.setattr(sample_reader, "create_field_readers", create_readers)


@pytest.mark.usefixtures("add_column_key")
def test_new_reader_adds_key_to_every_consumer(tmp_path):
    dataset = create_strip_dataset(tmp_path, sample_count=3)
    assert dataset.tileset.read("a", 0, 5, 4, 4)["column"] == 5
    assert dataset[2]["column"] == 16
    for batches in (DataLoader(dataset, batch_size=3), geoload.TileStream(dataset, batch_size=3)):
        assert [batch["column"].tolist() for batch in batches] == [[0, 8, 16]]
    padded_stream = geoload.TileStream(dataset, batch_size=1, rank=1, world_size=2)
    assert [batch["column"].item() for batch in padded_stream] == [8, -1]


@pytest.mark.usefixtures("add_column_key")
def test_new_key_passes_through_transform_and_device_assembly(tmp_path, monkeypatch):
    dataset = create_strip_dataset(tmp_path, sample_count=3)
    transformed_dataset = geoload.TileDataset(dataset.tileset, size=dataset.size, transform=copy.copy)
    assert read_single_batch(transformed_dataset)["column"].tolist() == [0, 8, 16]
    assert read_single_batch(dataset, device=use_device_assembly(monkeypatch))["column"].tolist() == [0, 8, 16]


@pytest.mark.usefixtures("add_column_key")
def test_layer_with_name_of_sample_key_is_refused(tmp_path):
    write_raster(tmp_path / "a.tif", create_noise((1, 8, 8)))
    source = write_layers_config(tmp_path, image={"files": "a.tif"}, column={"files": "a.tif"})
    with pytest.raises(geoload.ArgumentError, match="the key 'column', and a layer has that name"):
        geoload.TileDataset(source)


def test_plan_reads_slices_of_rows_in_any_order(labeled_series_config):
    tileset = geoload.open(labeled_series_config)
    reader = sample_reader.SampleReader(tileset.scenes, tileset.backends, steps=3)
    windows = Windows(np.array([[0, 0, 0], [1, -5, 190], [0, 280, 390], [1, 30, 60]]), (24, 24))
    expected = reader.read_batch(windows)
    actual = {key: np.empty_like(array) for key, array in expected.items()}
    plan = reader.plan_batch(BatchRequest(windows, prefetch_tiles=True))
    for rows in (slice(3, 4), slice(0, 1), slice(1, 3)):
        plan.read_into(rows, {key: array[rows] for key, array in actual.items()})
    assert_same_bits(actual, expected)
    for key, spec in reader.get_specs(windows.size).items():
        assert len(spec.axes) == len(spec.shape), key
