"""The scale, offset and quality mask of each preset, and the detection of Sentinel-2's offset."""

import numpy as np
import pytest
import rasterio
from affine import Affine

import geoload
from tests.support.catalogs import create_row_pixels, open_layers, read_physical_image
from tests.support.imagery import TRANSFORM, write_layers_config, write_raster
from tests.support.samples import assert_matches_masked, read_scene

METADATA = '<n1:Product xmlns:n1="x"><Info><PROCESSING_BASELINE>{}</PROCESSING_BASELINE>{}</Info></n1:Product>'
SAFE_LAYER = {
    "files": "{scene}.SAFE/GRANULE/*/IMG_DATA/R*m/*_{band}_*m.jp2",
    "preset": "sentinel-2-l2a",
    "bands": ["B11", "B02"],
}
SCENE_SIZE_METERS = 360
SCL_CLEAR = 4
SCL_CLOUD = 9
COARSE_VALUE = 9


def write_jpeg_2000(path, pixels, resolution):
    path.parent.mkdir(parents=True, exist_ok=True)
    _, height, width = pixels.shape
    profile = {"dtype": "uint16", "crs": "EPSG:32633", "transform": TRANSFORM @ Affine.scale(resolution / 10)}
    with rasterio.open(path, "w", "JP2OpenJPEG", width, height, 1, reversible=True, quality=100, **profile) as raster:
        raster.write(pixels)


def write_safe_product(directory, name, raw_value, metadata=None):
    """Write a product whose top sixth is nodata and whose bottom sixth is cloudy.

    Each band also has a coarser file with a different value, which must not be read.
    """
    product_directory = directory / f"{name}.SAFE"
    for band, resolution, value in (
        ("B02", 10, raw_value),
        ("B02", 20, COARSE_VALUE),
        ("B11", 20, raw_value),
        ("B11", 60, COARSE_VALUE),
        ("SCL", 20, SCL_CLEAR),
        ("SCL", 60, SCL_CLOUD),
    ):
        size = SCENE_SIZE_METERS // resolution
        margin = size // 6
        pixels = np.full((1, size, size), value, "uint16")
        if band == "SCL":
            pixels[:, :margin] = SCL_CLEAR
            pixels[:, -margin:] = SCL_CLOUD
        else:
            pixels[:, :margin] = 0
        relative_path = f"GRANULE/L2A_T33/IMG_DATA/R{resolution}m/T33_20220101T000000_{band}_{resolution}m.jp2"
        write_jpeg_2000(product_directory / relative_path, pixels, resolution)
    if metadata:
        (product_directory / "MTD_MSIL2A.xml").write_text(metadata)


def test_sentinel_2_offset_is_detected_for_each_scene(tmp_path, open_with_backend):
    offset_element = '<BOA_ADD_OFFSET band_id="0">-1000</BOA_ADD_OFFSET>'
    write_safe_product(tmp_path, "old", 500, METADATA.format("02.14", ""))
    write_safe_product(tmp_path, "new", 1500, METADATA.format("99.99", offset_element))
    write_safe_product(tmp_path, "S2A_MSIL2A_20180101T000000_N0500_R022", 1500)
    write_safe_product(tmp_path, "S2A_MSIL2A_20230101T000000_N0301_R022", 500)
    tileset = open_with_backend(write_layers_config(tmp_path, image=SAFE_LAYER))
    expected = np.zeros((2, 36, 36))
    expected[:, 6:30] = 0.05
    for scene_index in range(4):
        assert_matches_masked(read_physical_image(tileset, scene_index), expected)
    np.testing.assert_allclose([tileset.stats().min, tileset.stats().max], 0.05)


def test_undetectable_sentinel_2_offset_must_be_configured(tmp_path):
    write_safe_product(tmp_path, "S2A_MSIL2A_20230101T000000_N9999_R022", 1500)
    with pytest.raises(geoload.GeoloadError, match=r"no metadata specifies whether .*`offset: -0\.1`"):
        open_layers(tmp_path, image=SAFE_LAYER)
    with pytest.raises(geoload.GeoloadError, match=r"added after scaling\. Write -0\.1"):
        open_layers(tmp_path, image=SAFE_LAYER | {"offset": -1000})
    tileset = open_layers(tmp_path, image=SAFE_LAYER | {"offset": -0.1})
    np.testing.assert_allclose(tileset.stats().mean, 0.05)


def test_metadata_that_contradicts_the_product_name_is_rejected(tmp_path):
    write_safe_product(tmp_path, "S2A_MSIL2A_20230101T000000_N0509_R022", 1500, METADATA.format("02.12", ""))
    with pytest.raises(geoload.SourceError, match="disagree about Sentinel-2's offset"):
        open_layers(tmp_path, image=SAFE_LAYER)


@pytest.mark.parametrize(
    ("preset", "name_format", "raw_values_by_band", "expected"),
    [
        (
            "landsat-c2-l2",
            "LC08_{}",
            {"SR_B4": 10000, "SR_B5": 20000, "ST_B10": 40000, "QA_PIXEL": (64, 8)},
            [0.075, 0.35, 285.7208],
        ),
        ("hls", "HLS.L30.T1.{}", {"B04": 500, "B10": 2000, "Fmask": (64, 2)}, [0.05, 20]),
        ("hls", "HLS.S30.T1.{}", {"B04": 500, "B10": 2000, "Fmask": (64, 8)}, [0.05, 0.2]),
        ("sentinel-2-l1c", "S2A_N0400_{}", {"B10": (1500, 0)}, [0.05]),
        ("sentinel-1", "s1_{}", {"VV": (7, 0), "VH": (3, 0)}, [7, 3]),
    ],
)
def test_preset_scales_values_and_masks_clouds(tmp_path, preset, name_format, raw_values_by_band, expected):
    """The second pixel is cloudy or nodata."""
    for band, raw_values in raw_values_by_band.items():
        pixels = create_row_pixels(np.broadcast_to(raw_values, 2), dtype="int32")
        write_raster(tmp_path / f"{name_format.format(band)}.tif", pixels)
    image_bands = list(raw_values_by_band)[: len(expected)]
    layer = {"files": name_format.format("{band}") + ".tif", "preset": preset, "bands": image_bands}
    sample = read_scene(open_layers(tmp_path, image=layer), "none")
    assert_matches_masked(sample["image"][:, 0], [[value, 0] for value in expected])
    assert sample["valid"].tolist() == [[True, False]]


@pytest.mark.parametrize(
    ("dtype", "layer", "message"),
    [
        ("uint16", {"preset": "sentinel-2-l1c"}, "does not infer their order"),
        ("float32", {"preset": "sentinel-2-l1c", "bands": ["B2", "B3"]}, "contains floats"),
        ("uint16", {"preset": "landsat-c2-l2", "bands": ["B2", "B3"]}, "defines no band 'B2'"),
    ],
)
def test_preset_is_rejected_for_unnamed_float_or_unknown_bands(tmp_path, dtype, layer, message):
    write_raster(tmp_path / "a.tif", create_row_pixels([1], [2], dtype=dtype))
    with pytest.raises(geoload.GeoloadError, match=message):
        open_layers(tmp_path, image={"files": "a.tif", "quality": "none", **layer})


def test_band_whose_wavelength_differs_between_sensors_is_rejected(tmp_path):
    for name in ("HLS.S30.a.B04", "HLS.S30.a.B05", "HLS.L30.a.B04", "HLS.L30.a.B05"):
        write_raster(tmp_path / f"{name}.tif", create_row_pixels([1], dtype="int16"))
    layer = {"files": "{scene}.{band}.tif", "preset": "hls", "quality": "none"}
    assert len(open_layers(tmp_path, image=layer | {"bands": "B04"}).scenes) == 2
    with pytest.raises(geoload.GeoloadError, match="B05 are not the same wavelengths"):
        open_layers(tmp_path, image=layer | {"bands": ["B04", "B05"]})
