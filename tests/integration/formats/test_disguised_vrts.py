"""GDAL never opens a VRT, which can refer to any URL, under the name of a raster, a sidecar or a vector file."""

import re

import numpy as np
import pytest
import rasterio

import geoload
from examples.range_server import run_range_server
from tests.support.imagery import create_noise, write_layers_config, write_raster
from tests.support.processes import run_python
from tests.support.reference import run_gdal
from tests.support.samples import read_scene

ERDAS_SIGNATURE = "EHFA_HEADER_TAG"  # GDAL opens an .aux file only if it starts with this.


@pytest.fixture
def range_server(tmp_path):
    """Return a loopback server of `secret.tif`, which records what it sends."""
    write_raster(tmp_path / "remote" / "secret.tif", create_noise((1, 9, 9)))
    with run_range_server(tmp_path / "remote") as server:
        yield server


@pytest.fixture
def vrt_text(range_server):
    """Return a VRT that GDAL cannot open without a request to `range_server`."""
    return (
        '<VRTDataset rasterXSize="9" rasterYSize="9" subClass="VRTWarpedDataset">'
        '<VRTRasterBand dataType="UInt16" band="1" subClass="VRTWarpedRasterBand"/><GDALWarpOptions>'
        f"<SourceDataset>/vsicurl/{range_server.url}/secret.tif</SourceDataset></GDALWarpOptions></VRTDataset>"
    )


@pytest.fixture
def image_path(tmp_path):
    return write_raster(tmp_path / "a.tif", create_noise((1, 9, 9)))


@pytest.mark.parametrize("is_written_after_open", [False, True])
@pytest.mark.parametrize("name", ["a.tif", "a.tif.ovr", "a.tif.OVR", "a.tif.msk", "a.tif.ovr.ovr", "a.aux"])
def test_disguised_raster_vrt_is_not_opened(tmp_path, image_path, range_server, vrt_text, name, is_written_after_open):
    write_raster(tmp_path / "a.tif.ovr", create_noise((1, 5, 5)))
    tileset = geoload.open(image_path) if is_written_after_open else None
    signature = ERDAS_SIGNATURE if name.endswith(".aux") else ""
    (tmp_path / name).write_text(signature + vrt_text)
    expected_message = "a." if is_written_after_open else name
    with pytest.raises(geoload.SourceError, match=re.escape(expected_message)):
        read_scene(tileset or geoload.open(image_path))
    assert not range_server.response_sizes


@pytest.mark.parametrize("tagged_name", ["a.tif", "a.tif.aux.xml", "a.tif.msk"])
def test_overview_file_named_in_metadata_is_not_opened(tmp_path, image_path, range_server, vrt_text, tagged_name):
    vrt_path = tmp_path / "overviews"
    vrt_path.write_text(vrt_text)
    tagged_path = tmp_path / tagged_name
    if tagged_path.suffix == ".xml":
        metadata = f'<Metadata domain="OVERVIEWS"><MDI key="OVERVIEW_FILE">{vrt_path}</MDI></Metadata>'
        tagged_path.write_text(f"<PAMDataset>{metadata}</PAMDataset>")
    else:
        write_raster(tagged_path, create_noise((1, 9, 9), "uint8", high=9))
        with rasterio.open(tagged_path, "r+") as raster:
            raster.update_tags(ns="OVERVIEWS", OVERVIEW_FILE=vrt_path)
    with pytest.raises(geoload.SourceError, match="OVERVIEW_FILE"):
        geoload.open(image_path)
    assert not range_server.response_sizes


def test_gdal_without_geoload_opens_a_disguised_vrt(tmp_path, image_path, range_server, vrt_text):
    (tmp_path / "a.tif.ovr").write_text(vrt_text)
    run_python("import rasterio, sys; rasterio.open(sys.argv[1]).overviews(1)", image_path)
    assert range_server.response_sizes


@pytest.mark.parametrize("options", [["-ro"], ["--config", "USE_RRD", "YES"]])
def test_valid_external_overviews_are_accepted(tmp_path, options):
    expected = create_noise((1, 64, 64))
    path = write_raster(tmp_path / "a.tif", expected)
    run_gdal("gdaladdo", *options, path, 2)
    assert len(list(tmp_path.glob("a.*"))) == 2
    assert np.array_equal(read_scene(geoload.open(path))["image"], expected)


@pytest.mark.parametrize("suffix", ["geojson", "gpkg", "shp"])
def test_disguised_vector_vrt_is_not_opened(tmp_path, image_path, range_server, suffix):
    data_source = f"<SrcDataSource>/vsicurl/{range_server.url}/secret.tif</SrcDataSource>"
    vrt_path = tmp_path / f"v.{suffix}"
    vrt_path.write_text(f'<OGRVRTDataSource><OGRVRTLayer name="v">{data_source}</OGRVRTLayer></OGRVRTDataSource>')
    config_path = write_layers_config(
        tmp_path, image={"files": image_path.name}, mask={"files": vrt_path.name, "burn": 1}
    )
    with pytest.raises(geoload.SourceError, match=rf"v\.{suffix}: cannot be read"):
        geoload.open(config_path)
    assert not range_server.response_sizes
