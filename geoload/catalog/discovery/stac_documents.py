"""Traversal of static STAC documents: catalogs, collections, items and the pages of saved searches."""

import json
from typing import Any, NamedTuple
from urllib.parse import urljoin

from geoload.catalog.paths import read_document
from geoload.errors import SourceError
from geoload.executors.threads import map_in_threads
from geoload.filesystems.http_requests import MAX_CONCURRENT_IMAGERY_REQUESTS
from geoload.filesystems.urls import is_http_url, is_s3_url, is_url, redact_url
from geoload.utils.extras import require_extra

with require_extra("stac", "A STAC source"):
    import pystac
    from pystac.utils import make_absolute_href

MAX_DOCUMENTS = 1_000_000
MAX_PAGES = 10_000
_PAGINATION_HINT = (
    "Save all pages as one file, as pystac-client's `search.item_collection().save_object(PATH)` does, or delete the "
    "`next` link to read only this page."
)

type StacItem = pystac.Item


class _Document(NamedTuple):
    """The content of a STAC document. All its addresses are absolute."""

    items: list[StacItem]
    child_addresses: list[str]  # The targets of its `child` and `item` links.
    next_address: str | None  # The next page of a search.


def read_linked_items(address: str) -> list[StacItem]:
    """Return the items that are reachable from a document by `child`, `item` and `next` links, breadth first."""
    items = []
    pending_addresses = [address]
    visited_addresses = {address}
    while pending_addresses:
        documents = list(map_in_threads(_read_all_pages, pending_addresses, MAX_CONCURRENT_IMAGERY_REQUESTS))
        pending_addresses = []
        for document in documents:
            items += document.items
            for child_address in document.child_addresses:
                if child_address not in visited_addresses:
                    visited_addresses.add(child_address)
                    pending_addresses.append(child_address)
        if len(visited_addresses) > MAX_DOCUMENTS:
            raise SourceError(
                f"{redact_url(address)}: links to over {MAX_DOCUMENTS:,} documents. Name a part of it.",
                path=redact_url(address),
            )
    return items


def _read_all_pages(address: str) -> _Document:
    """Return a document, merged with the pages that follow it if it is a search."""
    items, child_addresses, next_address = _read_page(address, 0)
    visited_addresses = {address}
    while next_address is not None:
        if next_address in visited_addresses or len(visited_addresses) >= MAX_PAGES or len(items) > MAX_DOCUMENTS:
            raise SourceError(
                f"{redact_url(address)}: its `next` links form a cycle, or lead to over {MAX_PAGES:,} pages or "
                f"{MAX_DOCUMENTS:,} items. Narrow the search. {_PAGINATION_HINT}",
                path=redact_url(address),
            )
        visited_addresses.add(next_address)
        page = _read_page(next_address, len(items))
        items += page.items
        child_addresses += page.child_addresses
        next_address = page.next_address
    return _Document(items, child_addresses, None)


def _read_page(address: str, earlier_item_count: int) -> _Document:
    """Read one document. `earlier_item_count` is the number of items on the previous pages of its search."""
    try:
        return _parse_page(address, json.loads(read_document(address)), earlier_item_count)
    except (ValueError, LookupError, TypeError, AttributeError, pystac.STACError, pystac.STACTypeError) as error:
        # The messages of pystac quote the document, which may contain signed URLs.
        cause = error if type(error) in (ValueError, KeyError, json.JSONDecodeError) else type(error).__name__
        raise SourceError(
            f"{redact_url(address)}: is not a STAC catalog, collection, item or saved search ({cause}). Check the "
            "file. If it contains labels, add it to the imagery's config as a `mask` layer.",
            path=redact_url(address),
        ) from None


def _parse_page(address: str, content: dict[str, Any], earlier_item_count: int) -> _Document:
    stac_objects: list[Any]
    if content.get("type") == "FeatureCollection":
        stac_objects = [pystac.Item.from_dict(feature, preserve_dict=False) for feature in content["features"]]
        next_href = _get_next_href(address, content, earlier_item_count)
    else:
        stac_objects = [pystac.read_dict(content)]
        next_href = None
    items = [stac_object for stac_object in stac_objects if isinstance(stac_object, pystac.Item)]
    for item in items:
        for asset in item.assets.values():
            asset.href = _resolve_href(asset.href, address)
    links = [link for parent in stac_objects for link in parent.links if link.rel in ("child", "item")]
    child_addresses = [_resolve_href(link.get_target_str(), address) for link in links]
    next_address = _resolve_href(next_href, address) if next_href else next_href
    return _Document(items, child_addresses, next_address)


def _resolve_href(href: str, document_address: str) -> str:
    """Return `href` as an absolute path or URL. Raise `ValueError` if a remote document refers to a local file."""
    target = href if is_url(href) else make_absolute_href(href, document_address)
    if is_url(document_address) and not (is_http_url(target) or is_s3_url(target)):
        raise ValueError("a remote catalog points at a local file")
    return target.removeprefix("file://")


def _get_next_href(address: str, page: dict[str, Any], earlier_item_count: int) -> str | None:
    """Return the href of a search's next page, or None on its last. Some servers link a next page even there."""
    link = next((link for link in page.get("links", []) if link.get("rel") == "next"), None)
    matched_count = page.get("numberMatched", (page.get("context") or {}).get("matched"))
    is_complete = matched_count == earlier_item_count + len(page["features"])
    if link is None or is_complete or (not page["features"] and matched_count is None):
        return None
    href: str = link["href"]
    is_plain_get = link.get("method", "GET").upper() == "GET" and not link.get("headers") and not link.get("body")
    if not is_plain_get:
        raise _create_partial_search_error(address, "needs a POST request or special headers")
    if is_url(href) and not href.startswith("file://") and not is_url(address):
        raise _create_partial_search_error(address, "is on a server")
    return urljoin(address, href) if is_http_url(address) else href


def _create_partial_search_error(address: str, reason: str) -> SourceError:
    path = redact_url(address)
    return SourceError(
        f"{path}: is one page of a longer search, and its `next` page {reason}. {_PAGINATION_HINT}", path=path
    )
