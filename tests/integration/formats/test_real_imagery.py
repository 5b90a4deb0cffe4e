"""Public sample files are read as rasterio and GDAL's programs read them."""

import json

import numpy as np
import pytest
import rasterio
from rasterio.enums import ColorInterp
from rasterio.windows import Window

import geoload
from tests.support.reference import run_gdal
from tests.support.sample_data import SAMPLE_DATA_DIRECTORY, get_sample_path
from tests.support.samples import read_scene

FORMAT_SAMPLES = sorted(
    str(path.relative_to(SAMPLE_DATA_DIRECTORY))
    for path in SAMPLE_DATA_DIRECTORY.glob("formats/*/*")
    if path.suffix in (".tif", ".tiff") and "cint16" not in path.name
)
MULTIBAND_PATTERNS = [
    "real/sen1floods11/S2/*.tif",
    "real/sen1floods11/S1/*.tif",
    "real/hyperspectral_enmap/*SPECTRAL_IMAGE.TIF",
    "real/landsat7_two_dates/*1999*.gtif",
    "real/naip/*downsampled.tif",
    "real/olinda/L7_ETMs.tif",
]
STRIP_HEIGHT = 1024


# Without the sample data, one placeholder case remains, so that its absence is reported.
@pytest.mark.parametrize("relative_path", FORMAT_SAMPLES or ["formats"])
@pytest.mark.filterwarnings("ignore:.*is a document of 3 pages")
def test_tiff_variant_matches_rasterio(relative_path):
    path = get_sample_path(relative_path)
    tileset = geoload.open(path)
    scene = tileset.scenes[0]
    with rasterio.open(path) as raster:
        assert (raster.crs, raster.transform) == (scene.grid.crs, scene.grid.transform)
        band_numbers = [
            band_number
            for band_number, interpretation in enumerate(raster.colorinterp, start=1)
            if interpretation != ColorInterp.alpha
        ]
        strip_step = max(1, raster.height // (4 * STRIP_HEIGHT))
        for top in range(0, raster.height, strip_step * STRIP_HEIGHT):
            window = Window(0, top, raster.width, min(STRIP_HEIGHT, raster.height - top))
            expected = raster.read(band_numbers, window=window, out_dtype="float32")
            valid_mask = (raster.read_masks(band_numbers, window=window) > 0) & np.isfinite(expected)
            sample = tileset.read(scene.id, top, 0, window.height, window.width, "raw")
            assert np.array_equal(sample["image"], np.where(valid_mask, expected, 0))
            assert np.array_equal(sample["valid"], valid_mask.any(axis=0))


def test_complex_values_are_rejected():
    with pytest.raises(geoload.LayoutError, match=r"cint16\.tif: holds complex values.*amplitude"):
        geoload.open(get_sample_path("formats/rioxarray/cint16.tif"))


def test_omitted_pages_of_a_document_are_reported():
    with pytest.warns(geoload.GeoloadWarning, match="is a document of 3 pages"):
        geoload.open(get_sample_path("formats/image-tiff/*multipage*"))


def test_scale_and_offset_tags_give_physical_values():
    path = get_sample_path("formats/rio-tiler/cog_scale.tif")
    with rasterio.open(path) as raster:
        scales = np.reshape(raster.scales, (-1, 1, 1))
        offsets = np.reshape(raster.offsets, (-1, 1, 1))
        expected = raster.read(masked=True) * scales + offsets
    np.testing.assert_allclose(read_scene(geoload.open(path), "none")["image"], expected.filled(0), rtol=3e-7)


@pytest.mark.parametrize("pattern", MULTIBAND_PATTERNS)
def test_statistics_match_gdalinfo(pattern):
    (path,) = get_sample_path("").glob(pattern)
    stats = geoload.open(path).stats()
    bands = json.loads(run_gdal("gdalinfo", "-stats", "-json", path))["bands"]
    assert len(bands) == len(stats.mean)
    for index, band in enumerate(bands):
        tags = band.get("metadata", {}).get("", {})
        actual = [stats.mean[index], stats.std[index], stats.min[index], stats.max[index]]
        expected = [float(tags.get(f"STATISTICS_{key}", "nan")) for key in ("MEAN", "STDDEV", "MINIMUM", "MAXIMUM")]
        np.testing.assert_allclose(actual, expected, rtol=1e-9)


def test_empty_hyperspectral_bands_do_not_invalidate_the_others(open_with_backend):
    tileset = open_with_backend(get_sample_path("real/hyperspectral_enmap/*SPECTRAL_IMAGE.TIF"))
    is_empty = tileset.stats().count == 0
    assert is_empty.sum() == 22
    for normalize in ("zscore", "percentile"):
        sample = read_scene(tileset, normalize)
        assert sample["valid"].all()
        assert np.isfinite(sample["image"]).all()
        assert not sample["image"][is_empty].any()


def test_directory_of_chips_streams_each_file_once(open_with_backend):
    directory = get_sample_path("real/eurosat_ms")
    dataset = geoload.TileDataset(open_with_backend(directory), normalize="raw")
    streamed_paths = []
    for batch in geoload.TileStream(dataset, batch_size=32, shuffle=True):
        for image, scene_index in zip(batch["image"], batch["scene"], strict=True):
            path = directory / f"{dataset.tileset.scenes[scene_index].id}.tif"
            streamed_paths.append(path)
            with rasterio.open(path) as raster:
                np.testing.assert_array_equal(image, raster.read())
    assert sorted(streamed_paths) == sorted(directory.glob("*/*.tif"))


@pytest.mark.parametrize(
    "name", ["bigearthnet", "landsat8_c2_l2", "s2_l2a_cog_scl", "s2_l2a_majortom", "sen1floods11", "timeseries_cbers"]
)
def test_directory_of_band_files_or_labels_needs_a_config(name):
    with pytest.raises(geoload.GeoloadError, match="`geoload init`"):
        geoload.open(get_sample_path(f"real/{name}"))
