"""Nulls, merge keys, escapes and size limits in a config."""

from pathlib import Path

import numpy as np
import pytest
import yaml

import geoload
from geoload.config.yaml_nodes import compose_document
from tests.support.catalogs import read_physical_image
from tests.support.imagery import write_raster
from tests.support.samples import read_scene

PIXELS = np.array([[[0, 4]]], "uint8")


def open_config(directory, text):
    write_raster(directory / "a.tif", PIXELS, nodata=0)
    (directory / "config.yaml").write_text(text)
    return geoload.open(directory / "config.yaml")


@pytest.mark.parametrize("null", ["null", "NULL", "~", ""])
def test_null_optional_key_has_its_default(tmp_path, null):
    top_keys = ["name", "root", "scenes", "classes", "label_kind", "crs", "resolution", "split", "mosaic", "stats"]
    layer_keys = ["stac", "kind", "preset", "bands", "scale", "derive", "ignore", "burn", "background", "all_touched"]
    lines = [f"{key}: {null}" for key in top_keys]
    lines += ["layers:", "  image:", "    files: a.tif"]
    lines += [f"    {key}: {null}" for key in layer_keys]
    tileset = open_config(tmp_path, "\n".join(lines))
    assert tileset.name == "config"
    np.testing.assert_array_equal(read_physical_image(tileset), PIXELS)


def test_null_disables_nodata_and_quoted_null_is_a_string(tmp_path):
    tileset = open_config(tmp_path, "name: 'null'\nroot: ~\nlayers: {image: {files: a.tif, nodata: null, quality: ~}}")
    assert tileset.name == "null"
    assert read_scene(tileset)["valid"].all()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("layers:\n  image: &a {files: a.tif, scale: 2}\n  after: {<<: *a, offset: 1}", 9),
        ("layers:\n  image: &a {files: a.tif, scale: 2}\n  after: {scale: 3, <<: *a}", 12),
        ("layers:\n  image: &a {files: a.tif, scale: 2}\n  after: {<<: *a, scale: null}", 4),
        ("x: &x {scale: 5}\nlayers:\n  image: &a {files: a.tif, scale: 2}\n  after: {<<: [*x, *a]}", 20),
        ("x: &x {scale: 5}\ny: &y {<<: *x, files: a.tif}\nlayers:\n  image: *y\n  after: {<<: *y}", 20),
    ],
)
def test_merge_keys_follow_the_yaml_specification(tmp_path, text, expected):
    sample = read_scene(open_config(tmp_path, text), "none")
    assert sample["after"][0, 0, 1] == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("layers:\n  image:\n    files: a.tif\n    quality:", "line 4: .*quality has no value. Write `none`"),
        ("scens: null\nlayers: {image: {files: a.tif}}", "unknown key 'scens'"),
        ("layers: {image: {<<: a.tif}}", "`<<` merges only mappings"),
        (r'layers: {image: {files: "data\train\a.tif"}}', "a backslash in double quotes"),
        (r'layers: {image: {files: "C:\Users\a.tif"}}', "A backslash in double quotes"),
        (r'layers: {image: {files: "data\{scene}.tif"}}', "A backslash in double quotes"),
        (r'root: "\UFFFFFFFF"', "A backslash in double quotes"),
    ],
)
def test_syntax_error_names_the_cause(tmp_path, text, message):
    with pytest.raises(geoload.ConfigError, match=message):
        open_config(tmp_path, text)


@pytest.mark.parametrize("item", ["a,", "\n- a"])
def test_config_above_the_value_limit_is_rejected_without_parsing(tmp_path, monkeypatch, item):
    monkeypatch.setattr(yaml.BaseLoader, "get_single_node", lambda _: pytest.fail("The config was parsed."))
    with pytest.raises(geoload.ConfigError, match="1,000,000 values"):
        open_config(tmp_path, "classes: " + item * 1_500_000)


@pytest.mark.parametrize("template", ["[{}]", "{{<<: [{}]}}"])
def test_exponential_expansion_of_aliases_and_merge_keys_is_rejected(tmp_path, template):
    lines = ["a0: &a0 {x: 1}"]
    for level in range(1, 12):
        aliases = f"*a{level - 1}, " * 30
        lines.append(f"a{level}: &a{level} {template.format(aliases)}")
    with pytest.raises(geoload.ConfigError, match="1,000,000 values, with its aliases expanded"):
        open_config(tmp_path, "\n".join(lines))


def test_comments_do_not_count_toward_the_value_limit(tmp_path):
    items = "a, " * 20
    text = f"# {items}\nlayers: {{image: {{files: a.tif}}}}"
    assert compose_document(text.encode(), Path("config.yaml"), ["layers"], max_value_count=10) is not None
    assert len(open_config(tmp_path, text).scenes) == 1
    with pytest.raises(geoload.ConfigError, match="10 values"):
        compose_document(f"classes: [{items}]".encode(), Path("config.yaml"), ["classes"], max_value_count=10)
