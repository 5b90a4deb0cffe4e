"""Export of stores to S3, on moto's server."""

import uuid
from unittest.mock import Mock

import boto3
import numpy as np
import pytest
import zarr
from torch.utils.data import DataLoader

import geoload
from geoload.cli.tile import run_tile
from geoload.tileset.export.store_writer import write_store
from tests.support.imagery import create_noise, write_raster
from tests.support.samples import assert_same_bits, read_scene
from tests.support.storage import override_store_policy

PREFIX = "my tiles"


class Bucket:
    """A new bucket, and the URL of a store in it."""

    def __init__(self, client):
        self._client = client
        self._name = uuid.uuid4().hex
        self.store_url = f"s3://{self._name}/{PREFIX}"
        client.create_bucket(Bucket=self._name)

    def list_keys(self):
        response = self._client.list_objects_v2(Bucket=self._name)
        return {item["Key"] for item in response.get("Contents", [])}

    def put_object(self, key):
        self._client.put_object(Bucket=self._name, Key=key, Body=b"user data")

    def download_objects(self, directory):
        for key in self.list_keys():
            path = directory / key
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self._client.get_object(Bucket=self._name, Key=key)["Body"].read())


@pytest.fixture
def bucket(s3_server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server)
    override_store_policy(monkeypatch, max_shard_bytes=1_200_000)
    client = boto3.Session().client("s3", region_name="us-east-1")
    yield Bucket(client)
    client.close()


def interrupt_after_last_tile(stage, completed_count, total_count):
    if stage == "tiles" and completed_count >= 10:
        raise KeyboardInterrupt


def assert_same_scenes(actual, expected):
    for scene in range(len(expected.scenes)):
        assert_same_bits(read_scene(actual, "zscore", scene), read_scene(expected, "zscore", scene))


def test_store_in_s3_equals_a_local_store(labeled_series_config, bucket, tmp_path, serve_source):
    url = bucket.store_url
    source = geoload.open(labeled_series_config)
    assert write_store(source, url, compression="lz4") == write_store(source, tmp_path / "local", compression="lz4")
    assert write_store(source, f"{url}/", compression="lz4") == 0
    bucket.download_objects(tmp_path)
    downloaded_group = zarr.open_group(tmp_path / PREFIX, mode="r")
    local_group = zarr.open_group(tmp_path / "local", mode="r")
    assert set(downloaded_group) == set(local_group)
    for name in local_group:
        assert np.array_equal(downloaded_group[name][...], local_group[name][...]), name
    for address in (url, serve_source(url)):
        assert_same_scenes(geoload.open(address), source)
    remote_loader = DataLoader(geoload.TileDataset(url, split="val"), 2, num_workers=2)
    source_loader = DataLoader(geoload.TileDataset(source, split="val"), 2)
    for actual, expected in zip(remote_loader, source_loader, strict=True):
        assert_same_bits(actual, expected)


def test_unfinished_store_is_rejected_and_old_store_remains_until_the_new_is_complete(imagery_directory, bucket):
    url = bucket.store_url
    with pytest.raises(KeyboardInterrupt):
        write_store(geoload.open(imagery_directory), url, progress=interrupt_after_last_tile)
    with pytest.raises(geoload.SourceError, match=f"{PREFIX}: is an unfinished store"):
        geoload.open(url)
    assert write_store(geoload.open(imagery_directory), url) < 10

    stale_tileset = geoload.open(url)
    expected = read_scene(geoload.open(imagery_directory), scene=1)
    write_raster(
        imagery_directory / "b.tif", create_noise((3, 270, 260), seed=9), nodata=0, descriptions=["B02", "B03", "B8A"]
    )
    with pytest.raises(KeyboardInterrupt):
        write_store(geoload.open(imagery_directory), url, progress=interrupt_after_last_tile)
    assert_same_bits(read_scene(geoload.open(url, cache=imagery_directory.parent / "second_cache"), scene=1), expected)
    assert write_store(geoload.open(imagery_directory), url) <= 4
    assert_same_scenes(geoload.open(url), geoload.open(imagery_directory))
    with pytest.raises(geoload.SourceError, match="replaced by another store"):
        read_scene(stale_tileset, scene=1)

    (imagery_directory / "b.tif").unlink()
    assert write_store(geoload.open(imagery_directory), url) == 0
    assert not any("partial" in key or "image/c.2" in key for key in bucket.list_keys())
    assert_same_scenes(geoload.open(url), geoload.open(imagery_directory))


def test_replacement_interrupted_while_copying_is_completed_without_its_source(imagery_directory, bucket, monkeypatch):
    url = bucket.store_url
    write_store(geoload.open(imagery_directory), url)
    with monkeypatch.context() as patch:
        patch.setattr("geoload.filesystems.s3.copy_object", Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            write_store(geoload.open(url), url, compression="lz4")
    with pytest.raises(geoload.SourceError, match="unfinished"):
        geoload.open(url)
    run_tile([url], output=url, workers=None, values="packed", compression="lz4", normalize=None, as_json=False)
    assert_same_scenes(geoload.open(url), geoload.open(imagery_directory))
    bucket.put_object(f"{PREFIX}/.partial/notes.txt")
    with pytest.raises(geoload.GeoloadError, match="did not write"):
        write_store(geoload.open(imagery_directory), url)


def test_errors_name_the_fix(imagery_directory, bucket):
    tileset = geoload.open(imagery_directory)
    with pytest.raises(geoload.SourceError, match=r"NoSuchBucket.*Check the name"):
        write_store(tileset, "s3://absent/t.zarr")
    with pytest.raises(geoload.SourceError, match=r"NoSuchBucket.*Check the name"):
        geoload.open("s3://absent/t.zarr")
    with pytest.raises(geoload.SourceError, match="there is no store"):
        geoload.open(f"{bucket.store_url}.zarr")
    bucket.put_object(f"{PREFIX}/a.tif")
    with pytest.raises(geoload.GeoloadError, match="Choose a new path"):
        write_store(tileset, bucket.store_url)
    assert bucket.list_keys() == {f"{PREFIX}/a.tif"}
