"""A file that belongs to another store, or to another position, is detected and repaired."""

import json
import shutil
import uuid

import boto3
import numpy as np
import pytest
import zarr

import geoload
from geoload.tileset.export.store_writer import write_store
from geoload.tileset.verify import verify_tileset
from geoload.utils.progress import no_progress
from tests.support.format_1_store import convert_to_format_1
from tests.support.samples import read_scene
from tests.support.storage import override_store_policy
from tests.support.store_scenes import assert_pixels_equal, create_pixels, write_scenes
from tests.support.stored_files import modify_in_place

SHARD_BYTES = 2 * 4096  # two tiles
IMAGE_SHARD_KEY = "image/c.1.0.0.0"
SHARD_KEYS = [IMAGE_SHARD_KEY, "image_valid/c.1.0.0.0", "image_summary/c.1.0.0"]


def find_corrupt_paths(store):
    messages = verify_tileset(geoload.open(store), no_progress).faults
    return [message.partition(": ")[0] for message in messages]


def replace_file(source, target):
    content = source.read_bytes()
    target.unlink()
    target.write_bytes(content)


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("templates")
    with pytest.MonkeyPatch.context() as monkeypatch:
        override_store_policy(monkeypatch, max_shard_bytes=SHARD_BYTES)
        for seed, name in enumerate(("old", "new")):
            imagery = write_scenes(directory / "imagery", seed)
            write_store(geoload.open(imagery, cache=directory / "cache"), directory / name)
    return directory


@pytest.fixture
def stores(template_directory, tmp_path, monkeypatch):
    """Return the shared imagery, a store of its earlier pixels (seed 0), and one of its present pixels (seed 1)."""
    override_store_policy(monkeypatch, max_shard_bytes=SHARD_BYTES)
    copies = [shutil.copytree(template_directory / name, tmp_path / name) for name in ("old", "new")]
    return template_directory / "imagery", *copies


@pytest.mark.parametrize("key", SHARD_KEYS)
@pytest.mark.parametrize("origin", ["older store", "format 1 store", "other position"])
def test_foreign_shard_is_rejected_reported_and_repaired(stores, key, origin):
    imagery, old_store, store = stores
    if origin == "format 1 store":
        convert_to_format_1(old_store)
    foreign_path = store / key.replace("c.1", "c.0") if origin == "other position" else old_store / key
    replace_file(foreign_path, store / key)
    intact_inode = (store / "image/c.0.0.0.0").stat().st_ino
    with pytest.raises(geoload.SourceError, match=f"{key}: is not the shard that"):
        assert_pixels_equal(store, 1)
    assert find_corrupt_paths(store) == [str(store / key)]
    assert write_store(geoload.open(imagery), store) == (0 if "summary" in key else 2)
    assert (store / "image/c.0.0.0.0").stat().st_ino == intact_inode
    assert_pixels_equal(store, 1)


@pytest.mark.parametrize("root_format", [1, 2])
@pytest.mark.parametrize("copied_fraction", [0.5, 1])
def test_shard_overwritten_during_an_epoch_is_rejected(stores, root_format, copied_fraction):
    _, store, new_store = stores
    if root_format == 1:
        convert_to_format_1(store)
    tileset = geoload.open(store)
    read_scene(tileset, scene=2)
    content = (new_store / IMAGE_SHARD_KEY).read_bytes()
    modify_in_place(
        store / IMAGE_SHARD_KEY, lambda file: file.write(content[: int(len(content) * copied_fraction) + 64])
    )
    for reader in (tileset, geoload.open(store)):
        with pytest.raises(geoload.SourceError, match="is not the shard that"):
            read_scene(reader, scene=2)


@pytest.mark.parametrize("root_format", [1, 2])
def test_foreign_source_digests_do_not_make_old_pixels_current(stores, root_format):
    imagery, store, new_store = stores
    if root_format == 1:
        convert_to_format_1(store)
    replace_file(new_store / "image_source/c.0.0", store / "image_source/c.0.0")
    write_store(geoload.open(imagery), store)
    assert_pixels_equal(store, 1)


@pytest.mark.parametrize(
    ("key", "foreign_key"), [("image_source/c.0.0", "image_source/c.0.0"), ("tile_origin/c.0.0", "scene_shape/c.0.0")]
)
def test_foreign_small_array_is_reported_and_repaired(stores, key, foreign_key):
    imagery, old_store, store = stores
    replace_file(old_store / foreign_key, store / key)
    assert find_corrupt_paths(store) == [str(store / key)]
    assert write_store(geoload.open(imagery), store) == 0
    assert find_corrupt_paths(store) == []


def test_new_root_over_all_old_files_is_rejected_and_repaired(stores):
    imagery, store, new_store = stores
    replace_file(new_store / "zarr.json", store / "zarr.json")
    with pytest.raises(geoload.SourceError, match="belongs to another store"):
        geoload.open(store)
    assert write_store(geoload.open(imagery), store) == 4
    assert_pixels_equal(store, 1)


def test_float_stores_of_one_source_do_not_share_shards(tmp_path):
    tileset = geoload.open(write_scenes(tmp_path / "imagery"))
    for mode in ("zscore", "minmax"):
        write_store(tileset, tmp_path / mode, values="float32", normalize=mode)
    replace_file(tmp_path / "minmax/image/c.0.0.0.0", tmp_path / "zscore/image/c.0.0.0.0")
    with pytest.raises(geoload.SourceError, match="is not the shard that"):
        read_scene(geoload.open(tmp_path / "zscore"), "zscore")


@pytest.mark.parametrize("source", ["imagery", "itself"])
def test_tile_upgrades_a_store_of_format_1(stores, source):
    imagery, old_store, store = stores
    convert_to_format_1(store)
    assert_pixels_equal(store, 1)
    version = geoload.open(store).version
    write_store(geoload.open(imagery if source == "imagery" else store), store)
    assert json.loads((store / "zarr.json").read_text())["attributes"]["geoload"]["format"] == 2
    assert geoload.open(store).version == version
    assert_pixels_equal(store, 1)
    np.testing.assert_array_equal(zarr.open_array(store / "image", mode="r")[:], create_pixels(1))
    replace_file(old_store / IMAGE_SHARD_KEY, store / IMAGE_SHARD_KEY)
    assert find_corrupt_paths(store) == [str(store / IMAGE_SHARD_KEY)]


def test_foreign_shard_in_s3_is_rejected_reported_and_repaired(stores, s3_server, monkeypatch):
    imagery, old_store, _ = stores
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server)
    client = boto3.Session().client("s3", region_name="us-east-1")
    bucket = uuid.uuid4().hex
    client.create_bucket(Bucket=bucket)
    url = f"s3://{bucket}/tiles"
    write_store(geoload.open(imagery), url)
    client.put_object(Bucket=bucket, Key=f"tiles/{IMAGE_SHARD_KEY}", Body=(old_store / IMAGE_SHARD_KEY).read_bytes())
    client.close()
    with pytest.raises(geoload.SourceError, match="is not the shard that"):
        assert_pixels_equal(url, 1)
    assert find_corrupt_paths(url) == [f"{url}/{IMAGE_SHARD_KEY}"]
    assert write_store(geoload.open(imagery), url) == 2
    assert_pixels_equal(url, 1)
