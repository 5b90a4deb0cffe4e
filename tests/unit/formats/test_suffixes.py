"""The list of file formats is consistent with itself and with GDAL."""

import pyogrio
import pytest
import rasterio

from geoload.formats.suffixes import (
    RASTER_FORMATS,
    RASTER_SUFFIXES,
    SIGNATURE_BYTES,
    VECTOR_FORMATS,
    VECTOR_SUFFIXES,
    detect_raster_format,
)


def test_suffixes_are_distinct_and_lower_case():
    suffixes = [*RASTER_SUFFIXES, *VECTOR_SUFFIXES]
    assert len(set(suffixes)) == len(suffixes)
    assert all(suffix.startswith(".") and suffix.islower() for suffix in suffixes)


@pytest.mark.parametrize("file_format", RASTER_FORMATS, ids=lambda file_format: file_format.name)
def test_raster_format_has_a_driver_and_is_detected_by_each_signature(file_format):
    with rasterio.Env() as environment:
        assert file_format.gdal_driver in environment.drivers()
    assert file_format.signatures
    for signature in file_format.signatures:
        assert detect_raster_format(signature.ljust(SIGNATURE_BYTES, b"\1")[:SIGNATURE_BYTES]) is file_format


def test_vector_drivers_exist():
    drivers = {file_format.gdal_driver for file_format in VECTOR_FORMATS if file_format.gdal_driver}
    assert drivers <= pyogrio.list_drivers().keys()


@pytest.mark.parametrize("leading_bytes", [b"", b"II", b"<VRTDataset rast"])
def test_unknown_signature_has_no_format(leading_bytes):
    assert detect_raster_format(leading_bytes) is None
