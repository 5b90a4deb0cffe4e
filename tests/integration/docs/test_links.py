"""The links of the README and the docs resolve."""

from urllib.parse import unquote, urlsplit

import pytest

from tests.support.markdown_pages import PAGE_NAMES, list_anchors, list_links
from tests.support.sample_data import REPOSITORY_ROOT


@pytest.mark.parametrize("page_name", PAGE_NAMES)
def test_links_resolve(page_name):
    page_path = REPOSITORY_ROOT / page_name
    for link in map(urlsplit, list_links(page_name)):
        if link.scheme:
            continue
        target = page_path.parent / unquote(link.path) if link.path else page_path
        assert target.exists(), link.geturl()
        assert not link.fragment or link.fragment in list_anchors(target), link.geturl()


def test_readme_links_every_page():
    assert set(PAGE_NAMES) - {"README.md"} <= set(list_links("README.md"))
