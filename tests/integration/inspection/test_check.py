"""The errors that `geoload check` finds in generated and in real data."""

import re

import pytest
import rasterio
from affine import Affine

from geoload.inspection.check import check_source
from tests.support.imagery import TRANSFORM, create_noise, write_layers_config, write_raster
from tests.support.processes import run_cli
from tests.support.stored_files import modify_in_place

SHIPPED_CONFIG_NAMES = [
    "bigearthnet",
    "eurosat_ms",
    "hyperspectral_enmap",
    "landsat7_two_dates",
    "landsat8_c2_l2",
    "naip",
    "olinda",
    "s2_l2a_cog_scl",
    "s2_l2a_majortom",
    "sen1floods11",
    "spacenet_atlanta",
    "stac_planet_disaster",
    "timeseries_cbers",
]
# Each scene but the first is named for its defect.
SCENE_IDS = [
    "base",
    "duplicate",
    "truncated",
    "corrupt",
    "two_bands",
    "float",
    "small",
    "unlabeled",
    "shifted",
    "unknown_class",
    "collar",
    "zero_band",
    "fill",
]


def write_defective_image(path, seed):
    """Write an image that has the defect that its file name states, if that is a defect of images."""
    defect = path.stem
    pixels = create_noise((3, 64, 64), "int16", seed=0 if defect == "duplicate" else seed)
    match defect:
        case "collar":
            pixels[:, :, :9] = 0
        case "zero_band":
            pixels[1] = 0
        case "two_bands":
            pixels = pixels[:2]
        case "float":
            pixels = pixels.astype("float32")
        case "small":
            pixels = pixels[:, :60]
    pixels[0, 5, 5] = -9999 if defect == "fill" else 1
    write_raster(path, pixels, compress="deflate")
    if defect == "truncated":
        modify_in_place(path, lambda file: file.truncate(3000))
    elif defect == "corrupt":
        corrupt_second_strip(path)


def corrupt_second_strip(path):
    with rasterio.open(path) as raster:
        strip_offset = int(raster.get_tag_item("BLOCK_OFFSET_0_1", "TIFF", 1))
    with path.open("r+b") as file:
        file.seek(strip_offset)
        file.write(b"\xff" * 100)


def write_defective_labels(path):
    """Write labels that have the defect that their file name states, if that is a defect of labels."""
    defect = path.stem
    if defect == "unlabeled":
        return
    height = 60 if defect == "small" else 64
    class_count = 3 if defect == "unknown_class" else 2
    column_shift = 0.5 if defect == "shifted" else 0
    labels = create_noise((1, height, 64), "uint8", high=class_count + 1) - 1
    write_raster(path, labels, transform=TRANSFORM @ Affine.translation(column_shift, 0))


def test_check_reports_all_errors_in_one_run(tmp_path):
    for seed, scene_id in enumerate(SCENE_IDS):
        write_defective_image(tmp_path / "images" / f"{scene_id}.tif", seed)
        write_defective_labels(tmp_path / "masks" / f"{scene_id}.tif")
    mask_layer = {"files": "masks/{scene}.tif", "classes": ["a", "b"]}
    result = run_cli("check", write_layers_config(tmp_path, image={"files": "images"}, mask=mask_layer))
    _, _, error_section = result.stdout.partition("faults:\n")
    error_lines = error_section.splitlines()
    expected_patterns = [
        r"truncated\.tif: is truncated",
        r"two_bands\.tif: has 2 bands",
        r"float\.tif: has dtype float32",
        r"masks/unlabeled\.tif: scene 'unlabeled' has no file",
        r"not 'small' \(60 x 64\)",
        r"corrupt\.tif: GDAL cannot read",
        "only zeros or nodata in band 2 of scene 'zero_band'",
        "'base', 'duplicate' are duplicates",
        "black collar .* scene 'collar'.*`nodata: 0`",
        "-9999 counts as data in scene 'fill'",
        r"unknown_class\.tif: holds the label values 2",
        r"shifted\.tif: is misaligned .* 0\.5 columns",
    ]
    assert result.returncode == 1, result.stdout + result.stderr
    assert len(error_lines) == len(expected_patterns), result.stdout + result.stderr
    for pattern, line in zip(expected_patterns, error_lines, strict=True):
        assert re.search(pattern, line), result.stdout


def test_check_prints_an_error_of_several_files_once(tmp_path):
    for seed, (scene_id, band_count) in enumerate({"a": 3, "b": 3, "c": 3, "d": 2, "e": 2}.items()):
        write_raster(tmp_path / "images" / f"{scene_id}.tif", create_noise((band_count, 64, 64), seed=seed))
    output = run_cli("check", tmp_path / "images").stdout
    assert "2 faults:" in output
    assert output.count("has 2 bands") == 1
    assert re.search(r"d\.tif: has 2 bands.*\n  The same for \S*e\.tif", output)


@pytest.mark.parametrize(
    ("name", "old_text", "new_text", "expected_pattern"),
    [
        ("stac_planet_disaster", "nodata: 0", "", "black collar .*`nodata: 0`"),
        ("spacenet_atlanta", "[R, G, B]", "[R, G, B, NIR]", "constant value in band NIR.*`exclude`"),
        ("sen1floods11", "# in dB", "\n    derive: {X: 10 * log10(VV)}", "band VV is already in dB.*Remove"),
        ("sen1floods11", "# in dB", "\n    derive: {VH: 10 * log10(VH)}", "band VH is already in dB.*Remove"),
        ("sen1floods11", "classes: [land, water]\n    ignore: [-1]", "", "Put -1 in `ignore`"),
        ("bigearthnet", "offset: 0 ", "offset: -0.1 ", "implausible reflectance.*`offset: 0`"),
        ("eurosat_ms", "0.0001", "0.001", "implausible reflectance.*`scale`"),
        ("hyperspectral_enmap", "exclude:", "#", "no data in bands 127, 128"),
        ("landsat8_c2_l2", "quality:", "#", "all pixels are masked"),
    ],
)
def test_check_finds_an_error_added_to_a_shipped_config(
    copy_shipped_config, name, old_text, new_text, expected_pattern
):
    (error_message,) = check_source(copy_shipped_config(name, old_text, new_text)).faults
    assert re.search(expected_pattern, error_message)


@pytest.mark.parametrize("name", SHIPPED_CONFIG_NAMES)
def test_shipped_config_passes_check(copy_shipped_config, name):
    assert check_source(copy_shipped_config(name)).faults == []
