"""The layers and scenes of the configs that `geoload init` generates."""

import re

import numpy as np
import pytest
from affine import Affine

import geoload
from geoload.inspection.init.generator import generate_config
from geoload.utils.progress import no_progress
from tests.support.imagery import TRANSFORM, write_raster
from tests.support.sample_data import get_sample_path
from tests.support.samples import read_scene


def open_with_suggestions(config_text, config_path):
    """Open a generated config after accepting its examples and its commented suggestions, and setting other keys."""
    config_text = re.sub(r"DECIDE  # .* For example: ", "", config_text)
    for key, value in {"scenes": "null", "offset": "0", "nodata": "none"}.items():
        config_text = config_text.replace(f"{key}: DECIDE", f"{key}: {value}")
    config_path.write_text(re.sub(r"^( +)# ", r"\1", config_text, flags=re.MULTILINE))
    return geoload.open(config_path)


@pytest.mark.parametrize(
    ("name", "expected_undecided_keys", "expected_scene_count", "expected_band_counts"),
    [
        ("bigearthnet", ["scenes", "quality", "offset"], 6, {"image": 12, "radar": 2}),
        ("eurosat_ms", ["scale"], 150, {"image": 13}),
        ("hyperspectral_enmap", ["scale", "quality"], 1, {"image": 224}),
        ("landsat7_two_dates", ["scale", "background"], 1, {"image": 8, "mask": 1}),
        ("landsat8_c2_l2", [], 1, {"image": 8}),
        ("naip", [], 3, {"image": 4}),
        ("olinda", [], 1, {"image": 6, "dem": 1}),
        ("s2_l2a_cog_scl", ["offset"], 1, {"image": 12}),
        ("s2_l2a_majortom", ["quality", "offset"], 1, {"image": 12}),
        ("sen1floods11", ["scale"], 1, {"image": 13, "radar": 2, "mask": 1}),
        ("spacenet_atlanta", [], 1, {"image": 3, "mask": 1}),
        ("stac_planet_disaster", ["nodata"], 5, {"image": 3}),
        ("timeseries_cbers", ["quality", "scale"], 1, {"image": 4}),
    ],
)
def test_init_finds_the_layers_of_real_datasets(
    tmp_path, name, expected_undecided_keys, expected_scene_count, expected_band_counts
):
    config_path = tmp_path / "config.yaml"
    config_text = generate_config(str(get_sample_path(f"real/{name}")), config_path, no_progress).format_yaml()
    assert re.findall(r"^ *([a-z]+): DECIDE", config_text, re.MULTILINE) == expected_undecided_keys
    tileset = open_with_suggestions(config_text, config_path)
    assert len(tileset.scenes) == expected_scene_count
    assert {layer.name: len(layer.bands) for layer in tileset.layers.values()} == expected_band_counts
    assert (tileset.classes is not None) == (name == "eurosat_ms")
    assert (tileset.layers["image"].series is not None) == (name in ("landsat7_two_dates", "timeseries_cbers"))


@pytest.mark.parametrize(
    ("image_template", "label_template"),
    [
        ("images/{}.tif", "masks/{}.tif"),
        ("tile_{}.tif", "tile_{}_mask.tif"),
        ("train é/img_{}.tif", "train é/gt/label_{}.tif"),
        ("train/{0}/chips/a.tif", "train/{0}/labels/a.tif"),
        ("c{}/rgb.tif", "c{}/labels.tif"),
    ],
)
def test_init_pairs_images_with_labels(tmp_path, image_template, label_template):
    data_directory = tmp_path / "data"
    for scene_id in (1, 2, 10):
        transform = TRANSFORM @ Affine.translation(8 * scene_id, 0)
        pixels = np.full((3, 8, 8), scene_id, "uint8")
        write_raster(data_directory / image_template.format(scene_id), pixels, transform=transform)
        write_raster(data_directory / label_template.format(scene_id), pixels[:1], transform=transform)
    config_path = tmp_path / "config.yaml"
    config_text = generate_config(str(data_directory), config_path, no_progress).format_yaml()
    tileset = open_with_suggestions(config_text, config_path)
    samples = [read_scene(tileset, scene=scene_index) for scene_index in range(len(tileset.scenes))]
    assert [(sample["image"][0, 0, 0], sample["mask"][0, 0]) for sample in samples] == [(1, 0), (2, 1), (10, 2)]


@pytest.mark.parametrize("filename", ["b.png", "b.tif.gz", "b.tif.zip", "b.tif.part"])
def test_init_names_rasters_that_cannot_be_read(tmp_path, filename):
    data_directory = tmp_path / "data"
    write_raster(data_directory / "a.tif", np.ones((3, 8, 8), "uint8"))
    (data_directory / filename).touch()
    template = generate_config(str(data_directory), tmp_path / "config.yaml", no_progress)
    assert any(note.startswith(f"These are not TIFF or JPEG 2000: {filename}.") for note in template.notes)
