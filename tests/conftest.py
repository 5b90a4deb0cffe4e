"""Fixtures that tests of several packages share."""

import gc
import itertools
import multiprocessing
import os
import uuid

import numpy as np
import pytest
import torch
from geoload_service.app import create_app
from geoload_service.datasets import DatasetHandle

import geoload
from examples.bigearthnet_table import write_table
from geoload.backends.files import file_packs
from geoload.tileset.export.store_writer import write_store
from tests.support.imagery import (
    MARKUP_BAND_NAMES,
    MARKUP_CLASS_NAMES,
    MARKUP_SCENE_IDS,
    TRANSFORM,
    create_noise,
    write_layers_config,
    write_raster,
)
from tests.support.sample_data import REPOSITORY_ROOT, get_sample_path
from tests.support.servers import run_s3_server, run_server
from tests.support.storage import override_cache_policy

DUMMY_AWS_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "test-id",
    "AWS_SECRET_ACCESS_KEY": "test-secret",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads this when it is imported.

# DataLoader workers start by forkserver, the default. Each would otherwise spend seconds on these imports.
multiprocessing.set_forkserver_preload(["geoload.training.stream", "geoload.transforms", "pytest"])


def pytest_collection_finish():
    gc.freeze()  # Otherwise each full collection traverses all of torch's objects.


@pytest.fixture(autouse=True)
def cache_directory(tmp_path_factory, monkeypatch):
    """Give each test an empty cache, and return its directory."""
    directory = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("GEOLOAD_CACHE", str(directory))
    for name in ("GEOLOAD_TOKEN", "GEOLOAD_CACHE_LIMIT"):
        monkeypatch.delenv(name, raising=False)
    return directory


@pytest.fixture(autouse=True)
def no_real_aws(monkeypatch):
    """Prevent every test from reaching AWS or an instance metadata service."""
    for name in list(os.environ):
        if name.startswith("AWS_"):
            monkeypatch.delenv(name)
    for name, value in DUMMY_AWS_ENVIRONMENT.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="session")
def serve_source():
    """Return a function that adds a source to a shared loopback server and returns the dataset's URL."""
    app = create_app({}, None)
    with run_server(app) as base_url:

        def add_dataset(source, name=None):
            name = name or uuid.uuid4().hex
            app.state.datasets[name] = DatasetHandle(geoload.open(source))
            return f"{base_url}/datasets/{name}"

        yield add_dataset


@pytest.fixture(params=["files", "store", "service"])
def open_with_backend(request, serve_source, tmp_path_factory):
    """Return a function that opens a source from its files, from a store or through the service, by parameter."""

    def open_source(source):
        if request.param == "service":
            return geoload.open(serve_source(source))
        if request.param == "store":
            store_path = tmp_path_factory.mktemp("store")
            write_store(geoload.open(source), store_path)
            return geoload.open(store_path)
        return geoload.open(source)

    return open_source


@pytest.fixture
def copy_shipped_config(tmp_path):
    """Return a function that copies a config of `configs/`, replaces `old` by `new`, and sets its sample `root`."""

    def copy_config(name, old="", new=""):
        text = (REPOSITORY_ROOT / "configs" / f"{name}.yaml").read_text()
        assert old in text
        root = get_sample_path(f"real/{name}")
        if name == "bigearthnet":
            write_table(root, tmp_path / "scenes.csv")
        path = tmp_path / f"{name}.yaml"
        path.write_text(f"{text.replace(old, new)}root: {root}\n")
        return path

    return copy_config


@pytest.fixture
def imagery_directory(tmp_path):
    """Return a directory of two scenes with three named bands, and some nodata in each band."""
    for seed, (name, shape) in enumerate({"a": (300, 520), "b": (270, 260)}.items()):
        pixels = create_noise((3, *shape), seed=seed)
        pixels[0, :40, :50] = 0
        pixels[:, 100:120, 200:] = 0
        write_raster(tmp_path / "imagery" / f"{name}.tif", pixels, nodata=0, descriptions=["B02", "B03", "B8A"])
    return tmp_path / "imagery"


@pytest.fixture
def small_packs(monkeypatch):
    """Reduce the cache's pack size, so that small scenes span several packs."""
    override_cache_policy(
        monkeypatch, max_pack_bytes=1 << 20, min_unshared_pack_bytes=1 << 18, target_read_bytes=1 << 19
    )


@pytest.fixture
def decode_calls(monkeypatch):
    """Return a list that receives the arguments of each call that decodes tiles from source files."""
    calls = []
    decode_tiles = file_packs.decode_tiles

    def record_call(*arguments):
        calls.append(arguments)
        return decode_tiles(*arguments)

    monkeypatch.setattr(file_packs, "decode_tiles", record_call)
    return calls


@pytest.fixture
def labeled_series_config(tmp_path):
    """Return the config of two scenes with two dates, labels and splits. Every name in it is also HTML markup."""
    labels = (np.indices((1, 300, 400))[2] >= 200).astype("uint8")
    for seed, (scene_id, date) in enumerate(itertools.product(MARKUP_SCENE_IDS, ("2020-01-05", "2020-03-07"))):
        pixels = create_noise((3, 300, 400), seed=seed)
        pixels[:, 10:60, 20:90] = 0
        transform = TRANSFORM @ TRANSFORM.translation(1000 * (seed // 2), 0)
        image_path = tmp_path / f"images/{scene_id}/{date}.tif"
        write_raster(image_path, pixels, nodata=0, descriptions=MARKUP_BAND_NAMES, transform=transform)
        write_raster(tmp_path / f"labels/{scene_id}.tif", labels, transform=transform)
    return write_layers_config(
        tmp_path,
        image={"files": "images/{scene}/{time}.tif"},
        mask={"files": "labels/{scene}.tif", "classes": MARKUP_CLASS_NAMES},
        split={"train": 0.5, "val": 0.5},
    )


@pytest.fixture(scope="session")
def s3_server():
    """Return the endpoint URL of a shared S3 server on loopback."""
    with run_s3_server() as endpoint_url:
        yield endpoint_url
