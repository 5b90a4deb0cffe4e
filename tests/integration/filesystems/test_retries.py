"""Retries against servers that throttle requests or fail permanently, on a simulated clock."""

import pickle
import time
from email.utils import formatdate

import numpy as np
import pytest

import geoload
from geoload.filesystems import s3
from geoload.formats import gdal
from tests.support.file_servers import MockResponse, is_from_gdal, publish_source, set_response
from tests.support.imagery import create_noise
from tests.support.retries import FakeClock, use_retry_timing
from tests.support.samples import read_scene

PIXELS = create_noise((2, 64, 96))
OUTAGE_SECONDS = 30


@pytest.fixture
def clock(file_server, monkeypatch):
    """Replace the retry timing of `file_server` by the default timing on a `FakeClock`."""
    monkeypatch.setitem(gdal._REMOTE_SETTINGS, "GDAL_HTTP_RETRY_DELAY", "0.001")  # GDAL sleeps in real time.
    clock = FakeClock()
    with use_retry_timing(clock=clock):
        yield clock


@pytest.fixture
def start_outage(file_server, clock):
    """Return a function that rejects requests for OUTAGE_SECONDS. Its result receives the time of each rejection."""

    def reject_requests(status=429, retry_after_format="seconds", is_affected=lambda request: True):
        end_time = clock.get_time() + OUTAGE_SECONDS
        rejection_times = []

        def reject_request(request):
            if clock.get_time() >= end_time or not is_affected(request):
                return None
            rejection_times.append(clock.get_time())
            retry_after = OUTAGE_SECONDS
            if retry_after_format == "date":
                retry_after = formatdate(time.time() + OUTAGE_SECONDS + 1, usegmt=True)
            return MockResponse(status, {"Retry-After": retry_after})

        file_server.intercept = reject_request
        return rejection_times

    return reject_requests


def copy_as_worker(tileset):
    return pickle.loads(pickle.dumps(tileset))


@pytest.mark.parametrize("kind", ["imagery", "stac", "store"])
@pytest.mark.parametrize(("status", "retry_after_format"), [(429, "seconds"), (503, "date")])
def test_open_waits_for_retry_after(file_server, start_outage, kind, status, retry_after_format):
    url = publish_source(file_server, kind, PIXELS)
    rejection_times = start_outage(status, retry_after_format)
    np.testing.assert_array_equal(read_scene(geoload.open(url))["image"], PIXELS)
    assert len(rejection_times) == 1


@pytest.mark.parametrize("kind", ["imagery", "store"])
def test_lazy_read_in_worker_waits_for_retry_after(file_server, start_outage, kind):
    tileset = copy_as_worker(geoload.open(publish_source(file_server, kind, PIXELS)))
    rejection_times = start_outage()
    np.testing.assert_array_equal(read_scene(tileset)["image"], PIXELS)
    assert max(rejection_times) - min(rejection_times) < OUTAGE_SECONDS
    assert len(rejection_times) <= 10


def test_lazy_read_is_retried_when_only_gdal_requests_fail(file_server, start_outage):
    tileset = geoload.open(publish_source(file_server, "imagery", PIXELS))
    start_outage(is_affected=is_from_gdal)
    np.testing.assert_array_equal(read_scene(tileset)["image"], PIXELS)


@pytest.mark.parametrize("kind", ["imagery", "stac", "store"])
def test_retry_after_beyond_retry_seconds_raises(file_server, start_outage, kind):
    url = publish_source(file_server, kind, PIXELS)
    tileset = copy_as_worker(geoload.open(url, retry_seconds=20))
    start_outage()
    message = "Retry-After of 30 s ends after retry_seconds=20"
    with pytest.raises(geoload.SourceError, match=message):
        geoload.open(url, retry_seconds=20)
    with pytest.raises(geoload.SourceError, match=message):
        read_scene(tileset)


def test_s3_listing_waits_for_retry_after(file_server, start_outage, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", file_server.url)
    listing = "<ListBucketResult><Contents><Key>a.tif</Key></Contents></ListBucketResult>"
    (file_server.directory / "throttled").write_text(listing)
    rejection_times = start_outage(503)
    assert s3.list_keys("s3://throttled") == {"a.tif"}
    assert len(rejection_times) == 1


@pytest.mark.parametrize("failure", ["closed port", "gateway error", "corrupt file"])
def test_permanent_failure_raises_long_before_retry_seconds(file_server, clock, failure):
    url = publish_source(file_server, "imagery", PIXELS)
    if failure == "closed port":
        url = "http://127.0.0.1:9/a.tif"
    elif failure == "gateway error":  # A proxy responds like this for a host that does not exist.
        set_response(file_server, MockResponse(503))
    else:
        path = file_server.directory / "a.tif"
        content = bytearray(path.read_bytes())
        content[2000:9000] = b"\xff" * 7000
        path.write_bytes(content)
    start_time = clock.get_time()
    with pytest.raises(geoload.SourceError, match=r"a\.tif"):
        read_scene(geoload.open(url, retry_seconds=100_000))
    assert clock.get_time() - start_time < 1000
