"""`geoload verify` reports corrupt shards of a store, and rebuilds those of the cache."""

import pytest

import geoload
from geoload.tileset.export.store_writer import write_store
from tests.support.maintenance import run_json_command
from tests.support.samples import assert_same_bits, read_scene
from tests.support.storage import override_store_policy
from tests.support.stored_files import CORRUPTIONS


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_verify_reports_corrupt_shards_and_export_rewrites_only_those(
    imagery_directory, tmp_path, monkeypatch, corruption
):
    override_store_policy(monkeypatch, max_shard_bytes=1_200_000)
    store = tmp_path / "store"
    write_store(geoload.open(imagery_directory), store)
    open_tileset = geoload.open(store)
    expected = read_scene(open_tileset)
    assert run_json_command("verify", store) == (0, {"shards": 4, "repaired": [], "faults": []})
    corrupt_paths = [store / "image/c.1.0.0.0", store / "image_summary/c.3.0.0"]
    for path in corrupt_paths:
        CORRUPTIONS[corruption](path)
    exit_code, report = run_json_command("verify", store)
    assert exit_code == 1
    assert [message.partition(": ")[0] for message in report["faults"]] == [str(path) for path in corrupt_paths]
    assert write_store(geoload.open(imagery_directory), store) == 4
    assert run_json_command("verify", store).exit_code == 0
    assert_same_bits(read_scene(open_tileset), expected)


def test_verify_rebuilds_a_corrupt_pack(imagery_directory, cache_directory):
    assert run_json_command("verify", imagery_directory) == (0, {"shards": 0, "repaired": [], "faults": []})
    geoload.open(imagery_directory).stats()
    CORRUPTIONS["flipped"](next(cache_directory.glob("packs/*/tiles/c.*")))
    for expected_repair_count in (1, 0):
        exit_code, report = run_json_command("verify", imagery_directory)
        assert exit_code == 0
        assert len(report["repaired"]) == expected_repair_count
