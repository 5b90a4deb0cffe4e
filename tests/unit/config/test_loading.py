"""The encodings of a config, its overrides of the files' tags, and the errors for invalid keys."""

import numpy as np
import pytest

import geoload
from tests.support.catalogs import create_row_pixels, read_physical_image
from tests.support.imagery import write_raster, write_yaml_config
from tests.support.samples import read_scene

VALID_CONFIG = "layers:\n  image:\n    files: a.tif\n    bands: [red, 010, NO]\n    scale: 1e-4\n    nodata: 0\n"


@pytest.fixture
def directory(tmp_path):
    """Return a directory with a three-band raster that has nodata and scale tags."""
    pixels = create_row_pixels([10000, 0], [20000, 5], [30000, 0])
    write_raster(tmp_path / "a.tif", pixels, nodata=5, scales=[2] * 3)
    return tmp_path


@pytest.mark.parametrize(
    "content",
    [VALID_CONFIG.encode(), VALID_CONFIG.replace("\n", "\r\n").encode("utf-8-sig"), VALID_CONFIG.encode("utf-16")],
)
def test_config_overrides_tags_in_every_encoding(directory, content):
    (directory / "c.yml").write_bytes(content)
    tileset = geoload.open(directory / "c.yml")
    assert tileset.name == "c"
    assert tileset.layers["image"].bands == ["red", "010", "NO"]
    np.testing.assert_allclose(read_physical_image(tileset)[:, 0], [[1, 0], [2, 0], [3, 0]], rtol=1e-6)


def test_scale_offset_and_nodata_select_bands_by_name_or_glob(directory):
    layer = "{files: a.tif, bands: [B4, B5, T], scale: {t: 1, '*': 2.75e-5}, offset: {'B*': -0.2}, nodata: {b05: null}}"
    actual = read_physical_image(geoload.open(write_yaml_config(directory, layer)))[:, 0]
    expected = [[0.075, -0.2], [0.35, 5 * 2.75e-5 - 0.2], [30000, 0]]
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_single_layer_has_the_sample_key_image_regardless_of_its_name(directory, open_with_backend):
    (directory / "c.yaml").write_text("name: mine\nlayers: {optical: {files: a.tif}}")
    tileset = open_with_backend(directory / "c.yaml")
    assert tileset.name == "mine"
    assert list(tileset.layers) == ["optical"]
    assert read_scene(tileset)["image"][0, 0, 0] == 10000
    assert tileset.stats().max[0] == 20000


@pytest.mark.parametrize(
    ("old_text", "new_text", "message"),
    [
        ("files", "file", "line 3: unknown key 'file'. Did you mean 'files'"),
        ("layers", "layer", "line 1: unknown key 'layer'. Did you mean 'layers'"),
        ("    files: a.tif\n", "", "line 2: layers.image: needs either `files` or `stac`"),
        ("1e-4", "0,0001", "line 5: layers.image.scale is '0,0001'.*number"),
        ("1e-4", "0", "scale 0.0"),
        ("1e-4", "{rde: 1}", "'rde' matches no band. Did you mean 'red'"),
        ("nodata: 0", "nodata: -9999", "no uint16 pixel can equal"),
        ("nodata: 0", "scale: 2", "line 6: the key 'scale' appears twice"),
        ("010, NO", "green", "has 3 bands, but the config's `bands` names 2"),
        ("010", "RED", "line 4: .*same name"),
        ("a.tif", "*.tif", "not valid YAML.*quote globs"),
        ("  image:", "  radar: {files: a.tif}\n  image:", "line 3: layers.image: a sample needs this name"),
        ("  image:", "  ../up:", "line 2.*pattern"),
        ("[red, 010, NO]", "&a [*a]", "more than 16 levels"),
        ("nodata: 0", "resampling: bilnear", "line 6: layers.image.resampling is 'bilnear'. Did you mean 'bilinear'"),
        ("nodata: 0", "preset: sentinel2-l2a", "line 6: .*Did you mean 'sentinel-2-l2a'"),
        ("nodata: 0", "quality: {band: NO, drops: [1]}", "line 6: unknown key 'drops'. Did you mean 'drop'"),
        ("nodata: 0", "quality: {band: N0, drop: [1]}", "line 6: layers.image.quality.band: there is no band 'N0'"),
        ("nodata: 0", "quality: {band: NO}", "line 6: .*masks nothing"),
        ("nodata: 0", "derive: {X: rde * 2}", "line 6: layers.image.derive.X: .* Did you mean 'red'"),
        ("nodata: 0", "derive: {X: (4 - 3) / 2}", "line 6: .*uses no band"),
        ("nodata: 0", "derive: {X: \"__import__('os').getpid()\"}", "line 6: .*is not allowed"),
        ("nodata: 0", "derive: {X: red.real}", "line 6: .*is not allowed"),
        ("nodata: 0", "exclude: [rde]", "line 6: .*Did you mean 'red'"),
        ("nodata: 0", "offset: {offset}", "line 6: .*in quotes"),
        ("nodata: 0", 'offset: "{offset}"', "line 6: .*needs a `scenes` table"),
        ("nodata: 0", "background: 0", "line 6: .*only to vector files"),
        ("nodata: 0", "kind: classes", "line 2: .*imagery first"),
        ("a.tif", "{scene}.tif", "line 3: is not valid YAML.*quote globs and templates"),
        ("a.tif", '"{scen}.tif"', "line 3: .*Did you mean 'scene'"),
        ("layers:", "crs: EPSG:0\nlayers:", "line 1: crs is 'EPSG:0', which is not a CRS"),
        ("layers:", "resolution: 5000\nlayers:", "line 1: resolution: .* would be 0 x 0 px"),
        ("layers:", "classes: [a, b]\nlayers:", "line 1: classes: applies to scene labels"),
        (VALID_CONFIG, VALID_CONFIG + "  mask: {files: a.shp}", "line 7: .*Add `burn: 1`"),
        (VALID_CONFIG, VALID_CONFIG + "  mask: {files: a.shp, attribute: c}", "line 7: .*needs `background`"),
        (
            VALID_CONFIG,
            VALID_CONFIG + "  mask: {files: a.tif, resampling: cubic}",
            "line 7: .*would interpolate between class values",
        ),
        (VALID_CONFIG, "", "'layers' is missing"),
        (VALID_CONFIG, "- a.tif", "key: value"),
    ],
)
def test_error_names_the_key_and_the_fix(directory, old_text, new_text, message):
    (directory / "c.yaml").write_text(VALID_CONFIG.replace(old_text, new_text))
    with pytest.raises(geoload.GeoloadError, match=message):
        geoload.open(directory / "c.yaml")
