"""The products that checkpoints of format 1 recorded for a layer with longitudes from 0 to 360.

Format 1 listed such a file once for the eastern hemisphere, and once more, moved by -360 degrees, for the western.
"""

from dataclasses import replace

from affine import Affine

from geoload.catalog.alignment.frames import LocatedProducts, locate_products
from geoload.formats.asset import RasterAsset
from geoload.model.grid import Grid
from geoload.raster.frame import Frame, Product
from geoload.raster.grid_geometry import get_bounds
from geoload.raster.longitudes import get_x_period

# A grid whose east bound lies between these longitudes uses the range from 0 to 360.
_MIN_EAST_BOUND = 180.01
_MAX_EAST_BOUND = 361


def list_format_1_products(frame: Frame) -> LocatedProducts:
    """Return the products of `frame` and their boxes, as format 1 had them."""
    products = frame.find_products(frame.grid.box)
    if _extends_beyond_180(frame.grid):
        return products
    eastern_products = []
    western_products = []
    for product, box in products:
        if not product.assets or not _extends_beyond_180(product.finest_asset.grid):
            eastern_products.append((product, box))
            continue
        source_grid = product.finest_asset.grid
        antimeridian_column = round((180 - source_grid.transform.c) / source_grid.transform.a)
        column = min(max(antimeridian_column, 0), source_grid.width)
        western_transform = source_grid.transform @ Affine.translation(column, 0)
        eastern_products += _locate_part(product, replace(source_grid, width=column), frame.grid)
        western_part = replace(source_grid, transform=western_transform, width=source_grid.width - column)
        western_product = replace(
            product, assets=_shift_west(product.assets), quality_assets=_shift_west(product.quality_assets)
        )
        western_products += _locate_part(western_product, western_part, frame.grid)
    return eastern_products + western_products


def _extends_beyond_180(grid: Grid) -> bool:
    if not grid.transform.a:
        return False
    _, _, east_bound, _ = get_bounds(grid)
    return bool(_MIN_EAST_BOUND < east_bound <= _MAX_EAST_BOUND and get_x_period(grid.crs))


def _locate_part(product: Product, part: Grid, grid: Grid) -> LocatedProducts:
    """Return `product` with the box that `part` of it covers on `grid`, or nothing if it covers none."""
    if not part.width:
        return []
    cropped = replace(product, assets=[replace(product.finest_asset, grid=part)])
    return [(product, box) for _, box in locate_products([cropped], grid, grid.box)]


def _shift_west(assets: list[RasterAsset]) -> list[RasterAsset]:
    shift = Affine.translation(-360, 0)
    return [replace(asset, grid=replace(asset.grid, transform=shift @ asset.grid.transform)) for asset in assets]
