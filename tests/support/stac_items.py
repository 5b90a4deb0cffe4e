"""Writing STAC items, their assets and saved searches."""

import json

from tests.support.catalogs import create_row_pixels
from tests.support.imagery import write_raster


def write_asset(directory, name, band_rows, dtype="uint16", **fields):
    """Write a raster with one row of values for each band, and return its STAC asset with the extra `fields`."""
    write_raster(directory / name, create_row_pixels(*band_rows, dtype=dtype))
    return {"href": name, **fields}


def create_item(item_id, assets, **properties):
    return {
        "type": "Feature",
        "stac_version": "1.1.0",
        "id": item_id,
        "geometry": None,
        "links": [],
        "properties": {"datetime": "2020-01-01T00:00:00Z", **properties},
        "assets": assets,
    }


def write_search(directory, items, name="search.json", **fields):
    """Write `items` as the saved response of a search, and return its path."""
    path = directory / name
    path.write_text(json.dumps({"type": "FeatureCollection", "features": items, **fields}))
    return path
