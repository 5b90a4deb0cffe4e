"""A saved normalization is rejected on data in other units, and accepted on other land cover in the same units."""

import json
import math

import numpy as np
import pytest
import rasterio
from affine import Affine

import geoload
from tests.support.imagery import create_noise, write_layers_config, write_raster
from tests.support.network import send_request
from tests.support.samples import read_scene
from tests.support.stored_files import list_packs

DIGITAL_NUMBERS = create_noise((4, 16, 16), high=3000)
REFLECTANCE = (DIGITAL_NUMBERS / 10_000).astype("float32")
BYTES = (DIGITAL_NUMBERS // 12).astype("uint8")
RELEASED_KEYS = ("bands", "mean", "std", "units", "mode", "source_numbers", "pixel_size")
METERS_PER_FOOT = 1200 / 3937


def get_normalization(source, is_released=False, **options):
    """Return a dataset's normalization after a JSON round trip, or with `is_released` only the last release's keys."""
    saved = json.loads(json.dumps(geoload.TileDataset(source, **options).normalization))
    return {key: saved[key] for key in RELEASED_KEYS} if is_released else saved


def compute_zscores(pixels, reference):
    reference = reference.astype(float)
    return (pixels - reference.mean(axis=(1, 2), keepdims=True)) / reference.std(axis=(1, 2), keepdims=True)


def predict_inputs(source, output_directory, normalize, **options):
    options |= {"size": 32, "overlap": 0, "output": "values", "progress": lambda *arguments: None}
    return geoload.predict(lambda image: image, source, output_directory, normalize=normalize, **options)


def write_grid(path, pixel_size, crs="EPSG:32633", origin=(300_000, 5_000_000)):
    transform = Affine(pixel_size, 0, origin[0], 0, -pixel_size, origin[1])
    return write_raster(path, DIGITAL_NUMBERS, crs=crs, transform=transform)


def write_web_mercator(path, pixel_size, latitude):
    northing = 6_378_137 * math.asinh(math.tan(math.radians(latitude)))
    return write_grid(path, pixel_size, "EPSG:3857", (0, northing))


@pytest.mark.parametrize("is_released", [False, True])
@pytest.mark.parametrize(
    ("training_pixels", "pixels"),
    [
        (REFLECTANCE, DIGITAL_NUMBERS),
        (DIGITAL_NUMBERS, REFLECTANCE),
        (BYTES, DIGITAL_NUMBERS),
        (DIGITAL_NUMBERS, BYTES),
        (BYTES, REFLECTANCE),
        (REFLECTANCE, BYTES),
        (REFLECTANCE[:1], DIGITAL_NUMBERS[:1]),
    ],
    ids=lambda pixels: f"{len(pixels)}x{pixels.dtype}",
)
def test_other_units_are_rejected_until_overridden(tmp_path, training_pixels, pixels, is_released):
    saved = get_normalization(write_raster(tmp_path / "train.tif", training_pixels), is_released)
    tileset = geoload.open(write_raster(tmp_path / "new.tif", pixels))
    with pytest.raises(geoload.ArgumentError, match='"check_values": false'):
        read_scene(tileset, saved)
    dataset = geoload.TileDataset(tileset, normalize=saved | {"check_values": False})
    actual = read_scene(tileset, dataset.normalization)["image"]
    np.testing.assert_allclose(actual, compute_zscores(pixels, training_pixels), rtol=1e-4, atol=1e-4)


def test_every_entry_point_rejects_other_units(tmp_path, open_with_backend, serve_source):
    saved = get_normalization(write_raster(tmp_path / "train.tif", REFLECTANCE))
    path = write_raster(tmp_path / "new/a.tif", DIGITAL_NUMBERS)
    with pytest.raises(geoload.ArgumentError, match="not in the units"):
        geoload.TileDataset(open_with_backend(path), normalize=saved)
    with pytest.raises(geoload.ArgumentError, match="not in the units"):
        predict_inputs(open_with_backend(path), tmp_path / "maps", saved)
    body = {"windows": [[0, 0, 0]], "height": 8, "width": 8, "normalize": saved}
    assert b"not in the units" in send_request(f"{serve_source(path)}/batch", json=body).data


@pytest.mark.parametrize("unit", [1, 0.0001])
def test_other_land_cover_in_the_same_units_is_accepted(tmp_path, unit):
    spectra = {
        "water": ([300, 200, 60, 15], 10),
        "forest": ([250, 450, 300, 3200], 100),
        "desert": ([1500, 2500, 3800, 4500], 50),
        "snow": ([9500, 9400, 9300, 8500], 300),
        "cloud": ([6000, 6000, 6000, 6500], 2500),
    }
    scenes = {}
    for name, (means, spread) in spectra.items():
        pixels = np.reshape(means, (4, 1, 1)) + np.random.default_rng(0).integers(-spread, spread, (4, 4, 4))
        pixels = (pixels * unit).astype("uint16" if unit == 1 else "float32")
        scenes[name] = pixels, geoload.open(write_raster(tmp_path / f"{name}.tif", pixels))
    for training_pixels, training_tileset in scenes.values():
        for is_released in (False, True):
            saved = get_normalization(training_tileset, is_released)
            for pixels, tileset in scenes.values():
                expected = compute_zscores(pixels, training_pixels)
                np.testing.assert_allclose(read_scene(tileset, saved)["image"], expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("training_pixels", "dtype"), [(BYTES, "uint16"), (BYTES, "float32"), (DIGITAL_NUMBERS, "float32")]
)
def test_the_same_values_in_another_dtype_are_accepted(tmp_path, training_pixels, dtype):
    saved = get_normalization(write_raster(tmp_path / "train.tif", training_pixels))
    actual = read_scene(geoload.open(write_raster(tmp_path / "new.tif", training_pixels.astype(dtype))), saved)["image"]
    np.testing.assert_allclose(actual, compute_zscores(training_pixels, training_pixels), atol=1e-5)


def test_min_and_max_of_data_with_outliers_fit_that_data(tmp_path):
    write_raster(tmp_path / "a.tif", np.where(DIGITAL_NUMBERS > 2900, np.float32(1e5), REFLECTANCE))
    path = write_raster(tmp_path / "b.tif", REFLECTANCE)
    assert read_scene(geoload.open(path), get_normalization(tmp_path, normalize="minmax"))["image"].max() < 1e-5


def test_a_missing_derive_is_rejected(tmp_path, open_with_backend):
    path = write_raster(tmp_path / "a.tif", REFLECTANCE[:2], descriptions=["VV", "VH"])
    source = write_layers_config(
        tmp_path, image={"files": "a.tif", "derive": {"VV": "10 * log10(VV)", "VH": "10 * log10(VH)"}}
    )
    saved = get_normalization(open_with_backend(source))
    with pytest.raises(geoload.ArgumentError, match=r"'VV'.* not derived.*remove `derive`"):
        read_scene(open_with_backend(path), saved)
    with pytest.raises(geoload.ArgumentError, match="decibels"):
        read_scene(open_with_backend(path), get_normalization(source, is_released=True))
    decibels = 10 * np.log10(REFLECTANCE[:2])
    del saved["sources"]["image"]["derive"]
    actual = read_scene(
        open_with_backend(write_raster(tmp_path / "b.tif", decibels, descriptions=["VV", "VH"])), saved
    )["image"]
    np.testing.assert_allclose(actual, compute_zscores(decibels, decibels), atol=1e-4)


def test_unnamed_bands_must_have_the_same_count(tmp_path):
    saved = get_normalization(write_raster(tmp_path / "four.tif", DIGITAL_NUMBERS))
    tileset = geoload.open(write_raster(tmp_path / "eight.tif", np.concatenate([DIGITAL_NUMBERS] * 2)))
    with pytest.raises(geoload.ArgumentError, match=r"4 bands.* has 8 without names.*remove `band_count`"):
        read_scene(tileset, saved)
    del saved["sources"]["image"]["band_count"]
    assert len(read_scene(tileset, saved)["image"]) == 4


def test_landsat_7_accepts_only_the_landsat_8_bands_of_the_same_wavelength(tmp_path, open_with_backend):
    bands = ["SR_B2", "SR_B3", "SR_B7", "nir"]
    tilesets = {
        name: open_with_backend(write_raster(tmp_path / f"{name}_L2SP_190026.tif", DIGITAL_NUMBERS, descriptions=bands))
        for name in ("LC08", "LC09", "LE07")
    }
    saved = get_normalization(tilesets["LC08"])
    with pytest.raises(geoload.ArgumentError, match=r"SR_B2, SR_B3 are other wavelengths.*remove `sensor`"):
        read_scene(tilesets["LE07"], saved)
    actual = read_scene(tilesets["LE07"], saved, bands=bands[2:])["image"]
    np.testing.assert_array_equal(actual, read_scene(tilesets["LC09"], saved)["image"][2:])


def test_pixel_sizes_are_compared_on_the_ground(tmp_path, open_with_backend):
    saved = get_normalization(open_with_backend(write_grid(tmp_path / "train.tif", 1)))
    state_plane = {"crs": "EPSG:2263", "origin": (1_000_000, 200_000)}
    for path, size_text in [
        (write_grid(tmp_path / "feet.tif", 1, **state_plane), "0.30"),
        (write_web_mercator(tmp_path / "mercator.tif", 1, 60), "0.49"),
    ]:
        with pytest.raises(geoload.ArgumentError, match=f"pixels of {size_text}.* trained on 1 x 1 m.*`pixel_size`"):
            geoload.TileDataset(open_with_backend(path), normalize=saved)
        geoload.TileDataset(path, normalize={key: value for key, value in saved.items() if key != "pixel_size"})
    one_meter_path = write_grid(tmp_path / "new/meter.tif", 1 / METERS_PER_FOOT, **state_plane)
    for normalize in (saved, {key: saved[key] for key in RELEASED_KEYS}):
        geoload.TileDataset(open_with_backend(one_meter_path), normalize=normalize)
        predict_inputs(one_meter_path, tmp_path / "maps", normalize)


def test_the_same_grid_at_another_latitude_is_accepted(tmp_path):
    saved = get_normalization(write_web_mercator(tmp_path / "train.tif", 1, 45))
    assert predict_inputs(write_web_mercator(tmp_path / "new/a.tif", 1, 55), tmp_path / "maps", saved)


def test_training_on_several_pixel_sizes_saves_their_range(tmp_path):
    write_grid(tmp_path / "train/a.tif", 10)
    write_grid(tmp_path / "train/b.tif", 10.2)
    saved = get_normalization(tmp_path / "train")
    write_grid(tmp_path / "new/coarse.tif", 10.1)
    write_grid(tmp_path / "new/fine.tif", 0.3)
    tileset = geoload.open(tmp_path / "new")
    message = "'fine': has pixels of 0.3 x 0.3 m .* 10 x 10 to 10.2 x 10.2 m"
    with pytest.raises(geoload.ArgumentError, match=message):
        geoload.TileDataset(tileset, normalize=saved)
    with pytest.raises(geoload.ArgumentError, match=message):
        read_scene(tileset, saved, scene=1)
    with pytest.raises(geoload.ArgumentError, match=f"{message}. Pass `resample`"):
        predict_inputs(tmp_path / "new", tmp_path / "maps", saved)
    assert read_scene(tileset, saved, scene=0)["valid"].all()


def test_resample_gives_the_training_size_on_the_ground_and_leaves_the_cache_empty(tmp_path, cache_directory):
    saved = get_normalization(write_grid(tmp_path / "train.tif", 1))
    training_packs = list_packs(cache_directory)
    path = write_grid(tmp_path / "new/feet.tif", 1, "EPSG:2263", (1_000_000, 200_000))
    (map_path,) = predict_inputs(path, tmp_path / "maps", saved, resample=True)
    with rasterio.open(map_path) as raster:
        np.testing.assert_allclose(raster.res, 1 / METERS_PER_FOOT, rtol=0.005)
    assert list_packs(cache_directory) == training_packs


def test_values_are_sampled_once(tmp_path, decode_calls, cache_directory):
    tileset = geoload.open(write_raster(tmp_path / "a.tif", create_noise((1, 600, 600), high=9000)))
    for mean in (4000, 5000):
        geoload.TileDataset(tileset, normalize={"mean": {"1": mean}, "std": {"1": 3000}})
    assert [len(windows) for _, _, windows in decode_calls] == [9, 1]  # for untagged fill, and for the units
    assert not list_packs(cache_directory)


@pytest.mark.parametrize(
    "changes",
    [
        {"pixel_size": "10 m"},
        {"ground_pixel_size_range": [10, [10]]},
        {"sources": []},
        {"sources": {"image": {"derive": "VV"}}},
        {"check_values": "no"},
    ],
)
def test_error_names_a_malformed_field(tmp_path, changes):
    path = write_raster(tmp_path / "a.tif", DIGITAL_NUMBERS)
    with pytest.raises(geoload.ArgumentError, match=rf"normalize\['{next(iter(changes))}'\]"):
        read_scene(geoload.open(path), get_normalization(path) | changes)


@pytest.mark.parametrize(
    ("content", "size", "message"),
    [
        ("{}", 2_000_000_000, "limit of 4 MiB"),
        ("[" * 1_000_000, None, "limit of 16 levels"),
        ('{"mean": ' + "[" * 100 + "0" + "]" * 100 + "}", None, "limit of 16 levels"),
        ("[1, 2]", None, "must be an object"),
    ],
    ids=["large", "unterminated", "nested", "list"],
)
def test_a_file_beyond_the_limits_is_rejected(tmp_path, content, size, message):
    path = tmp_path / "parameters.json"
    with path.open("w") as file:
        file.write(content)
        file.truncate(size)  # The file is sparse.
    with pytest.raises(geoload.ArgumentError, match=message) as error_info:
        geoload.TileDataset(write_raster(tmp_path / "a.tif", BYTES), normalize=path)
    assert error_info.value.path == str(path)
