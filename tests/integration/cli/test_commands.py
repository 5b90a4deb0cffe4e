"""The output and the errors of the commands, run as subprocesses."""

import json
import re
import socket

import matplotlib.image
import numpy as np
import pytest

from tests.support.imagery import write_raster
from tests.support.processes import run_cli
from tests.support.sample_data import get_sample_path


def test_info_prints_the_crs_and_band_statistics(tmp_path):
    pixels = np.array([[[1, 3, 0]], [[0, 0, 0]]], "uint8")
    path = write_raster(tmp_path / "a.tif", pixels, nodata=0, descriptions=["[red]", "x"])
    output = run_cli("info", path).stdout
    assert "EPSG:32633" in output
    assert re.search(r"\[red\] +2 +1 +1 +3 +2\b", output)
    description = json.loads(run_cli("info", path, "--json").stdout)
    assert description["layers"]["image"]["stats"]["mean"] == [2, None]


def test_init_check_preview_and_info_run_in_sequence(tmp_path):
    data_directory = get_sample_path("real/sen1floods11")
    init_output = run_cli("init", data_directory, cwd=tmp_path).stdout
    assert "Guessed:" in init_output
    assert "For you to decide:\n- image.scale" in init_output
    assert "exists already" in run_cli("init", data_directory, cwd=tmp_path).stderr
    config_path = tmp_path / "sen1floods11.yaml"
    config_path.write_text(config_path.read_text().replace("DECIDE", "0.0001"))

    check_result = run_cli("check", config_path.name, "--json", cwd=tmp_path)
    report = json.loads(check_result.stdout)
    assert check_result.returncode == 0
    assert report["faults"] == []
    assert report["layers"]["mask"]["classes"] == {"0": 192_010, "1": 70_035}
    assert "already in dB" in report["notes"][0]

    assert run_cli("preview", config_path.name, cwd=tmp_path).returncode == 0
    red, _, blue, *_ = np.moveaxis(matplotlib.image.imread(tmp_path / "sen1floods11-preview.png"), -1, 0)
    is_orange = red - blue > 0.55  # The color of the class `water`.
    assert is_orange.mean() > 0.01

    assert "Layer mask: classes from 0 to 1" in run_cli("info", config_path.name, cwd=tmp_path).stdout


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["tile", "invalid.tif"], "invalid.tif: is not a TIFF"),
        (["info", "*.tiff"], "matches no GeoTIFF"),
        (["tile", "imagery", "--values", "float16"], "Add `-o STORE`"),
        (["tile", "imagery", "-o", "s", "--normalize", "minmax"], "Drop --normalize"),
        (["tile", "imagery", "-o", "imagery"], "is not a store"),
        (["tile", "imagery", "-o", "gs://bucket/s"], "to a disk or to s3://"),
        (["tile", "imagery", "--compression", "zip"], "zstd"),
        (["serve", "--port", "0", "x=imagery", "x=imagery/a.tif"], "also called 'x'"),
    ],
)
def test_error_is_printed_without_a_traceback(imagery_directory, tmp_path, arguments, expected_message):
    (tmp_path / "invalid.tif").write_text("text")
    result = run_cli(*arguments, cwd=tmp_path)
    assert result.returncode != 0
    assert expected_message in result.stderr
    assert "Traceback" not in result.stderr


def test_serve_reports_a_port_that_is_in_use(imagery_directory):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        _, port = listener.getsockname()
        assert "Choose another" in run_cli("serve", imagery_directory, "--port", port).stderr
