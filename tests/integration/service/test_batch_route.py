"""The route that returns many windows in one response."""

import time
from unittest.mock import Mock

import numpy as np
import pytest
import safetensors.numpy
from geoload_service import access_log

import geoload
from geoload.backends.service import wire
from tests.support.backends import override_disk_activity
from tests.support.imagery import create_noise, write_raster
from tests.support.network import send_request
from tests.support.processes import wait_until
from tests.support.samples import assert_same_bits
from tests.support.service_requests import LARGE_BATCH_REQUEST, start_batch_request
from tests.support.stored_files import CORRUPTIONS

SHARD_PATTERN = "packs/*/tiles/c.*"
SHARD_CHECK_EXPIRY_SECONDS = 0.05  # It exceeds the interval at which a response verifies that its shards are unchanged.


def test_batch_is_a_safetensors_file_with_named_axes(dataset_url, imagery_directory):
    tileset = geoload.open(imagery_directory)
    body = {"windows": [[0, 90, 190], [1, -3, 250]], "height": 33, "width": 21}
    content = send_request(f"{dataset_url}/batch", json=body).data
    second_sample = {key: array[1] for key, array in safetensors.numpy.load(content).items()}
    assert_same_bits(second_sample, tileset.read("b", -3, 250, 33, 21))
    assert b'"image.axes": "window,band,y,x"' in content
    raw_batch = safetensors.numpy.load(send_request(f"{dataset_url}/batch", json=body | {"packed": True}).data)
    np.testing.assert_array_equal(raw_batch["values"][0], tileset.read("a", 90, 190, 33, 21, "raw")["image"])


def test_client_splits_many_small_windows_into_requests_within_the_limits(tmp_path, serve_source):
    pixels = create_noise((224, 100, 100))
    dataset = geoload.TileDataset(serve_source(write_raster(tmp_path / "a.tif", pixels)), size=1, normalize="raw")
    actual = dataset.to_tensor_dataset().tensors[0][:, :, 0, 0]
    np.testing.assert_array_equal(actual, pixels.reshape(224, -1).T)


@pytest.mark.parametrize("is_disk_busy", [False, True])
def test_responses_from_the_page_cache_and_from_disk_are_equal(
    dataset_url, imagery_directory, monkeypatch, is_disk_busy
):
    expected = geoload.TileDataset(imagery_directory).to_tensor_dataset().tensors[0]
    override_disk_activity(monkeypatch, is_busy=is_disk_busy)
    actual = geoload.TileDataset(dataset_url).to_tensor_dataset().tensors[0]
    np.testing.assert_array_equal(actual, expected)


def test_shard_truncated_during_a_response_raises_an_error_without_a_crash(
    imagery_directory, cache_directory, monkeypatch
):
    override_disk_activity(monkeypatch, is_busy=False)
    backend = geoload.open(imagery_directory / "a.tif").get_backend()
    raw_windows = backend.read_raw_windows(backend.tiling.get_windows(np.arange(6)), np.arange(3))
    chunks = wire.copy_chunks(raw_windows.iter_chunks())
    next(chunks)
    CORRUPTIONS["emptied"](*cache_directory.glob(SHARD_PATTERN))
    time.sleep(SHARD_CHECK_EXPIRY_SECONDS)
    with pytest.raises(geoload.SourceError, match="changed while in use"):
        next(chunks)


def test_shard_deleted_during_a_response_is_named_in_the_log(dataset_url, cache_directory, monkeypatch):
    override_disk_activity(monkeypatch, is_busy=False)
    log = Mock()
    monkeypatch.setattr(access_log, "log", log)
    body = LARGE_BATCH_REQUEST | {"windows": [[0, 0, 0]] * 200, "packed": True}
    with start_batch_request(dataset_url, body) as response:
        for path in cache_directory.glob(SHARD_PATTERN):
            path.unlink()
        time.sleep(SHARD_CHECK_EXPIRY_SECONDS)
        response.count_remaining_bytes()
    wait_until(lambda: log.error.called)
    (fields,) = log.error.call_args.args
    assert str(cache_directory) in fields["fault"]
