"""The files that GDAL reads beside a raster, and inputs that are not regular files."""

import os
import socket

import numpy as np
import pytest
import rasterio
from affine import Affine

import geoload
from examples.range_server import run_range_server
from tests.support.control_points import NO_GEOREFERENCING
from tests.support.imagery import create_noise, write_layers_config, write_raster
from tests.support.samples import read_scene

PIXELS = create_noise((1, 8, 8), "uint8", high=200)
NODATA_XML = '<PAMDataset><PAMRasterBand band="1"><NoDataValue>7</NoDataValue></PAMRasterBand></PAMDataset>'


def write_world_file(path, left):
    path.write_text(f"2\n0\n0\n-2\n{left + 1}\n99\n")


@pytest.mark.parametrize("other_file_count", [0, 1100])
@pytest.mark.parametrize(
    ("name", "sidecar"), [("a.gtif", "a.gfw"), ("a.tif", "a.WLD"), ("a.tif", "a.TIFW"), ("a.jp2", "a.J2W")]
)
def test_edited_world_file_moves_the_scene(tmp_path, name, sidecar, other_file_count):
    driver = "JP2OpenJPEG" if name.endswith("jp2") else "GTiff"
    with rasterio.open(tmp_path / name, "w", driver, 8, 8, 1, dtype="uint8") as file:
        file.write(PIXELS)
    for index in range(other_file_count):
        os.link(tmp_path / name, tmp_path / f"{index}.bin")
    assert geoload.open(tmp_path / name).scenes[0].grid.transform.is_identity
    for left in (10, 5000):
        write_world_file(tmp_path / sidecar, left)
        assert geoload.open(tmp_path / name).scenes[0].grid.transform == Affine(2, 0, left, 0, -2, 100)


@pytest.mark.parametrize(("sidecar", "expected_name"), [("a.Tfw", "a.tfw"), ("a.tif.AUX.XML", "a.tif.aux.xml")])
def test_sidecar_whose_case_hides_it_from_gdal_is_rejected(tmp_path, sidecar, expected_name):
    path = write_raster(tmp_path / "a.tif", PIXELS, **NO_GEOREFERENCING)
    write_world_file(tmp_path / sidecar, 10)
    if (tmp_path / expected_name).exists():
        pytest.skip("the file system is case-insensitive")
    with pytest.raises(geoload.SourceError, match=f"Rename it to {expected_name}"):
        geoload.open(path)


@pytest.mark.parametrize("query", ["", "?sig=secret"])
@pytest.mark.parametrize("sidecar", ["a.tfw", "a.WLD", "a.tif.aux.xml"])
def test_remote_sidecar_that_changes_the_raster_is_rejected(tmp_path, sidecar, query):
    write_raster(tmp_path / "a.tif", PIXELS, **NO_GEOREFERENCING)
    if sidecar.endswith("xml"):
        (tmp_path / sidecar).write_text(NODATA_XML)
    else:
        write_world_file(tmp_path / sidecar, 10)
    with run_range_server(tmp_path) as server:
        server.get_error_status = lambda request: None if request.path.endswith(query) else 403
        with pytest.raises(geoload.SourceError, match=f"{sidecar}: changes how its raster reads") as caught:
            geoload.open(f"{server.url}/a.tif{query}")
    assert "secret" not in str(caught.value)


def test_error_page_with_status_200_is_not_parsed_as_rpcs(tmp_path):
    write_raster(tmp_path / "a.tif", PIXELS, **NO_GEOREFERENCING)
    (tmp_path / "a.rpb").write_text("<html><script>style.textUnderlineOffset = 2</script>Not found</html>")
    with run_range_server(tmp_path) as server:
        assert len(geoload.open(f"{server.url}/a.tif").scenes) == 1
        (tmp_path / "b.tif").write_bytes((tmp_path / "a.tif").read_bytes())
        (tmp_path / "b.rpb").write_text("BEGIN_GROUP = IMAGE\n\tlineOffset = 20;\n")
        with pytest.raises(geoload.SourceError, match=r"b\.rpb: changes how its raster reads"):
            geoload.open(f"{server.url}/b.tif")


@pytest.mark.parametrize("query", ["", "?sig=secret"])
@pytest.mark.parametrize("status", [400, 403, 405])
def test_error_status_for_a_missing_sidecar_does_not_block_a_raster(tmp_path, status, query):
    write_raster(tmp_path / "a.tif", PIXELS)
    write_world_file(tmp_path / "a.tfw", 10)  # GDAL prefers the raster's own geotransform.
    with run_range_server(tmp_path) as server:
        server.get_error_status = lambda request: status if request.path.startswith("/a.tif.") else None
        np.testing.assert_array_equal(read_scene(geoload.open(f"{server.url}/a.tif{query}"))["image"], PIXELS)


def test_host_that_sends_the_raster_instead_of_a_sidecar_is_read(tmp_path):
    write_raster(tmp_path / "a.tif", PIXELS)
    with run_range_server(tmp_path) as server:
        (tmp_path / "a.tif.msk").symlink_to("a.tif")
        np.testing.assert_array_equal(read_scene(geoload.open(f"{server.url}/a.tif?id=1"))["image"], PIXELS)


@pytest.mark.parametrize("name", ["a.tif", "a.tfw", "a.tif.msk", "a.tif.aux.xml", "a.tif.ovr", "a.AUX", "a.IMD"])
def test_fifo_is_rejected(tmp_path, name):
    if name != "a.tif":
        write_raster(tmp_path / "a.tif", PIXELS, **NO_GEOREFERENCING)
    os.mkfifo(tmp_path / name)
    with pytest.raises(geoload.SourceError, match=f"{name}: is a FIFO"):
        geoload.open(tmp_path)


def test_fifo_as_vector_labels_is_rejected(tmp_path):
    write_raster(tmp_path / "a.tif", PIXELS)
    os.mkfifo(tmp_path / "a.geojson")
    with pytest.raises(geoload.SourceError, match=r"a\.geojson: is a FIFO"):
        geoload.open(write_layers_config(tmp_path, image={"files": "a.tif"}, mask={"files": "a.geojson", "burn": 1}))


def test_device_and_socket_are_rejected(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # The path of a socket has a short length limit.
    (tmp_path / "device.tif").symlink_to(os.devnull)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket.tif")
    for name in ("device", "socket"):
        with pytest.raises(geoload.SourceError, match=f"{name}, not a regular file"):
            geoload.open(f"{name}.tif")
