"""The files that a path, directory, glob or list names."""

import numpy as np
import pytest

import geoload
from tests.support.catalogs import get_scene_ids
from tests.support.imagery import create_noise, write_raster, write_yaml_config
from tests.support.samples import read_scene

PIXELS = create_noise((5, 40, 40))


def find_scene_ids(source):
    return get_scene_ids(geoload.open(source))


def get_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in [directory, *directory.iterdir()]}


def test_source_is_a_directory_glob_iterable_or_file(tmp_path, monkeypatch):
    for name in ("s10.tif", "s9.TIFF", "more/s1.gtif"):
        write_raster(tmp_path / name, PIXELS)
    for ignored_name in ("._s9.tif", "s10.tif.aux.xml", "notes.txt"):
        (tmp_path / ignored_name).write_text("<PAMDataset/>")
    (tmp_path / "more" / "loop").symlink_to(tmp_path)
    monkeypatch.chdir(tmp_path)
    for source in (tmp_path, "."):
        assert find_scene_ids(source) == ["more/s1", "s9", "s10"]
    for source in ("s*", ["s10.tif", tmp_path / "s9.TIFF", "s1*"], tmp_path.glob("s*[fF]")):
        assert find_scene_ids(source) == ["s9", "s10"]
    assert find_scene_ids("more/s1.gtif") == ["s1"]


@pytest.mark.parametrize("name", ["año 2020/é [v2].tif", "a#b?c=1/d!e.tif", "year=2020/{x}%20.tif"])
def test_path_with_special_characters_is_read(tmp_path, name):
    path = tmp_path / name
    path.parent.mkdir()
    write_raster(tmp_path / "plain.tif", PIXELS).rename(path)
    for source in (path, path.parent, path.parent / "*.tif", write_yaml_config(path.parent, "{files: '*.tif'}")):
        np.testing.assert_array_equal(read_scene(geoload.open(source))["image"], PIXELS)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("nothing.tif", "nothing.tif: there is no such file"),
        ("*.tif", r"\*\.tif: matches no GeoTIFF"),
        (".", "matches no GeoTIFF"),
        ("x" * 300, "no such file"),
        ("127.0.0.1:8000/datasets/a", "starts with http://"),
        ("", "Name a GeoTIFF"),
        ([], "Name a GeoTIFF"),
        (None, "Name a GeoTIFF"),
        ("none.yaml", "none.yaml: cannot be read"),
        (["a.yaml", "b.tif"], "a list holds only"),
        ("{scene}/a.tif", "no file in .* matches {scene}/a.tif"),
        ("ftp://user:secret@127.0.0.1/a.tif?signature=secret", "^ftp://127.0.0.1/a.tif: geoload reads http"),
        ("*.gpkg", r"\*.gpkg: names vector files"),
    ],
)
def test_source_without_a_raster_is_rejected(tmp_path, monkeypatch, source, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(geoload.GeoloadError, match=message):
        geoload.open(source)


def test_no_file_is_skipped_silently(tmp_path):
    write_raster(tmp_path / "a.tif", PIXELS)
    (tmp_path / "b.png").touch()
    with pytest.warns(geoload.GeoloadWarning, match=r"skipped: b\.png"):
        geoload.open(tmp_path)
    (tmp_path / "b.png").unlink()
    (tmp_path / "c.tif").symlink_to("gone.tif")
    with pytest.raises(geoload.SourceError, match=r"c\.tif: cannot be read"):
        geoload.open(tmp_path)
    write_raster(tmp_path / "a.tiff", PIXELS)
    with pytest.raises(geoload.SourceError, match="would have the scene id 'a'"):
        geoload.open(tmp_path)


def test_reading_does_not_modify_the_source_directory(imagery_directory):
    expected = get_modification_times(imagery_directory)
    geoload.TileDataset(imagery_directory, normalize="percentile")[0]
    assert get_modification_times(imagery_directory) == expected
