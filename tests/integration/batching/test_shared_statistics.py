"""Image layers with the same bands share normalization parameters, which preserves a change between them."""

import io

import numpy as np
import pytest

import geoload
from geoload.tileset.export.store_writer import write_store
from tests.support.imagery import create_noise, write_layers_config, write_raster
from tests.support.network import send_request
from tests.support.samples import read_scene

BANDS = ["B02", "B03", "B04"]
BEFORE = create_noise((3, 16, 16), high=2000)
AFTER = BEFORE + 1500


def create_source(directory, after=AFTER, bands=BANDS, image_settings=None, **after_settings):
    write_raster(directory / "pre.tif", BEFORE, descriptions=bands)
    write_raster(directory / "post.tif", after, descriptions=bands)
    image = {"files": "pre.tif", **(image_settings or {})}
    return write_layers_config(directory, image=image, after={"files": "post.tif", **after_settings})


def compute_zscores(pixels, reference):
    return (pixels - reference.mean(axis=(1, 2), keepdims=True)) / reference.std(axis=(1, 2), keepdims=True)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


def test_every_mode_preserves_the_change_between_layers(tmp_path, open_with_backend):
    tileset = open_with_backend(create_source(tmp_path))
    low, high = np.percentile(BEFORE, [2, 98], axis=(1, 2), keepdims=True)
    expected_by_mode = {
        "zscore": compute_zscores(AFTER, BEFORE),
        "minmax": (AFTER - BEFORE.min(axis=(1, 2), keepdims=True)) / np.ptp(BEFORE, axis=(1, 2), keepdims=True),
        "percentile": (AFTER - low) / (high - low),
    }
    for mode, expected in expected_by_mode.items():
        assert_close(read_scene(tileset, mode)["after"], expected)
        assert_close(read_scene(tileset, mode, bands=["B02", "after.B02"], layers=[])["image"][1], expected[0])


def test_a_float_store_and_the_tile_route_share_statistics(tmp_path, serve_source):
    source = create_source(tmp_path)
    write_store(geoload.open(source), tmp_path / "store", values="float32")
    expected = compute_zscores(AFTER, BEFORE)
    assert_close(read_scene(geoload.open(tmp_path / "store"), "zscore")["after"], expected)
    assert_close(np.load(io.BytesIO(send_request(f"{serve_source(source)}/tiles/0.npy?layer=after").data)), expected)


def test_provided_parameters_apply_to_both_layers(tmp_path):
    tileset = geoload.open(create_source(tmp_path))
    parameters = {"mean": {"B03": 1000}, "std": {"B03": 500}}
    sample = read_scene(tileset, parameters, bands=["B03", "after.B03"])
    expected = compute_zscores(AFTER, BEFORE)
    expected[1] = (AFTER[1] - 1000.0) / 500
    assert_close(sample["image"][1], expected[1])
    assert_close(sample["after"], expected)


def test_a_saved_normalization_keeps_separate_parameters(tmp_path):
    saved = geoload.TileDataset(create_source(tmp_path, share_stats="none")).normalization
    tileset = geoload.open(create_source(tmp_path))
    expected = compute_zscores(AFTER, AFTER)
    assert_close(read_scene(tileset, saved)["after"], expected)
    assert_close(read_scene(tileset, saved, bands=["B02", "after.B02"], layers=[])["image"][1], expected[0])


def test_a_float_store_keeps_separate_parameters(tmp_path):
    parameters = {"mean": dict.fromkeys(BANDS, 1000), "std": dict.fromkeys(BANDS, 500)}
    separate_parameters = parameters | {
        "layers": {"after": {"mean": dict.fromkeys(BANDS, 2000), "std": parameters["std"]}}
    }
    write_store(
        geoload.open(create_source(tmp_path)), tmp_path / "store", values="float32", normalize=separate_parameters
    )
    assert_close(read_scene(geoload.open(tmp_path / "store"), parameters)["after"], (AFTER - 2000.0) / 500)


@pytest.mark.parametrize(
    ("options", "is_shared"),
    [
        ({"after": AFTER.astype("float32")}, True),
        ({"after": AFTER.astype("int16")}, True),
        ({"bands": None, "share_stats": "image"}, True),
        ({"share_stats": "none"}, False),
        ({"image_settings": {"share_stats": "none"}}, False),
        ({"bands": None}, False),
        ({"bands": ["Band 1", "Band 2", "Band 3"]}, False),
        ({"after": (AFTER // 16).astype("uint8")}, False),
        ({"after": (AFTER / 10_000).astype("float32")}, False),
        ({"scale": 0.0001}, False),
        ({"derive": {"B02": "2 * B02"}}, False),
    ],
)
def test_sharing_depends_on_bands_units_and_share_stats(tmp_path, options, is_shared):
    after = options.get("after", AFTER)
    actual = read_scene(geoload.open(create_source(tmp_path, **options)), "zscore")["after"]
    assert_close(actual, compute_zscores(after, BEFORE if is_shared else after))


def test_the_first_layer_can_use_the_statistics_of_another(tmp_path):
    sample = read_scene(geoload.open(create_source(tmp_path, image_settings={"share_stats": "after"})), "zscore")
    assert_close(sample["image"], compute_zscores(BEFORE, AFTER))
    assert_close(sample["after"], compute_zscores(AFTER, AFTER))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"share_stats": "imag"}, "Did you mean 'image'"),
        ({"share_stats": "after"}, "not another image layer"),
        ({"share_stats": "image", "kind": "values"}, "only to `kind: image`"),
        ({"share_stats": "image", "image_settings": {"share_stats": "after"}}, "cycle"),
        ({"share_stats": "image", "image_settings": {"exclude": ["B04"]}}, "no statistics for the bands B04"),
    ],
)
def test_an_invalid_share_stats_is_rejected(tmp_path, options, message):
    with pytest.raises(geoload.ConfigError, match=f"share_stats.*{message}"):
        geoload.open(create_source(tmp_path, **options))
