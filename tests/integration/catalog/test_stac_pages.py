"""The pagination of STAC searches, in files and over HTTP."""

import pytest

import geoload
from examples.range_server import run_range_server
from tests.support.catalogs import get_scene_ids
from tests.support.stac_items import create_item, write_asset, write_search


def write_page(directory, page_number, next_link=None, **fields):
    """Write `PAGE_NUMBER.json`, a page with one item, and return its path."""
    assets = {"data": write_asset(directory, f"{page_number}.tif", [[page_number]])}
    item = create_item(f"item{page_number}", assets)
    links = [{"rel": "next", **next_link}] if next_link else []
    return write_search(directory, [item], f"{page_number}.json", links=links, **fields)


def test_every_page_of_a_search_is_read(tmp_path):
    write_page(tmp_path, 1, {"href": "2.json"})
    write_page(tmp_path, 2, {"href": "3.json", "method": "GET"})
    write_page(tmp_path, 3)
    with run_range_server(tmp_path) as server:
        for source in (tmp_path / "1.json", f"{server.url}/1.json"):
            assert get_scene_ids(geoload.open(source)) == ["item1", "item2", "item3"]


@pytest.mark.parametrize(
    ("next_link", "message"),
    [({"href": "1.json"}, "cycle"), ({"href": "2.json", "method": "POST", "body": {"page": 2}}, "POST")],
)
def test_cyclic_or_post_next_link_is_rejected(tmp_path, next_link, message):
    with pytest.raises(geoload.SourceError, match=f"{message}.*Save all pages"):
        geoload.open(write_page(tmp_path, 1, next_link))


def test_empty_page_does_not_end_a_search_with_more_matches(tmp_path):
    write_search(tmp_path, [], "2.json", links=[{"rel": "next", "href": "3.json"}], numberMatched=2)
    write_page(tmp_path, 3)
    assert geoload.open(write_page(tmp_path, 1, {"href": "2.json"})).scenes.ids == ["item1", "item3"]


def test_saved_page_is_rejected_unless_it_contains_every_match(tmp_path):
    with run_range_server(tmp_path) as server:
        next_link = {"href": f"{server.url}/2.json"}
        with pytest.raises(geoload.SourceError, match="one page of a longer search"):
            geoload.open(write_page(tmp_path, 1, next_link, numberMatched=2))
        assert len(geoload.open(write_page(tmp_path, 1, next_link, numberMatched=1)).scenes) == 1
