"""Alignment of all layers: the grid of each usable scene, and the products of each layer on it."""

from dataclasses import dataclass, replace

from geoload.catalog.alignment.frames import LocatedProducts, locate_products
from geoload.catalog.alignment.grids import compute_mosaic_grid, compute_target_grid, resolve_target_crs
from geoload.catalog.alignment.layer_products import NO_OVERLAP_HINT, LayerProducts
from geoload.catalog.alignment.passes import get_first_date_grid
from geoload.catalog.diagnostics import Diagnostics
from geoload.config.location import ConfigLocation
from geoload.config.model import Config
from geoload.errors import AmbiguousSourceError, SourceError
from geoload.model.boxes import Box
from geoload.model.grid import Grid
from geoload.raster.frame import Product
from geoload.utils.formatting import format_list

type _ProductsByScene = dict[str, list[list[Product]]]  # For each scene id, the products of each layer.


@dataclass(frozen=True)
class AlignedLayer:
    """A layer, and its products on the grid of each scene."""

    layer: LayerProducts
    located_products: dict[str, LocatedProducts]  # The keys are scene ids.


@dataclass(frozen=True)
class Alignment:
    """The usable scenes, and every layer's products on them."""

    grids: dict[str, Grid]  # The keys are scene ids, in scene order.
    layers: list[AlignedLayer]
    mosaic_boxes: list[Box] | None  # In a mosaic, the box of each original scene.


def align_layers(
    scene_ids: list[str],
    layers: list[LayerProducts],
    config: Config,
    location: ConfigLocation,
    source_name: str,
    diagnostics: Diagnostics,
) -> Alignment:
    """Determine each scene's grid from the first layer, and locate the products of all layers on it.

    With `mosaic`, the result has the one scene `source_name`.
    """
    crs = resolve_target_crs(config, location)
    grids, products_by_scene = _join_scenes(scene_ids, layers, crs, config, location, diagnostics)
    mosaic_boxes = None
    if config.mosaic:
        mosaic_grid, mosaic_boxes = compute_mosaic_grid(grids, crs, config.resolution, location)
        grids = {source_name: mosaic_grid}

    aligned_layers = []
    for layer_index, layer in enumerate(layers):
        if layer.joins_by_footprint:
            located_products = _join_by_footprint(layer, grids)
        elif mosaic_boxes is None:
            located_products = {
                scene_id: locate_products(products_by_scene[scene_id][layer_index], grid, grid.box)
                for scene_id, grid in grids.items()
            }
        else:
            if layer.source.kind != "image":
                layer = _link_labels_to_imagery(layer, layer_index, layers[0], products_by_scene)
            mosaic_products = _locate_in_mosaic(layer_index, products_by_scene, grids[source_name], mosaic_boxes)
            located_products = {source_name: mosaic_products}
        aligned_layers.append(AlignedLayer(layer, located_products))
    usable_grids = {scene_id: grid for scene_id, grid in grids.items() if scene_id not in diagnostics.failed_scene_ids}
    return Alignment(usable_grids or grids, aligned_layers, mosaic_boxes)


def _join_scenes(
    scene_ids: list[str],
    layers: list[LayerProducts],
    crs: str | None,
    config: Config,
    location: ConfigLocation,
    diagnostics: Diagnostics,
) -> tuple[dict[str, Grid], _ProductsByScene]:
    """Return the grid and the products of each usable scene, in the same order.

    The scenes of a mosaic keep their native grids. A layer that joins by footprint has no products yet.
    """
    grids = {}
    products_by_scene = {}
    for scene_id in scene_ids:
        if scene_id in diagnostics.failed_scene_ids:
            continue
        with diagnostics.collect_errors(scene_id):
            grid = get_first_date_grid(layers[0].products_by_scene[scene_id], location)
            product_lists = [[] if layer.joins_by_footprint else layer.join_by_id(scene_id, grid) for layer in layers]
            for layer in layers:
                layer.check_read_sizes(scene_id, grid)
            if layers[0].is_series:
                _check_label_dates(scene_id, layers, product_lists)
            if not config.mosaic:
                grid = compute_target_grid(scene_id, grid, crs, config.resolution, location)
            grids[scene_id] = grid
            products_by_scene[scene_id] = product_lists
    if not grids:
        raise SourceError(f"{location.path}: no scene can be used.", path=location.path)
    return grids, products_by_scene


def _check_label_dates(scene_id: str, layers: list[LayerProducts], product_lists: list[list[Product]]) -> None:
    """Raise `SourceError` unless dated labels have the dates of the imagery, since a sample pairs them by index."""
    image_times = {product.time for product in product_lists[0]}
    for layer, products in zip(layers, product_lists, strict=True):
        if not products or layer.source.kind == "image" or not layer.is_series:
            continue
        unpaired_times = image_times ^ {product.time for product in products}
        if unpaired_times:
            time = min(unpaired_times, key=lambda time: time or 0)
            incomplete_source = layer.source if time in image_times else layers[0].source
            raise SourceError(
                f"{incomplete_source.create_missing_file_error(scene_id, None, time)} For one label for the whole "
                f"series, remove {{time}} from the template of layer {layer.source.name!r}.",
                path=incomplete_source.location.path,
            )


def _link_labels_to_imagery(
    layer: LayerProducts, layer_index: int, first_layer: LayerProducts, products_by_scene: _ProductsByScene
) -> LayerProducts:
    """Restrict each scene's labels in a mosaic to the pixels at which that scene's imagery is used.

    Replace the layer's products in `products_by_scene`, and return the layer with matching decode options.
    """
    for product_lists in products_by_scene.values():
        image_products = product_lists[0]
        product_lists[layer_index] = [
            replace(product, image_products=image_products) for product in product_lists[layer_index]
        ]
    return replace(layer, decode_options=replace(layer.decode_options, image_options=first_layer.decode_options))


def _locate_in_mosaic(
    layer_index: int, products_by_scene: _ProductsByScene, mosaic_grid: Grid, scene_boxes: list[Box]
) -> LocatedProducts:
    located_products = []
    for product_lists, scene_box in zip(products_by_scene.values(), scene_boxes, strict=True):
        located_products += locate_products(product_lists[layer_index], mosaic_grid, scene_box)
    return located_products


def _join_by_footprint(layer: LayerProducts, grids: dict[str, Grid]) -> dict[str, LocatedProducts]:
    """Return the layer's products on each scene, and report the scenes that none of its files overlaps."""
    located_products = {
        scene_id: locate_products(layer.join_by_footprint(scene_id, grid), grid, grid.box)
        for scene_id, grid in grids.items()
    }
    empty_scene_ids = [
        scene_id
        for scene_id, products in located_products.items()
        if not any(product.assets or product.vector_assets for product, _ in products)
    ]
    if len(empty_scene_ids) == len(grids) or (layer.is_series and not all(located_products.values())):
        location = layer.source.location.join_key("files")
        raise SourceError(
            f"{location}: no file overlaps {format_list(empty_scene_ids, 3)}. {NO_OVERLAP_HINT}", path=location.path
        )
    if empty_scene_ids:
        _report_empty_scenes(layer, empty_scene_ids)
    return located_products


def _report_empty_scenes(layer: LayerProducts, scene_ids: list[str]) -> None:
    """Warn about scenes without data. For vector labels without an explicit `background`, report an error."""
    source = layer.source
    scene_list = format_list(scene_ids, 5)
    is_vector = layer.decode_options.rasterize_options is not None
    if is_vector and source.config.background is None:
        error = AmbiguousSourceError(
            f"{source.location.join_key('files')}: these scenes lie outside the bounds of all its features: "
            f"{scene_list}. Set `background: 0` if they were labeled and hold no feature. Otherwise list only the "
            "labeled scenes in a `scenes` table, or set `background: ignore`, which leaves every pixel outside the "
            "features unlabeled.",
            source.location.join_key("background").key,
            path=source.location.path,
        )
        source.diagnostics.report_error(error)
        return
    effect = "all background" if is_vector else "missing"
    source.diagnostics.report_warning(
        f"Layer {source.name!r} does not overlap these scenes, so it is {effect}: {scene_list}."
    )
