"""Imagery in S3. moto serves it, and a mock server reproduces the behavior of AWS that moto lacks."""

import itertools
import logging
from contextlib import closing
from urllib.parse import parse_qs, urlsplit

import boto3
import numpy as np
import pytest

import geoload
from geoload.filesystems import http_requests, s3
from geoload.filesystems.retry import RetryPolicy, use_retry_policy
from tests.support.file_servers import SECRET, MockResponse, create_s3_error, set_response
from tests.support.imagery import create_noise, write_raster
from tests.support.samples import assert_matches_masked, read_scene

PIXELS = create_noise((2, 600, 700))
NODATA = 7
COG_PROFILE = {"tiled": True, "compress": "deflate", "nodata": NODATA}
MOCK_PIXELS = create_noise((1, 20, 30))
MOCK_URL = "s3://bucket/a.tif"


@pytest.fixture
def upload_raster(s3_server, tmp_path, monkeypatch):
    """Return a function that writes pixels to a key of moto's bucket `imagery`."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server)
    monkeypatch.setenv("AWS_SESSION_TOKEN", SECRET)
    with closing(boto3.Session().client("s3", region_name="us-east-1")) as client:
        client.create_bucket(Bucket="imagery")

        def upload_pixels(key, pixels, **profile):
            path = write_raster(tmp_path / "upload.tif", pixels, **profile)
            client.put_object(Bucket="imagery", Key=key, Body=path.read_bytes())

        yield upload_pixels


@pytest.fixture
def mock_s3(file_server, monkeypatch):
    """Make the file server the S3 endpoint, with MOCK_PIXELS at MOCK_URL."""
    write_raster(file_server.directory / "bucket/a.tif", MOCK_PIXELS)
    monkeypatch.setenv("AWS_ENDPOINT_URL", file_server.url)
    return file_server


def test_directories_globs_and_templates_are_read(upload_raster, caplog):
    scene_ids = ["a 1", "b+2"]
    for scene_id, band_index in itertools.product(scene_ids, range(2)):
        upload_raster(f"s2/{scene_id}/B{band_index + 1}.tif", PIXELS[[band_index]], **COG_PROFILE)
    upload_raster("stacks/deep/x.tif", PIXELS, **COG_PROFILE)
    caplog.set_level(logging.DEBUG)
    caplog.clear()
    for source in ("stacks", "stacks/", "stacks/*/*.tif", "stacks/deep/x.tif", "s2/{scene}/{band}.tif"):
        tileset = geoload.open(f"s3://imagery/{source}")
        assert_matches_masked(read_scene(tileset)["image"], np.ma.masked_equal(PIXELS, NODATA))
    assert [scene.id for scene in tileset.scenes] == scene_ids
    assert SECRET not in caplog.text
    assert "Signature" not in caplog.text
    upload_raster("stacks/deep/x.tif", PIXELS[::-1])
    np.testing.assert_array_equal(read_scene(geoload.open("s3://imagery/stacks"))["image"], PIXELS[::-1])


@pytest.mark.usefixtures("upload_raster")
@pytest.mark.parametrize(
    ("source", "message"), [("s3://absent/x", "NoSuchBucket"), ("s3://imagery/no.tif", "404.*AWS_PROFILE")]
)
def test_missing_bucket_or_key_raises_source_error(source, message):
    with pytest.raises(geoload.SourceError, match=f"^{source}/?: .*{message}"):
        geoload.open(source)


@pytest.mark.usefixtures("mock_s3")
def test_requester_pays_is_signed_as_query_parameter(monkeypatch):
    monkeypatch.setenv("AWS_REQUEST_PAYER", "requester")
    query = parse_qs(urlsplit(s3.get_signed_url(MOCK_URL)).query)
    assert query["X-Amz-SignedHeaders"] == ["host"]
    assert query["x-amz-request-payer"] == ["requester"]


def test_url_is_signed_for_region_of_bucket(mock_s3):
    signing_regions = []

    def use_virtual_host_style(builtins, **_):
        builtins["AWS::S3::ForcePathStyle"] = False  # This is the setting for AWS itself.

    def record_region(builtins, **_):
        signing_regions.append(builtins["AWS::Region"])

    set_response(mock_s3, MockResponse(200, {"x-amz-bucket-region": "af-south-1"}))
    with s3.use_client("s3://bucket") as client:
        client.meta.events.register_first("before-endpoint-resolution.s3", use_virtual_host_style)
        client.meta.events.register_last("before-endpoint-resolution.s3", record_region)
    s3.get_signed_url(MOCK_URL)
    assert signing_regions == ["af-south-1"]


def test_credentials_file_is_reloaded_after_token_expires(mock_s3, tmp_path, monkeypatch):
    credentials_path = tmp_path / "credentials"

    def write_credentials(key_id):
        credentials_path.write_text(f"[default]\naws_access_key_id={key_id}\naws_secret_access_key=test\n")

    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(credentials_path))
    write_credentials("expired-id")
    tileset = geoload.open(MOCK_URL)
    set_response(mock_s3, create_s3_error(400, "ExpiredToken"), lambda request: "expired-id" in request.path)
    write_credentials("renewed-id")
    np.testing.assert_array_equal(read_scene(tileset)["image"], MOCK_PIXELS)


@pytest.mark.parametrize(
    ("status", "code", "hint"),
    [(400, "InvalidToken", "AWS_PROFILE"), (403, "InvalidObjectState", "Restore"), (400, "ExpiredToken", "Renew")],
)
def test_error_message_has_s3_code_and_no_secret(mock_s3, status, code, hint):
    set_response(mock_s3, create_s3_error(status, code), lambda request: request.command == "GET")
    with (
        use_retry_policy(RetryPolicy(retry_seconds=0)),
        pytest.raises(geoload.SourceError, match=rf"a\.tif: .* {status} \({code}\).*{hint}") as raised,
    ):
        http_requests.fetch_file(MOCK_URL, 0)
    assert SECRET not in str(raised.value)
