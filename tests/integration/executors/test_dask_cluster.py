"""Tiling on a real Dask scheduler and workers, on loopback."""

from contextlib import closing

import boto3
import numpy as np
import pytest
import zarr

import geoload
from examples.cluster import run_local_cluster
from geoload.executors.dask_cluster import DaskExecutor
from geoload.tileset.export.store_writer import write_store
from tests.support.imagery import create_noise, write_raster
from tests.support.samples import assert_same_bits, read_scene
from tests.support.storage import override_store_policy

SCENE_COUNT = 12
TILES_PER_SCENE = 9
TILE_COUNT = SCENE_COUNT * TILES_PER_SCENE


def assert_same_store(actual_path, expected_path):
    actual = zarr.open_group(actual_path, mode="r")
    expected = zarr.open_group(expected_path, mode="r")
    assert actual.attrs.asdict() == expected.attrs.asdict()
    assert set(actual) == set(expected)
    for name in expected:
        assert np.array_equal(actual[name][...], expected[name][...]), name
    assert not list(actual_path.rglob("*.partial"))


def create_killing_callback(process):
    """Return a progress callback that kills `process` once some tiles have been written."""

    def kill_process(stage, completed_count, total_count):
        if stage == "tiles" and completed_count > 5:
            process.kill()

    return kill_process


def check_workers_write_bucket_and_cache(executor, scene_path):
    tileset = geoload.open(scene_path)
    with closing(boto3.Session().client("s3", region_name="us-east-1")) as client:
        client.create_bucket(Bucket="cluster")
    write_store(tileset, "s3://cluster/t.zarr", cluster=executor)
    file_source = tileset.get_backend().files
    assert file_source.fill_cache(cluster=executor) == TILES_PER_SCENE
    assert file_source.fill_cache() == 0
    assert_same_bits(read_scene(geoload.open("s3://cluster/t.zarr"), "zscore"), read_scene(tileset, "zscore"))


def check_missing_file_error_names_worker(executor, directory):
    path = write_raster(directory / "missing.tif", create_noise((1, 9, 9)))
    tileset = geoload.open(path)
    path.unlink()
    with pytest.raises(geoload.GeoloadError, match=r"missing\.tif: cannot be read.*on the worker .* same paths"):
        write_store(tileset, directory / "failed", cluster=executor)


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_tiling_survives_lost_worker_and_resumes_after_lost_scheduler(tmp_path, monkeypatch, s3_server):
    """The steps share one cluster, because starting one takes seconds."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server)
    override_store_policy(monkeypatch, max_shard_bytes=1 << 20)
    for index in range(SCENE_COUNT):
        pixels = create_noise((4, 600, 700), seed=index, high=50)
        write_raster(tmp_path / f"scenes/{index}.tif", pixels, nodata=1, compress="lzw")
    tileset = geoload.open(tmp_path / "scenes")
    expected_path = tmp_path / "expected"
    lost_worker_path = tmp_path / "lost-worker"
    lost_scheduler_path = tmp_path / "lost-scheduler"
    write_store(tileset, expected_path)

    with (
        run_local_cluster(2) as cluster,
        closing(DaskExecutor(cluster.address, connect_timeout_seconds=1, max_items_per_task=1)) as executor,
    ):
        worker = cluster.workers[0]
        kill_worker = create_killing_callback(worker)
        assert write_store(tileset, lost_worker_path, cluster=executor, progress=kill_worker) <= TILE_COUNT
        assert worker.wait(60) < 0
        assert_same_store(lost_worker_path, expected_path)

        check_workers_write_bucket_and_cache(executor, tmp_path / "scenes/1.tif")
        check_missing_file_error_names_worker(executor, tmp_path)

        kill_scheduler = create_killing_callback(cluster.scheduler)
        with pytest.raises(geoload.GeoloadError, match=r"scheduler was lost.*resume"):
            write_store(tileset, lost_scheduler_path, cluster=executor, progress=kill_scheduler)

    assert 0 < write_store(tileset, lost_scheduler_path) < TILE_COUNT
    assert_same_store(lost_scheduler_path, expected_path)
    with pytest.raises(geoload.GeoloadError, match="no Dask scheduler responds"):
        DaskExecutor(cluster.address, connect_timeout_seconds=1)
