"""The commands escape terminal control characters in the names that they print."""

import pytest
from typer.testing import CliRunner

import geoload
from geoload.cli.main import app
from tests.support.imagery import create_noise, write_layers_config, write_raster

CONTROL_TEXT = "\x1b]0;title\x07\x9b2Jwater"
ESCAPED_TEXT = r"\x1b]0;title\x07\x9b2Jwater"


@pytest.fixture
def source(tmp_path):
    write_raster(tmp_path / "image.tif", create_noise((1, 8, 8)))
    write_raster(tmp_path / "labels.tif", create_noise((1, 8, 8), "uint8", high=3) - 1)
    mask = {"files": "labels.tif", "classes": ["land", CONTROL_TEXT]}
    return write_layers_config(tmp_path, image={"files": "image.tif", "bands": [CONTROL_TEXT]}, mask=mask)


@pytest.mark.parametrize("command", ["info", "check"])
def test_command_escapes_control_characters(source, command):
    output = CliRunner().invoke(app, [command, str(source)], catch_exceptions=False).stdout
    assert ESCAPED_TEXT in output
    assert not set("\x1b\x07\x9b") & set(output)


def test_error_message_escapes_control_characters(source):
    with pytest.raises(geoload.GeoloadError) as raised:
        geoload.open(source).read("image", 0, 0, 4, 4, bands=["nir"])
    assert f"Choose from: {ESCAPED_TEXT}." in str(raised.value)
