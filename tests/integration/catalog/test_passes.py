"""Several products of one satellite pass: parts and reprocessed duplicates."""

from typing import NamedTuple

import pytest
from affine import Affine

import geoload
from tests.support.catalogs import create_row_pixels, open_layers, read_physical_image
from tests.support.imagery import TRANSFORM, write_layers_config, write_raster
from tests.support.samples import assert_matches_masked, read_scene
from tests.support.stac_items import create_item, write_search

CLEAR = 4
CLOUD = 9
SAFE_LAYER = {
    "files": "S2?_MSIL2A_{time}_N*_R*_{scene}_*.SAFE/{band}.tif",
    "preset": "sentinel-2-l2a",
    "bands": ["B02", "B03"],
}


class ItemSpec(NamedTuple):
    """A STAC item with one row of pixels, which was acquired `seconds` after the Unix epoch."""

    seconds: float
    values: list[int]
    properties: dict[str, str] | None = None
    first_column: int = 0


def write_row(path, values, first_column=0, **profile):
    transform = TRANSFORM @ Affine.translation(first_column, 0)
    return write_raster(path, create_row_pixels(values), transform=transform, **profile)


def write_safe_product(directory, baseline, generation_time, values, scl_values, sensing_time="20200101T101010"):
    product_directory = directory / f"S2A_MSIL2A_{sensing_time}_N{baseline}_R022_T33UVP_{generation_time}.SAFE"
    write_row(product_directory / "B02.tif", values)
    write_row(product_directory / "B03.tif", values)
    write_row(product_directory / "SCL.tif", scl_values)


def open_item_series(directory, *specs):
    """Write a STAC 1.0 item for each `ItemSpec`, and return the tileset in which they form one scene."""
    items = []
    for index, spec in enumerate(specs):
        write_row(directory / f"{index}.tif", spec.values, spec.first_column, nodata=0)
        properties = {"datetime": f"1970-01-01T00:00:{spec.seconds:06.3f}Z", "tile": "T33"} | (spec.properties or {})
        item = create_item(f"item{index}", {"red": {"href": f"{index}.tif"}}, **properties)
        items.append(item | {"stac_version": "1.0.0"})
    write_search(directory, items)
    return open_layers(directory, image={"stac": "search.json", "series_by": "tile"})


def test_partial_products_are_merged_with_their_respective_quality_masks(tmp_path, open_with_backend):
    write_safe_product(tmp_path, "0214", "20200101T120000", [100, 200, 0, 0], [CLEAR, CLOUD, 0, 0])
    write_safe_product(tmp_path, "0214", "20200101T130000", [0, 0, 300, 400], [0, 0, CLEAR, CLEAR])
    write_safe_product(tmp_path, "0214", "20200106T120000", [500] * 4, [CLEAR] * 4, "20200106T101010")
    sample = read_scene(open_with_backend(write_layers_config(tmp_path, image=SAFE_LAYER)))
    assert sample["image"][:, 1, 0].tolist() == [[100, 0, 300, 400], [500] * 4]


def test_newest_processing_takes_precedence_even_where_it_is_cloudy(tmp_path, open_with_backend):
    write_safe_product(tmp_path, "0214", "20200101T120000", [100, 100, 100], [CLOUD, CLEAR, CLEAR])
    write_safe_product(tmp_path, "0500", "20230401T120000", [1200, 1200, 0], [CLEAR, CLOUD, 0])
    image = read_physical_image(open_with_backend(write_layers_config(tmp_path, image=SAFE_LAYER)))
    assert_matches_masked(image[:, 0, 0], [[0.02, 0, 0.01]], 1e-7)


def test_quality_file_masks_only_its_product(tmp_path):
    for part, values, flags in (("east", [0, 0, 3], [1, 1, 0]), ("west", [1, 2, 0], [0, 1, 1])):
        write_row(tmp_path / f"images/a_2020-01-01_{part}.tif", values, nodata=0)
        write_row(tmp_path / f"clouds/a_2020-01-01_{part}.tif", flags)
    quality = {"files": "clouds/{scene}_{time}_*.tif", "drop": 1}
    source = write_layers_config(tmp_path, image={"files": "images/{scene}_{time}_*.tif", "quality": quality})
    assert read_scene(geoload.open(source))["image"].ravel().tolist() == [1, 0, 3]


@pytest.mark.parametrize("seconds", [0, 0.001])
@pytest.mark.parametrize(
    ("older_properties", "newer_properties"),
    [
        ({"s2:processing_baseline": "02.14"}, {"s2:processing_baseline": "05.00"}),
        ({"s2:generation_time": "2020-01-01T12:00:00Z"}, {"s2:generation_time": "2020-01-02T12:00:00Z"}),
        ({"created": "2020-01-01T12:00:00Z"}, {"created": "2023-01-01T12:00:00Z"}),
    ],
)
def test_reprocessed_items_are_one_date(tmp_path, seconds, older_properties, newer_properties):
    older_first = [ItemSpec(0, [1], older_properties), ItemSpec(seconds, [2], newer_properties)]
    newer_first = [ItemSpec(0, [2], newer_properties), ItemSpec(seconds, [1], older_properties)]
    for specs in (older_first, newer_first):
        sample = read_scene(open_item_series(tmp_path, *specs))
        assert sample["time"].tolist() == [0]
        assert sample["image"].ravel().tolist() == [2]


def test_scene_covers_all_parts_of_its_first_date(tmp_path):
    tileset = open_item_series(tmp_path, ItemSpec(0, [1, 2]), ItemSpec(14, [3, 4], first_column=2))
    assert read_scene(tileset)["image"].tolist() == [[[[1, 2, 3, 4]]]]


@pytest.mark.parametrize(
    ("platforms", "date_count"),
    [(["sentinel-2a", "sentinel-2a"], 1), (["sentinel-2a", "sentinel-2c"], 2), (["goes-16", "goes-16"], 2)],
)
def test_items_seconds_apart_are_merged_only_for_one_polar_orbiter(tmp_path, platforms, date_count):
    first_platform, second_platform = platforms
    first_spec = ItemSpec(0, [1, 0], {"platform": first_platform})
    second_spec = ItemSpec(30, [0, 2], {"platform": second_platform})
    sample = read_scene(open_item_series(tmp_path, first_spec, second_spec))
    assert len(sample["time"]) == date_count


@pytest.mark.parametrize("seconds", [0, 0.001])
def test_duplicates_without_a_processing_order_are_rejected(tmp_path, seconds):
    with pytest.raises(geoload.SourceError, match="no metadata specifies which was processed last"):
        open_item_series(tmp_path, ItemSpec(0, [1, 1]), ItemSpec(seconds, [2, 2]))


@pytest.mark.parametrize(
    ("directories", "first_column", "message"),
    [
        (["paris", "lyon"], 1000, "they do not touch"),
        (["S2A_MSIL1C_N0500_", "S2A_MSIL2A_N0214_"], 0, "one is of level 1"),
        (["S2A_N0400_", "S2B_N0500_"], 0, "no metadata specifies which was processed last"),
    ],
)
def test_files_of_one_date_from_different_passes_are_rejected(tmp_path, directories, first_column, message):
    first_directory, second_directory = directories
    write_row(tmp_path / first_directory / "2020-01-01.tif", [1])
    write_row(tmp_path / second_directory / "2020-01-01.tif", [2], first_column)
    with pytest.raises(geoload.SourceError, match=message):
        geoload.open(tmp_path / "*/{time}.tif")


def test_labels_of_each_part_have_the_merged_date(tmp_path):
    for index, time in enumerate(["20200101T101010", "20200101T101024"]):
        write_row(tmp_path / f"S2A_a_{time}.tif", [index + 1], first_column=index)
        write_row(tmp_path / f"labels/a_{time}.tif", [index + 5], first_column=index)
    tileset = open_layers(
        tmp_path, image={"files": "S2A_{scene}_{time}.tif"}, mask={"files": "labels/{scene}_{time}.tif"}
    )
    sample = read_scene(tileset)
    assert sample["image"].tolist() == [[[[1, 2]]]]
    assert sample["mask"].tolist() == [[[5, 6]]]
