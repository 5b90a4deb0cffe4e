"""Files that a directory, glob, template or list is intended to include are read or rejected, and never skipped."""

from contextlib import closing

import boto3
import numpy as np
import pytest

import geoload
from tests.support.catalogs import open_layers
from tests.support.imagery import write_layers_config, write_raster
from tests.support.samples import read_scene


def write_numbered_rasters(directory, names):
    """Write rasters whose pixels are 1, 2, 3 and so on, in the order of `names`. Return their paths."""
    return [write_raster(directory / name, np.full((1, 4, 4), value, "uint16")) for value, name in enumerate(names, 1)]


def read_value_by_scene(source):
    tileset = geoload.open(source)
    return {scene.id: read_scene(tileset, scene=index)["image"].flat[0] for index, scene in enumerate(tileset.scenes)}


@pytest.mark.parametrize("pattern", ["", "*.tif", "{scene}.tif"])
@pytest.mark.parametrize("suffix", [".part", ".crdownload"])
def test_unfinished_download_is_rejected_unless_its_file_exists(tmp_path, pattern, suffix):
    write_numbered_rasters(tmp_path, ["a.tif", f"b.tif{suffix}"])
    with pytest.raises(geoload.SourceError, match=rf"b\.tif{suffix}: is an unfinished download"):
        geoload.open(tmp_path / pattern)
    write_numbered_rasters(tmp_path, ["b.tif"])
    assert read_value_by_scene(tmp_path / pattern) == {"a": 1, "b": 1}


def test_compressed_raster_is_rejected_unless_it_is_extracted_or_a_glob_excludes_it(tmp_path):
    write_numbered_rasters(tmp_path, ["a.tif", "a.tif.gz", "b.tif.gz"])
    with pytest.raises(geoload.SourceError, match=r"b\.tif\.gz: is a compressed raster"):
        geoload.open(tmp_path)
    assert read_value_by_scene(tmp_path / "*.tif") == {"a": 1}


@pytest.mark.parametrize(
    ("names", "template"),
    [
        (["a_S2.tif", "c_s2.tif"], "{scene}_S2.tif"),
        (["a_S2.tif", "c_s2.tif"], "*_S2.tif"),
        (["a/S2/x.tif", "c/s2/x.tif"], "*/S2"),
        (["a.tif", "c.tiff"], "**/*.tif"),
        (["a/S2/x.tif", "c/s2/x.tif"], "{scene}/S2/x.tif"),
        (["a/B2.tif", "c/B2.tiff"], "{scene}/{band}.tif"),
        (["a_2020-01-01.tif", "a_2020-1-2.tif"], "{scene}_{time}.tif"),
    ],
)
def test_file_that_matches_except_for_its_spelling_is_rejected(tmp_path, names, template):
    write_numbered_rasters(tmp_path, names)
    with pytest.raises(geoload.SourceError, match="except for its case") as error_info:
        geoload.open(tmp_path / template)
    assert error_info.value.path == str(tmp_path / names[1])


@pytest.mark.parametrize(
    ("excluded_name", "pattern"),
    [("thumbnail.tif", "T*.tif"), ("T1_s2.tif", "*_S2.tif"), ("c_s2.tif", "*_[S]2.tif"), ("c.tiff", "*.ti[f]")],
)
def test_glob_excludes_different_words_case_variants_and_bracketed_letters(tmp_path, excluded_name, pattern):
    write_numbered_rasters(tmp_path, ["T1_S2.tif", excluded_name])
    assert read_value_by_scene(tmp_path / pattern) == {"T1_S2": 1}


@pytest.mark.parametrize("suffix", [".SAFE.zip", ".zip"])
def test_zipped_product_is_rejected_unless_it_is_extracted(tmp_path, suffix):
    write_numbered_rasters(tmp_path, ["S2A_1.SAFE/x.tif", f"S2A_2{suffix}", "labels.zip"])
    with pytest.raises(geoload.SourceError, match=f"S2A_2{suffix}: is a zipped product"):
        geoload.open(tmp_path / "{scene}.SAFE/x.tif")
    write_numbered_rasters(tmp_path, ["S2A_2.SAFE/x.tif"])
    assert read_value_by_scene(tmp_path / "{scene}.SAFE/x.tif") == {"S2A_1": 1, "S2A_2": 1}


def test_zipped_product_in_a_directory_is_rejected_unless_it_is_extracted(tmp_path):
    write_numbered_rasters(tmp_path, ["a.SAFE/image.tif", "a.SAFE.zip", "b.SAFE.zip"])
    with pytest.raises(geoload.SourceError, match=r"b\.SAFE\.zip: is a compressed raster.*1 in all"):
        geoload.open(tmp_path)


def test_store_in_the_key_files_is_rejected_as_a_store(tmp_path):
    (tmp_path / "val.zarr").mkdir()
    (tmp_path / "val.zarr/zarr.json").write_text("{}")
    with pytest.raises(geoload.SourceError, match="is a Zarr store"):
        open_layers(tmp_path, image={"files": "val.zarr"})


def test_different_spelling_is_accepted_if_a_second_template_or_layer_reads_it(tmp_path):
    write_numbered_rasters(tmp_path, ["a_S2.tif", "c_s2.tif"])
    assert read_value_by_scene([tmp_path / "{scene}_S2.tif", tmp_path / "{scene}_s2.tif"]) == {"a": 1, "c": 2}
    write_numbered_rasters(tmp_path, ["a_s2.tif", "c_S2.tif"])
    path = write_layers_config(tmp_path, image={"files": "{scene}_S2.tif"}, extra={"files": "{scene}_s2.tif"})
    assert read_value_by_scene(path) == {"a": 1, "c": 2}


@pytest.mark.parametrize("pattern", ["", "/*.tif", "/{scene}.tif"])
def test_s3_keys_with_two_slashes_are_read(tmp_path, monkeypatch, s3_server, pattern):
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server)
    keys = ["slashes/a.tif", "slashes//b.tif"]
    paths = write_numbered_rasters(tmp_path, ["a.tif", "b.tif"])
    with closing(boto3.Session().client("s3", region_name="us-east-1")) as client:
        client.create_bucket(Bucket="discovery")
        for key, path in zip(keys, paths, strict=True):
            client.put_object(Bucket="discovery", Key=key, Body=path.read_bytes())
    assert read_value_by_scene(f"s3://discovery/slashes{pattern}") == {"a": 1, "b": 2}


@pytest.mark.parametrize("pattern", [r"S2\{scene}\x.tif", r".\S2\{scene}\*.tif"])
def test_backslashes_separate_directories(tmp_path, pattern):
    write_numbered_rasters(tmp_path / "my/data", ["S2/a/x.tif", "S2/b/x.tif"])
    config_path = write_layers_config(tmp_path, image={"files": pattern}, root=r"my\data")
    assert read_value_by_scene(config_path) == {"a": 1, "b": 2}
    assert read_value_by_scene(rf"{tmp_path}\my\data\S2\*\*.tif") == {"a/x": 1, "b/x": 2}


def test_backslash_in_an_existing_name_is_not_a_separator(tmp_path):
    write_numbered_rasters(tmp_path, [r"odd\name/a.tif"])
    assert read_value_by_scene(tmp_path / r"odd\name/*.tif") == {"a": 1}


def test_list_of_files_may_include_apple_double_files(tmp_path):
    write_numbered_rasters(tmp_path, ["a.tif", "b.tif"])
    (tmp_path / "._a.tif").write_bytes(b"\x00\x05\x16\x07")
    paths = sorted(tmp_path.glob("*.tif"))
    for source in (paths, write_layers_config(tmp_path, image={"files": paths})):
        assert read_value_by_scene(source) == {"a": 1, "b": 2}
