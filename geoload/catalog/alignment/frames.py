"""The location of products on a scene's grid, and their grouping into frames."""

import math

from geoload.model.boxes import Box
from geoload.model.grid import Grid
from geoload.raster.frame import Frame, Product
from geoload.raster.grid_geometry import enclose_boxes, find_covered_box
from geoload.utils.types import Shape

_MAX_BLOCK_SIDE = 1024
_REPROJECTED_BLOCK_SIDE = 512

type LocatedProducts = list[tuple[Product, Box]]  # Each product is paired with the box that it covers on a grid.


def locate_products(products: list[Product], grid: Grid, vector_box: Box) -> LocatedProducts:
    """Return the products that overlap `grid`, with their boxes. A product of vector files covers `vector_box`."""
    located_products = []
    for product in products:
        if not product.assets:
            located_products.append((product, vector_box))
            continue
        boxes = []
        for asset_grid in {asset.grid for asset in product.assets}:
            box = _find_asset_box(grid, asset_grid)
            if box:
                boxes.append(box)
        if boxes:
            located_products.append((product, enclose_boxes(boxes)))
    return located_products


def build_frames(located_products: LocatedProducts, grid: Grid) -> dict[float | None, Frame]:
    """Return one frame for each time, in chronological order. Without products, there is one empty frame."""
    if not located_products:
        return {None: Frame(grid=grid, products=[], product_boxes=[], block_shape=(_MAX_BLOCK_SIDE, _MAX_BLOCK_SIDE))}
    groups: dict[float | None, LocatedProducts] = {}
    for product, box in located_products:
        groups.setdefault(product.time, []).append((product, box))
    return {time: _create_frame(groups[time], grid) for time in sorted(groups, key=lambda time: time or 0)}


def _create_frame(located_products: LocatedProducts, grid: Grid) -> Frame:
    products = [product for product, _ in located_products]
    boxes = [box for _, box in located_products]
    block_shape = _estimate_block_shape(products[0], boxes[0], grid)
    return Frame(grid=grid, products=products, product_boxes=boxes, block_shape=block_shape)


def _find_asset_box(grid: Grid, asset_grid: Grid) -> Box | None:
    box = find_covered_box(grid, asset_grid)
    if not box or grid.crs == asset_grid.crs:
        return box
    return box.expand(1).intersect(grid.box)  # A reprojected edge is curved.


def _estimate_block_shape(product: Product, box: Box, grid: Grid) -> Shape:
    """Return the shape that one block of the product's finest file covers on `grid`.

    Coarser files do not matter, because their blocks are cached between reads.
    """
    if not product.assets:
        return _MAX_BLOCK_SIDE, _MAX_BLOCK_SIDE
    asset = product.finest_asset
    block_height, block_width = asset.block_shape
    if asset.grid == grid:
        return block_height, block_width
    if block_width >= asset.grid.width:  # The blocks are strips.
        return 1, box.right - box.left
    if asset.grid.crs != grid.crs:
        return _REPROJECTED_BLOCK_SIDE, _REPROJECTED_BLOCK_SIDE
    zoom = math.sqrt(abs(asset.grid.transform.determinant / grid.transform.determinant))
    return _scale_block_side(block_height, zoom), _scale_block_side(block_width, zoom)


def _scale_block_side(side: int, zoom: float) -> int:
    return min(max(round(side * zoom), 1), _MAX_BLOCK_SIDE)
