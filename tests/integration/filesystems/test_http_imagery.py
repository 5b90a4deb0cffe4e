"""Imagery behind a real HTTP server on loopback."""

import itertools
import logging
import traceback

import numpy as np
import pytest
import rasterio
from torch.utils.data import DataLoader

import geoload
from geoload.filesystems import http_requests
from geoload.tileset.export.store_writer import write_store
from tests.support.file_servers import SECRET, MockResponse, set_response
from tests.support.imagery import create_noise, write_layers_config, write_raster
from tests.support.samples import assert_matches_masked, assert_same_bits, read_scene

PIXELS = create_noise((2, 600, 700))
NODATA = 7
MASKED_PIXELS = np.ma.masked_equal(PIXELS, NODATA)
RASTER_NAME = "my é.tif"
VERSION_CHECK_SIZES = [1]  # One request for one byte returns the file's version.


@pytest.fixture
def raster_url(file_server):
    write_raster(file_server.directory / RASTER_NAME, PIXELS, tiled=True, compress="deflate", nodata=NODATA)
    return f"{file_server.url}/{RASTER_NAME}"


def read_image(tileset):
    return read_scene(tileset)["image"]


def read_only_batch(dataset):
    (batch,) = geoload.TileStream(dataset, batch_size=9)
    return batch


def test_second_epoch_requests_no_pixels(file_server, raster_url):
    dataset = geoload.TileDataset(raster_url, normalize="raw")
    expected = read_only_batch(geoload.TileDataset(file_server.directory, normalize="raw"))
    assert_same_bits(read_only_batch(dataset), expected)
    file_server.response_sizes.clear()
    assert_same_bits(read_only_batch(dataset), expected)
    assert file_server.response_sizes == []
    read_image(geoload.open(raster_url))
    assert file_server.response_sizes == VERSION_CHECK_SIZES


def test_renewed_signature_reuses_cache_and_no_secret_is_stored(
    file_server, raster_url, tmp_path, cache_directory, caplog
):
    def is_unauthorized(request):
        return request.command == "HEAD" or f"Signature={SECRET}" not in request.path

    caplog.set_level(logging.DEBUG)
    set_response(file_server, MockResponse(403), is_unauthorized)
    url_with_login = raster_url.replace("//", f"//me:{SECRET}@")
    tileset = geoload.open(f"{url_with_login}?X-Amz-Date=1&X-Amz-Signature={SECRET}1")
    assert_matches_masked(read_image(tileset), MASKED_PIXELS)
    file_server.response_sizes.clear()
    renewed_tileset = geoload.open(f"{raster_url}?X-Amz-Date=2&X-Amz-Signature={SECRET}2")
    write_store(renewed_tileset, tmp_path / "store")
    assert renewed_tileset.version == tileset.version
    assert file_server.response_sizes == VERSION_CHECK_SIZES
    for path in (*cache_directory.rglob("*"), *(tmp_path / "store").rglob("*")):
        if path.is_file():
            assert SECRET.encode() not in path.read_bytes(), path
    assert SECRET not in caplog.text + repr(tileset) + tileset.describe_dataset().model_dump_json()


@pytest.mark.parametrize(("status", "message"), [(403, r"status 403\. Renew"), (500, "status 500")])
def test_error_names_file_without_its_secret(file_server, raster_url, caplog, status, message):
    caplog.set_level(logging.DEBUG)
    tileset = geoload.open(f"{raster_url}?sig={SECRET}", retry_seconds=0.1)
    set_response(file_server, MockResponse(status))
    with pytest.raises(geoload.SourceError, match=rf"my é\.tif: the server responded with {message}") as raised:
        read_image(tileset)
    assert SECRET not in "".join(traceback.format_exception(raised.value)) + caplog.text


def test_transient_errors_are_retried(file_server, raster_url):
    request_indices = itertools.count()
    set_response(file_server, MockResponse(503), lambda request: next(request_indices) % 3 == 0)
    assert_matches_masked(read_image(geoload.open(raster_url)), MASKED_PIXELS)


def test_read_timeout_and_refused_connection_raise_source_error(file_server, raster_url, monkeypatch):
    monkeypatch.setattr(http_requests, "READ_TIMEOUT_SECONDS", 0.05)
    file_server.delay_seconds = 0.3
    with pytest.raises(geoload.SourceError, match=r"é\.tif: the request failed \(ReadTimeout\)"):
        geoload.open(f"{raster_url}?sig={SECRET}")
    with pytest.raises(geoload.SourceError, match=r"^http://127\.0\.0\.1:9/a\.tif: the request failed"):
        geoload.open(f"http://127.0.0.1:9/a.tif?sig={SECRET}")


def test_replaced_file_invalidates_cache_and_open_tileset(file_server, tmp_path):
    path = write_raster(file_server.directory / "a.tif", PIXELS)
    url = f"{file_server.url}/a.tif"
    stale_tileset = geoload.open(url, cache=tmp_path / "empty-cache")
    read_image(geoload.open(url))
    write_raster(path, PIXELS[::-1])
    np.testing.assert_array_equal(read_image(geoload.open(url)), PIXELS[::-1])
    with pytest.raises(geoload.SourceError, match="changed after the source was opened"):
        read_image(stale_tileset)


@pytest.mark.usefixtures("raster_url")
def test_files_that_cannot_be_read_correctly_are_rejected(file_server):
    directory = file_server.directory
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
        write_raster(directory / "masked.tif", PIXELS, mask=np.tri(600, 700, dtype=bool))
    (directory / "short.tif").write_bytes((directory / RASTER_NAME).read_bytes()[:-9])
    message_by_name = {
        "masked.tif": r"\.msk: changes how",
        "short.tif": "is truncated",
        "*.tif": "cannot be listed",
        "missing.tif": "404",
    }
    for name, message in message_by_name.items():
        with pytest.raises(geoload.SourceError, match=message):
            geoload.open(f"{file_server.url}/{name}")


def test_forked_workers_fill_cache_from_url_template(file_server, tmp_path):
    for scene_id, band_index in itertools.product("ab", range(2)):
        write_raster(file_server.directory / scene_id / f"B{band_index + 1}.tif", PIXELS[[band_index]])
    (tmp_path / "scenes.csv").write_text("scene\na\nb\n")
    layer = {
        "files": f"{file_server.url}/{{scene}}/{{band}}.tif?sig={SECRET}",
        "bands": ["B2", "B1"],
        "quality": {"band": "absent", "drop": 1, "optional": True},
    }
    config_path = write_layers_config(tmp_path, image=layer, scenes="scenes.csv")
    dataset = geoload.TileDataset(config_path, size=(600, 700), normalize="raw")
    images = [batch["image"][0] for batch in DataLoader(dataset, num_workers=2, multiprocessing_context="fork")]
    np.testing.assert_array_equal(images, [PIXELS[::-1]] * 2)


def test_query_of_url_in_table_affects_version_and_not_scene_id(file_server, raster_url, tmp_path):
    versions = set()
    for query in ("scene=1", "scene=2"):  # A parameter that is not part of the signature may select the file.
        (tmp_path / "scenes.csv").write_text(f"scene\n{raster_url}?{query}&sig={SECRET}\n")
        tileset = geoload.open(write_layers_config(tmp_path, image={"files": "{scene}"}, scenes="scenes.csv"))
        assert tileset.scenes[0].id == f"{file_server.url}/my é"
        versions.add(tileset.version)
    assert len(versions) == 2
