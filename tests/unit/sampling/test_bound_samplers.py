"""A sampler that implements only `Sampler` and `BoundSampler` works with thresholds, streams and checkpoints."""

from dataclasses import dataclass

import pytest

import geoload
from geoload.sampling.bound_samplers import BoundSampler
from geoload.sampling.samplers import Sampler
from tests.support.imagery import create_noise, write_raster
from tests.support.streams import read_locations


class CenterWindows(BoundSampler):
    """One window at the center of each region."""

    def __init__(self, domain):
        self._domain = domain
        self._regions = domain.regions

    def __len__(self):
        return len(self._regions)

    def get_windows(self, random_keys, sample_indices):
        regions = self._regions[sample_indices]
        return self._domain.create_windows(regions, regions.origins + (regions.shapes - self._domain.size) // 2)


@dataclass(frozen=True)
class CenterCrops(Sampler):
    def get_fingerprint(self):
        return {"kind": "center", **super().get_fingerprint()}

    def bind_domain(self, domain):
        return self._create_filter(domain).filter_sampler(CenterWindows(domain))


@pytest.fixture
def source(tmp_path):
    """Three scenes of 40 x 60 px, of which the second has no data."""
    pixels = create_noise((1, 40, 60))
    write_raster(tmp_path / "a.tif", pixels, nodata=0)
    write_raster(tmp_path / "b.tif", pixels * 0, nodata=0)
    write_raster(tmp_path / "c.tif", pixels, nodata=0)
    return tmp_path


def create_stream(source, sampler):
    return geoload.TileStream(geoload.TileDataset(source, size=20, sampler=sampler, normalize="raw"), batch_size=1)


def test_new_sampler_applies_thresholds(source):
    assert read_locations(create_stream(source, CenterCrops(min_valid=0.5))) == [[0, 10, 20], [2, 10, 20]]


def test_new_sampler_resumes_from_checkpoint(source):
    stream = create_stream(source, CenterCrops())
    next(iter(stream))
    state = stream.state_dict()
    resumed_stream = create_stream(source, CenterCrops())
    resumed_stream.load_state_dict(state)
    assert read_locations(resumed_stream) == [[1, 10, 20], [2, 10, 20]]
    with pytest.raises(geoload.ArgumentError, match="its sampler is"):
        create_stream(source, geoload.GridTiles()).load_state_dict(state)
