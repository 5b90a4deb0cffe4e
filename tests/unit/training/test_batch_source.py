"""A stream requires nothing of a dataset but the `BatchSource` protocol and a length."""

import copy

import pytest

import geoload
from geoload.sampling.order import ShuffledOrder
from geoload.training.epochs import DatasetEpochs
from tests.support.streams import create_strip_dataset, read_sample_indices, read_single_batch


class EvenSamplesSource:
    """A `BatchSource` of the even samples of another, which is also its own dataset."""

    def __init__(self, source):
        self._source = source
        self.epochs = DatasetEpochs()

    @property
    def batch_source(self):
        return self

    def __len__(self):
        return self._source.get_traits().sample_count // 2

    def get_traits(self):
        return self._source.get_traits()._replace(sample_count=len(self))

    def get_specs(self):
        return self._source.get_specs()

    def get_fingerprint(self, shuffle):
        return {"even samples of": self._source.get_fingerprint(shuffle)}

    def get_sample_order(self, epoch):
        return ShuffledOrder(epoch, len(self))

    def plan_batch(self, sample_indices, epoch, *, prefetch_tiles=False):
        return self._source.plan_batch(2 * sample_indices, epoch, prefetch_tiles=prefetch_tiles)


@pytest.fixture
def dataset(tmp_path):
    return create_strip_dataset(tmp_path, sample_count=10)


def test_stream_reads_and_resumes_another_batch_source(dataset):
    even_samples = EvenSamplesSource(dataset.batch_source)
    assert read_sample_indices(geoload.TileStream(even_samples, batch_size=3)) == [[0, 2, 4], [6, 8]]

    stream = geoload.TileStream(even_samples, batch_size=1, shuffle=True)
    batches = iter(stream)
    first_batches = read_sample_indices([next(batches), next(batches)])
    resumed_stream = geoload.TileStream(even_samples, batch_size=1, shuffle=True)
    resumed_stream.load_state_dict(stream.state_dict())
    remaining_batches = read_sample_indices(resumed_stream)
    assert remaining_batches == read_sample_indices(batches)
    assert sorted(first_batches + remaining_batches) == [[0], [2], [4], [6], [8]]


def test_wrapper_that_forwards_attributes_is_refused(dataset):
    class Wrapper:
        def __getattr__(self, name):
            return getattr(dataset, name)

    with pytest.raises(geoload.ArgumentError, match="TileStream got a Wrapper"):
        geoload.TileStream(Wrapper(), batch_size=2)


def test_batch_source_follows_current_attributes_of_dataset(dataset):
    augmented_dataset = copy.copy(dataset)
    augmented_dataset.augment = "d4"
    assert len(read_single_batch(augmented_dataset)["transform"][:, :2].unique(dim=0)) > 1
    assert len(read_single_batch(dataset)["transform"][:, :2].unique(dim=0)) == 1
