"""Error classes, their `path` attribute, and the HTTP statuses that follow from them."""

import pytest
from geoload_service.app import create_app

import geoload
from geoload.errors import TransientError
from geoload.tileset.export.store_writer import write_store
from tests.support.imagery import write_yaml_config
from tests.support.network import send_request
from tests.support.servers import run_server


def test_invalid_argument_raises_argument_error_without_path(imagery_directory):
    with pytest.raises(geoload.ArgumentError) as raised:
        geoload.open(imagery_directory).read("a", 0, 0, 8, 8, bands=["B99"])
    assert raised.value.path is None


def test_invalid_config_raises_config_error_with_its_path(imagery_directory):
    config_path = write_yaml_config(imagery_directory, "{files: '*.tif', scale: {B99: 2}}")
    with pytest.raises(geoload.ConfigError) as raised:
        geoload.open(config_path)
    assert raised.value.path == str(config_path)


def test_unreadable_raster_raises_source_error_with_its_path(imagery_directory):
    (imagery_directory / "c.tif").write_text("not a raster")
    with pytest.raises(geoload.SourceError) as raised:
        geoload.open(imagery_directory)
    assert raised.value.path == str(imagery_directory / "c.tif")


def test_occupied_output_raises_storage_error_with_its_path(imagery_directory):
    with pytest.raises(geoload.StorageError) as raised:
        write_store(geoload.open(imagery_directory), imagery_directory)
    assert raised.value.path == str(imagery_directory)


@pytest.mark.parametrize(
    ("error_class", "expected_status"),
    [
        (geoload.ArgumentError, 400),
        (geoload.ConfigError, 500),
        (geoload.LayoutError, 500),
        (geoload.SourceError, 500),
        (geoload.StorageError, 500),
        (TransientError, 503),
    ],
)
def test_status_and_redaction_do_not_depend_on_wording(error_class, expected_status):
    app = create_app({}, None)
    path = "/srv/private data/a.tif"

    @app.get("/raise")
    def raise_error(template: str):
        raise error_class(template.format(path), path=path)

    with run_server(app) as base_url:
        for template in ("{}: failed.", "Reading [{}] failed."):
            response = send_request(f"{base_url}/raise", fields={"template": template})
            assert response.status == expected_status
            assert response.json()["detail"] == template.format("a.tif")
