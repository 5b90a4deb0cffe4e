"""The join of layers by scene id, and the reports of files that are missing or unused."""

import pytest

import geoload
from tests.support.catalogs import get_first_pixel, get_scene_ids, open_layers, write_constant_rasters
from tests.support.imagery import write_layers_config


def read_first_pixels(dataset, key):
    return [get_first_pixel(sample, key) for sample in dataset]


def get_last_words(warning_records):
    return [str(record.message).split()[-1] for record in warning_records]


def test_layers_join_by_scene_id_and_a_missing_file_is_an_error(tmp_path):
    write_constant_rasters(tmp_path, {"b.tif": 2, "a.tif": 1, "c.tif": 3}, band_count=2)
    write_constant_rasters(tmp_path, {"c_mask.tif": 30, "a_mask.tif": 10})
    config_path = write_layers_config(tmp_path, image={"files": "{scene}.tif"}, mask={"files": "{scene}_mask.tif"})
    with pytest.raises(geoload.SourceError, match=r"b_mask\.tif: scene 'b' has no file for layer 'mask'"):
        geoload.open(config_path)
    write_constant_rasters(tmp_path, {"b_mask.tif": 20, "d_mask.tif": 40})
    (tmp_path / "d_mask.tif").rename(tmp_path / "d_mask.bak")
    dataset = geoload.TileDataset(config_path, normalize="raw")
    assert read_first_pixels(dataset, "image") == [[1, 1], [2, 2], [3, 3]]
    assert read_first_pixels(dataset, "mask") == [10, 20, 30]


def test_warnings_name_the_unused_files(tmp_path):
    write_constant_rasters(tmp_path, {"i/a_2020-01-01.tif": 1, "i/a_mean.tif": 1, "m/a.tif": 1, "m/z.tif": 1})
    with pytest.warns(geoload.GeoloadWarning) as warning_records:
        open_layers(tmp_path, image={"files": "i/{scene}_{time}.tif"}, mask={"files": "m/{scene}.tif"})
    assert get_last_words(warning_records) == ["i/a_mean.tif.", "m/z.tif."]


def test_directory_of_image_and_label_pairs_is_rejected(tmp_path):
    write_constant_rasters(tmp_path, {"images/1.tif": 5, "masks/1.tif": 1})
    with pytest.raises(geoload.SourceError, match=r"masks/1\.tif: looks like the labels of .*`geoload init`"):
        geoload.open(tmp_path)


def test_scene_without_the_selected_bands_is_reported(tmp_path):
    write_constant_rasters(tmp_path, {"a/B2.tif": 1, "a/SCL.tif": 1, "a/B9.tif": 1, "b/blue.tif": 1})
    layer = {"files": "{scene}/{band}.tif", "bands": "B2", "quality": {"band": "SCL", "drop": 9}}
    config_path = write_layers_config(tmp_path, image=layer)
    with pytest.warns(geoload.GeoloadWarning) as warning_records:
        geoload.open(config_path)
    assert get_last_words(warning_records) == ["b/blue.tif."]
    write_constant_rasters(tmp_path, {"b/SCL.tif": 1, "c/B2.tif": 1, "c/SCL.tif": 1})
    with pytest.raises(geoload.SourceError, match="scene 'b' has no file for band B2"):
        geoload.open(config_path)


def test_repeated_file_names_join_by_their_directories(tmp_path):
    for value, directory in enumerate(("train/may", "train/oct", "val/may")):
        write_constant_rasters(tmp_path / directory, {"images/0.tif": value, "masks/0.tif": value})
    config_path = write_layers_config(
        tmp_path,
        image={"files": "{split}/{group}/images/{scene}.tif"},
        mask={"files": "{split}/{group}/masks/{scene}.tif"},
    )
    dataset = geoload.TileDataset(config_path, normalize="raw")
    assert get_scene_ids(dataset.tileset) == ["train/may/0", "train/oct/0", "val/may/0"]
    assert read_first_pixels(dataset, "image") == [[0], [1], [2]]
    assert read_first_pixels(dataset, "mask") == [0, 1, 2]


def test_table_may_use_one_file_in_two_layers(tmp_path):
    write_constant_rasters(tmp_path, {"x.tif": 1, "y.tif": 2, "z.tif": 3})
    (tmp_path / "t.csv").write_text("scene,pre,post\np1,x,y\np2,y,z\n")
    tileset = open_layers(tmp_path, image={"files": "{pre}.tif"}, after={"files": "{post}.tif"}, scenes="t.csv")
    dataset = geoload.TileDataset(tileset, normalize="raw")
    assert read_first_pixels(dataset, "image") == [[1], [2]]
    assert read_first_pixels(dataset, "after") == [[2], [3]]


def test_label_series_requires_every_date_of_the_imagery(tmp_path):
    write_constant_rasters(tmp_path, {"a_20200101.tif": 1, "a_20200601.tif": 1, "m/a_20200601.tif": 1})
    with pytest.raises(geoload.SourceError, match="no file for layer 'mask' on 2020-01-01"):
        open_layers(tmp_path, image={"files": "{scene}_{time}.tif"}, mask={"files": "m/{scene}_{time}.tif"})
