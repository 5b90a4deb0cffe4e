"""Each sample dataset, opened by its config in `configs/`, matches rasterio, gdalwarp and gdal_rasterize."""

import functools
import json
from datetime import UTC, datetime

import numpy as np
import pytest
import rasterio

import geoload
from tests.support.reference import read_masked, run_gdal_rasterize, run_gdalwarp
from tests.support.sample_data import get_sample_path
from tests.support.samples import assert_matches_masked, read_scene

L2A_BANDS = ["B01", "B02", "B03", "B04", "B05", "B06", "B07", "B08", "B8A", "B09", "B11", "B12"]
REFLECTANCE_SCALE = 1e-4
ROUNDING_TOLERANCE = 0.501 * REFLECTANCE_SCALE  # A resampled band keeps its integer dtype.


def find_samples(pattern):
    return sorted(get_sample_path("real").glob(pattern))


def find_sample(pattern):
    (path,) = find_samples(pattern)
    return path


def read_sample(pattern):
    return read_masked(find_sample(pattern))


def assert_stats_match(stats, images, tolerance=0.0):
    """Compare `stats` with those of all `images`, which are masked (band, y, x) arrays."""
    values = np.ma.concatenate([image.reshape(len(image), -1) for image in images], axis=1).astype("float64")
    np.testing.assert_array_equal(stats.count, values.count(axis=1))
    for name in ("mean", "std", "min", "max"):
        expected = getattr(values, name)(axis=1).filled(np.nan)
        np.testing.assert_allclose(getattr(stats, name), expected, rtol=1e-6, atol=tolerance, err_msg=name)


def assert_scenes_match(tileset, expected_images, tolerance=0.0):
    """Compare the physical values, validity and statistics of all scenes with masked ([time,] band, y, x) arrays."""
    assert len(tileset.scenes) == len(expected_images)
    frames = []
    for scene_index, expected in enumerate(expected_images):
        sample = read_scene(tileset, "none", scene_index)
        assert_matches_masked(sample["image"], expected, tolerance + 1e-7)
        np.testing.assert_array_equal(sample["valid"], ~np.ma.getmaskarray(expected).all(axis=-3))
        frames.extend(expected if expected.ndim == 4 else [expected])
    assert_stats_match(tileset.stats(), frames, tolerance)


def mask_pixels(image, is_masked):
    return np.ma.masked_where(np.broadcast_to(is_masked, image.shape), image)


@functools.cache
def warp_l2a_bands(path_prefix, grid):
    """Return the reflectances of the files `<path_prefix><band>.tif` on `grid`."""
    bands = [run_gdalwarp(f"{path_prefix}{band}.tif", grid, "bilinear") for band in L2A_BANDS]
    return np.ma.concatenate(bands) * REFLECTANCE_SCALE


def test_majortom_bands_are_resampled_and_cloud_masked(open_with_backend, copy_shipped_config):
    tileset = open_with_backend(copy_shipped_config("s2_l2a_majortom"))
    directory = find_sample("s2_l2a_majortom/*")
    scene = tileset.scenes[0]
    assert (scene.id, scene.grid.height, tileset.layers["image"].bands) == (directory.name, 1068, L2A_BANDS)
    expected = mask_pixels(warp_l2a_bands(f"{directory}/", scene.grid), read_masked(directory / "cloud_mask.tif") > 0)
    assert_scenes_match(tileset, [expected], ROUNDING_TOLERANCE)
    np.testing.assert_array_equal(read_scene(tileset, bands=["B8"])["image"], read_masked(directory / "B08.tif"))


def test_sentinel2_cogs_have_ndvi_and_are_masked_by_scl(open_with_backend, copy_shipped_config):
    tileset = open_with_backend(copy_shipped_config("s2_l2a_cog_scl"))
    directory = find_sample("s2_l2a_cog_scl/*")
    grid = tileset.scenes[0].grid
    bands = warp_l2a_bands(f"{directory}/", grid)
    red = bands[L2A_BANDS.index("B04")]
    near_infrared = bands[L2A_BANDS.index("B08")]
    ndvi = (near_infrared - red) / (near_infrared + red)
    is_cloud = np.isin(run_gdalwarp(directory / "SCL.tif", grid, "near"), [1, 3, 8, 9, 10])
    assert is_cloud.any()
    assert tileset.layers["image"].bands == [*L2A_BANDS, "NDVI"]
    expected = mask_pixels(np.ma.concatenate([bands, ndvi[np.newaxis]]), is_cloud)
    assert_scenes_match(tileset, [expected], ROUNDING_TOLERANCE)


def test_landsat8_has_reflectance_and_temperature(open_with_backend, copy_shipped_config):
    tileset = open_with_backend(copy_shipped_config("landsat8_c2_l2"))
    reflectances = [read_masked(path) * 2.75e-5 - 0.2 for path in find_samples("landsat8_c2_l2/*SR_B?.TIF")]
    kelvin = read_sample("landsat8_c2_l2/*ST_B10.TIF") * 0.00341802 + 149
    is_fill = (read_sample("landsat8_c2_l2/*QA_PIXEL.TIF") & 1) == 1
    assert_scenes_match(tileset, [mask_pixels(np.ma.concatenate([*reflectances, kelvin]), is_fill)])
    assert round(tileset.stats().mean[-1]) == 220


def test_scene_without_a_clear_pixel_is_rejected(copy_shipped_config):
    with pytest.raises(geoload.GeoloadError, match=r"all pixels .* are masked.*`quality`"):
        geoload.TileDataset(copy_shipped_config("landsat8_c2_l2", "quality:", "#"))


def test_sen1floods11_has_optical_radar_and_label_layers(open_with_backend, copy_shipped_config):
    tileset = open_with_backend(copy_shipped_config("sen1floods11"))
    labels, radar, optical = map(read_masked, find_samples("sen1floods11/*/*.tif"))
    assert_scenes_match(tileset, [optical * REFLECTANCE_SCALE])
    assert_stats_match(tileset.stats("radar"), [radar])
    sample = read_scene(tileset, "none", bands=["B4", "radar.VH"])
    assert_matches_masked(sample["radar"], radar)
    assert_matches_masked(sample["image"], np.ma.stack([optical[3] * REFLECTANCE_SCALE, radar[1]]))
    np.testing.assert_array_equal(sample["mask"], np.where(labels[0] == -1, -100, labels[0]))
    assert sample["mask"].dtype == np.int64
    assert tileset.layers["mask"].classes == ["land", "water"]


def test_eurosat_is_labeled_by_directory(open_with_backend, copy_shipped_config):
    tileset = open_with_backend(copy_shipped_config("eurosat_ms"))
    path_by_id = {path.stem: path for path in find_samples("eurosat_ms/*/*.tif")}
    scene_paths = [path_by_id[scene.id] for scene in tileset.scenes]
    assert_stats_match(tileset.stats(), [read_masked(path) * REFLECTANCE_SCALE for path in path_by_id.values()])
    dataset = geoload.TileDataset(tileset, bands=["B8A"], normalize="raw")
    images, labels = dataset.to_tensor_dataset("image", "label").tensors
    np.testing.assert_array_equal(images, [read_masked(path)[12:] for path in scene_paths])
    assert tileset.classes == [directory.name for directory in find_samples("eurosat_ms/*")]
    assert [tileset.classes[label] for label in labels] == [path.parent.name for path in scene_paths]


def test_bigearthnet_joins_radar_and_multiple_labels(open_with_backend, copy_shipped_config):
    tileset = open_with_backend(copy_shipped_config("bigearthnet"))
    directory = get_sample_path("real/bigearthnet/S2")
    expected_images = [warp_l2a_bands(f"{directory}/{scene.id}/{scene.id}_", scene.grid) for scene in tileset.scenes]
    assert_scenes_match(tileset, expected_images, ROUNDING_TOLERANCE)
    for metadata_path in find_samples("bigearthnet/S1/*/*.json"):
        metadata = json.loads(metadata_path.read_bytes())
        sample = tileset.read(metadata["corresponding_s2_patch"], 0, 0, 120, 120, "none")
        radar_bands = [read_masked(*metadata_path.parent.glob(f"*_{band}.tif")) for band in ("VV", "VH")]
        assert_matches_masked(sample["radar"], np.concatenate(radar_bands))
        assert sample["label"].dtype == np.float32
        assert [tileset.classes[index] for index in np.flatnonzero(sample["label"])] == sorted(metadata["labels"])


def test_spacenet_buildings_are_rasterized(open_with_backend, copy_shipped_config):
    tileset = open_with_backend(copy_shipped_config("spacenet_atlanta"))
    assert_scenes_match(tileset, [read_sample("spacenet_atlanta/*.tif")[:3]])
    is_building = run_gdal_rasterize(find_sample("spacenet_atlanta/*.geojson"), tileset.scenes[0].grid, "-burn", 1) == 1
    np.testing.assert_array_equal(read_scene(tileset)["mask"], is_building)
    assert is_building.sum() > 10_000


def test_landsat7_is_a_cloud_masked_series_with_vector_labels(open_with_backend, copy_shipped_config):
    tileset = open_with_backend(copy_shipped_config("landsat7_two_dates"))
    series = np.ma.stack([read_masked(path) for path in find_samples("landsat7_two_dates/*.gtif")])
    bands = series[:, :7]
    quality_flags = series[:, 7:]
    assert_scenes_match(tileset, [mask_pixels(bands, np.isin(quality_flags, [2, 4]))])
    sample = read_scene(tileset)
    assert [str(datetime.fromtimestamp(time, UTC).date()) for time in sample["time"]] == ["1999-11-18", "2002-04-16"]
    assert 100 < sample["image"][1, 0][sample["valid"][1]].std() < 110
    assert bands[1, 0].std() > 1900

    labels_path = find_sample("landsat7_two_dates/*.shp")
    expected_mask = np.full((250, 250), -100)
    for class_index, name in enumerate(["barren", "forest", "herbaceous", "urban", "water"]):
        is_class = run_gdal_rasterize(labels_path, tileset.scenes[0].grid, "-burn", 1, "-where", f"class='{name}'") == 1
        expected_mask[is_class] = class_index
    np.testing.assert_array_equal(sample["mask"], expected_mask)


def test_cbers_is_a_cloud_masked_series_of_band_files(open_with_backend, copy_shipped_config):
    tileset = open_with_backend(copy_shipped_config("timeseries_cbers"))
    dates = [path.stem[-10:] for path in find_samples("timeseries_cbers/*B13*")]
    frames = []
    for date in dates:
        bands = [read_masked(path) for path in find_samples(f"timeseries_cbers/*_B*_{date}.tif")]
        is_cloud = sum(read_masked(path) == 4 for path in find_samples(f"timeseries_cbers/*CMASK_{date}.tif"))
        assert np.any(is_cloud) == (date == "2018-04-07")
        frames.append(mask_pixels(np.ma.concatenate(bands) * REFLECTANCE_SCALE, is_cloud))
    assert_scenes_match(tileset, [np.ma.stack(frames)])
    expected_times = [datetime.fromisoformat(f"{date}T00Z").timestamp() for date in dates]
    assert read_scene(tileset)["time"].tolist() == expected_times


def test_enmap_has_all_hyperspectral_bands(open_with_backend, copy_shipped_config):
    tileset = open_with_backend(copy_shipped_config("hyperspectral_enmap", "exclude:", "#"))
    assert_scenes_match(tileset, [read_sample("hyperspectral_enmap/*IMAGE.TIF") * REFLECTANCE_SCALE])


def test_naip_reads_its_alpha_band_as_near_infrared(open_with_backend, copy_shipped_config):
    tileset = open_with_backend(copy_shipped_config("naip"))
    assert tileset.layers["image"].bands == ["R", "G", "B", "NIR"]
    assert_scenes_match(tileset, [np.ma.array(read_masked(path).data) for path in find_samples("naip/*.tif")])


def test_olinda_elevation_is_resampled_onto_the_imagery(open_with_backend, copy_shipped_config):
    tileset = open_with_backend(copy_shipped_config("olinda"))
    assert_scenes_match(tileset, [read_sample("olinda/L7*")])
    heights = run_gdalwarp(find_sample("olinda/*dem*"), tileset.scenes[0].grid)
    assert_matches_masked(read_scene(tileset, "none")["dem"], heights, 1e-4)
    assert_stats_match(tileset.stats("dem"), [heights], 1e-4)


def test_planet_stac_items_are_scenes(open_with_backend, copy_shipped_config):
    tileset = open_with_backend(copy_shipped_config("stac_planet_disaster"))
    expected_images = []
    for scene in tileset.scenes:
        item_path = find_sample(f"stac_planet_disaster/**/{scene.id}.json")
        assets = json.loads(item_path.read_bytes())["assets"]
        asset = assets.get("visual", assets.get("mosaic"))
        with rasterio.open(item_path.parent / asset["href"]) as raster:
            assert (raster.crs, raster.transform) == (scene.grid.crs, scene.grid.transform)
            expected_images.append(np.ma.masked_equal(raster.read(), 0))
    assert len(expected_images) == 5
    assert_scenes_match(tileset, expected_images)
