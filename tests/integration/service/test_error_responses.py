"""The status and message of error responses, which never reveal the server's directories."""

import re
import shutil

import pytest

import geoload
from geoload.tileset.export.store_writer import write_store
from tests.support.imagery import create_noise, write_layers_config, write_raster
from tests.support.network import send_request
from tests.support.stored_files import CORRUPTIONS

VALID_BATCH_REQUEST = {"windows": [[0, 90, 190], [1, -3, 250]], "height": 33, "width": 21}


@pytest.mark.parametrize(
    ("url_suffix", "expected_status", "expected_message"),
    [
        ("x", 404, "no dataset"),
        ("/tiles/10.npy", 404, "from 0 to 9"),
        ("/tiles/-1.npy", 404, "from 0 to 9"),
        ("/tiles/0.npy?bands=B99", 400, "no band 'B99'"),
        ("/tiles/0.npy?layer=radar", 400, "no layer 'radar'"),
        ("/tiles/0.npy?normalise=raw", 400, "Did you mean 'normalize'"),
        ("/tiles/0.npy?size=0", 422, "size"),
        ("/tiles/0.npy?size=8192", 413, "limit"),
        ("/tiles/0.npy?normalize=numbers.json", 422, "zscore"),
        ("/tiles/0.png?bands=B02,B03", 400, "Name one, or three"),
        ("/tiles/0.png?size=8192", 413, "limit"),
        ("/tiles/0.png?date=1", 400, "no date 1"),
        ("/tiles/0.png?low=nan", 422, "low"),
        ("/tiles/0.tif?size=8193", 422, "size"),
        ("/scenes?limit=10001", 422, "limit"),
        ("/scenes/2/pixel", 404, "no scene 2"),
        ("/scenes/0/map/5/0/0.png", 422, "level"),
        ("/zarr/image/c.10.0.0.0", 400, "no chunk"),
        ("x/zarr/image/c.0.0.0.0", 400, "no dataset"),
        ("/zarr/.zgroup", 404, "no such key"),
    ],
)
def test_invalid_get_request_is_a_client_error(dataset_url, url_suffix, expected_status, expected_message):
    response = send_request(dataset_url + url_suffix)
    assert response.status == expected_status
    assert expected_message in response.data.decode()


@pytest.mark.parametrize(
    ("invalid_fields", "expected_status", "expected_message"),
    [
        ({"windows": [[2, 0, 0]]}, 400, "no scene 2"),
        ({"windows": [[-1, 0, 0]]}, 400, "no scene -1"),
        ({"windows": [[0, 2**70, 0]]}, 422, "windows"),
        ({"windows": []}, 422, "windows"),
        ({"bands": [None]}, 400, "at least one name"),
        ({"normalize": "numbers.json"}, 422, "zscore"),
        ({"normalize": {"mean": 3}}, 400, "by name"),
        ({"normalize": {"bands": 3}}, 400, "Pass a list"),
        ({"normalize": {"mean": dict.fromkeys(["B2", "B3", "B8A"], 10**400)}}, 400, "finite"),
        ({"height": float("nan")}, 422, "height"),
        ({"height": 8192, "width": 8192, "packed": True}, 413, "limit"),
        ({"height": 8192, "width": 8192, "bands": ["B02"]}, 413, "limit"),  # Only `valid` takes it over the limit.
        ({"layer": "x" * 1_100_000}, 413, "larger than"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_batch_request_is_a_client_error(dataset_url, invalid_fields, expected_status, expected_message):
    response = send_request(f"{dataset_url}/batch", json=VALID_BATCH_REQUEST | invalid_fields)
    assert response.status == expected_status
    assert expected_message in response.data.decode()


def test_normalization_of_an_extra_layer_cannot_name_a_server_file(tmp_path, serve_source):
    write_raster(tmp_path / "a.tif", create_noise((3, 9, 9)))
    write_raster(tmp_path / "radar.tif", create_noise((2, 9, 9), seed=1))
    dataset_url = serve_source(write_layers_config(tmp_path, image={"files": "a.tif"}, radar={"files": "radar.tif"}))
    private_path = tmp_path / "private.json"
    private_path.write_text('{"mean": "private"}')
    value_by_band = {"1": 1, "2": 1, "3": 1}
    parameters = {"mean": value_by_band, "std": value_by_band, "layers": {"radar": str(private_path)}}
    body = {"windows": [[0, 0, 0]], "height": 1, "width": 1, "normalize": parameters}
    response = send_request(f"{dataset_url}/batch", json=body)
    assert response.status == 400
    assert "Give a mode or numbers" in response.json()["detail"]


def test_corrupt_shard_is_named_without_its_directory(imagery_directory, tmp_path, serve_source):
    write_store(geoload.open(imagery_directory), tmp_path / "store")
    CORRUPTIONS["flipped"](tmp_path / "store" / "image" / "c.0.0.0.0")
    with pytest.raises(geoload.GeoloadError, match=r"500\. c\.0\.0\.0\.0: .*checksum") as raised:
        geoload.TileDataset(serve_source(tmp_path / "store")).to_tensor_dataset()
    assert str(tmp_path) not in str(raised.value)


def test_no_response_names_a_directory(tmp_path, serve_source, cache_directory):
    directory = tmp_path / "my hidden: project, 2"
    write_raster(directory / "data" / "a.tif", create_noise((1, 9, 9)))
    (directory / "data" / "b.png").touch()
    with pytest.warns(geoload.GeoloadWarning, match="hidden"):
        dataset_url = serve_source(directory / "data")
    shutil.rmtree(cache_directory)
    shutil.rmtree(directory)
    description = send_request(dataset_url).data.decode()
    zarr_metadata = send_request(f"{dataset_url}/zarr/zarr.json").data.decode()
    tile_error = send_request(f"{dataset_url}/tiles/0.npy").data.decode()
    assert "b.png" in description
    assert "a.tif: cannot be read" in tile_error
    assert not re.search(f"hidden|project|{tmp_path.name}", f"{description} {zarr_metadata} {tile_error}")
