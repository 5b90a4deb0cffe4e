"""The disk cache that `local_copy` puts in front of a service."""

import pytest

import geoload
from geoload.tileset.export.store_writer import write_store
from tests.support.backends import override_backend_policy
from tests.support.samples import assert_same_bits
from tests.support.service_proxy import read_epoch, run_proxy
from tests.support.stored_files import CORRUPTIONS, list_packs


@pytest.mark.parametrize("values", ["packed", "float16"])
def test_second_epoch_sends_no_batch_request(labeled_series_config, serve_source, tmp_path, values):
    store_path = tmp_path / "store"
    client_cache = tmp_path / "client_cache"
    write_store(geoload.open(labeled_series_config), store_path, values=values)
    expected_crops = read_epoch(store_path)
    with run_proxy(serve_source(store_path)) as proxy:
        tileset = geoload.open(proxy.url, local_copy="1GB", cache=client_cache)
        assert_same_bits(read_epoch(tileset, sampler=None), read_epoch(store_path, sampler=None))
        proxy.batch_responses.clear()
        assert_same_bits(read_epoch(tileset), expected_crops)
        reopened_tileset = geoload.open(proxy.url, local_copy="1GB", cache=client_cache)
        assert_same_bits(read_epoch(reopened_tileset), expected_crops)
        assert not proxy.batch_responses
        largest_shard = max(client_cache.glob("packs/*/tiles/c.*"), key=lambda path: path.stat().st_size)
        CORRUPTIONS["flipped"](largest_shard)
        assert_same_bits(read_epoch(tileset), expected_crops)


@pytest.mark.parametrize("max_bytes", [1000, 2_500_000])
def test_cache_size_stays_within_local_copy(imagery_directory, serve_source, tmp_path, monkeypatch, max_bytes):
    override_backend_policy(monkeypatch, max_copied_pack_bytes=1 << 19, receive_buffer_bytes=300_000)
    client_cache = tmp_path / "client_cache"
    tileset = geoload.open(serve_source(imagery_directory), local_copy=max_bytes, cache=client_cache)
    for options in ({}, {"size": 300, "bands": ["B03", None]}, {"sampler": geoload.GridTiles(min_valid=0.9)}):
        assert_same_bits(read_epoch(tileset, **options), read_epoch(imagery_directory, **options))
    cached_bytes = sum(path.stat().st_size for pack in list_packs(client_cache) for path in pack.rglob("*"))
    assert max_bytes - 1_000_000 < cached_bytes <= max_bytes
