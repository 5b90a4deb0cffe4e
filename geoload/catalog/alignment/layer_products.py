"""The products of one layer, and their join to a scene by id or by footprint."""

from dataclasses import dataclass, replace
from functools import cached_property

from geoload.catalog.alignment.control_points import check_alignment, describe_missing_geotransform
from geoload.catalog.alignment.footprints import FootprintIndex, select_scene_assets
from geoload.catalog.alignment.size_limits import check_read_size, is_oversized
from geoload.catalog.discovery.layer_source import LayerSource
from geoload.errors import SourceError
from geoload.formats.asset import RasterAsset
from geoload.model.grid import Grid
from geoload.raster.frame import DecodeOptions, Product
from geoload.raster.grid_geometry import find_covered_box

NO_OVERLAP_HINT = "Check that they belong together, and that each has the correct CRS."


@dataclass(frozen=True, kw_only=True)
class LayerProducts:
    """A layer whose files have been opened and validated, but not yet aligned with the scenes."""

    source: LayerSource
    decode_options: DecodeOptions
    class_names: list[str] | None
    products_by_scene: dict[str | None, list[Product]]  # The products under None are joined by footprint.

    @cached_property
    def joins_by_footprint(self) -> bool:
        return all(entry.scene_id is None for entry in self.source.entries)

    @cached_property
    def is_series(self) -> bool:
        return any(entry.time is not None for entry in self.source.entries)

    def join_by_id(self, scene_id: str, native_grid: Grid) -> list[Product]:
        """Return a scene's products. Raise `SourceError` if it has none, or if one does not overlap `native_grid`."""
        if scene_id not in self.products_by_scene:
            raise self.source.create_missing_file_error(scene_id)
        products = []
        for product in self.products_by_scene[scene_id]:
            if product.vector_assets:
                _check_vector_overlap(product, native_grid, scene_id)
            if any(asset.grid != native_grid for asset in (*product.assets, *product.quality_assets)):
                product = replace(
                    product,
                    assets=[_align_asset(asset, native_grid, scene_id) for asset in product.assets],
                    quality_assets=[_align_asset(asset, native_grid, scene_id) for asset in product.quality_assets],
                )
            products.append(product)
        return products

    def join_by_footprint(self, scene_id: str, grid: Grid) -> list[Product]:
        """Return the products that overlap `grid`.

        A product of vector files is always returned, with only its overlapping files, since it defines a background.
        """
        if self.decode_options.rasterize_options:
            return self._join_vector_products(scene_id, grid)
        self._require_georeferencing(scene_id, grid)
        products = [self._unjoined_products[index] for index in self._raster_index.find_overlapping(grid)]
        if len(products) <= 1:
            return products
        is_strict = self.source.kind != "image"
        allows_fill = not is_strict and len(self.source.config.files or ()) > 1
        selected_products = []
        for time in dict.fromkeys(product.time for product in products):
            candidates = [product for product in products if product.time == time]
            assets = [product.finest_asset for product in candidates]
            indices = select_scene_assets(
                assets, grid, scene_id, self.source.diagnostics, is_strict=is_strict, allows_fill=allows_fill
            )
            selected_products += [candidates[index] for index in indices]
        return selected_products

    def check_read_sizes(self, scene_id: str, native_grid: Grid) -> None:
        """Raise `SourceError` if the scene would read more of a file than the limits allow."""
        for key in (scene_id, None):
            for asset in self._oversized_assets.get(key, ()):
                check_read_size(asset, scene_id, native_grid)

    def _join_vector_products(self, scene_id: str, grid: Grid) -> list[Product]:
        _require_crs(grid, scene_id)
        products = []
        for product, footprint_index in zip(self._unjoined_products, self._vector_indexes, strict=True):
            assets = [product.vector_assets[index] for index in footprint_index.find_overlapping(grid)]
            products.append(replace(product, vector_assets=assets))
        return products

    def _require_georeferencing(self, scene_id: str, grid: Grid) -> None:
        """Raise `SourceError` if the scene or any raster of this layer has no footprint."""
        asset = self._first_ungeoreferenced_asset
        if asset:
            ungeoreferenced_grid = asset.grid
        elif not grid.is_georeferenced:
            asset = self._unjoined_products[0].assets[0]
            ungeoreferenced_grid = grid
        else:
            return
        cause = describe_missing_geotransform(ungeoreferenced_grid, "has no georeferencing.")
        raise SourceError(
            f"{asset.file}: cannot be joined to scene {scene_id!r} by footprint, since one of them {cause} "
            "If their pixels are aligned, put {scene} in the layer's template.",
            path=asset.file,
        )

    @property
    def _unjoined_products(self) -> list[Product]:
        return self.products_by_scene.get(None, [])

    @cached_property
    def _oversized_assets(self) -> dict[str | None, list[RasterAsset]]:
        """The assets whose entire file exceeds a limit, by scene id."""
        assets_by_scene: dict[str | None, list[RasterAsset]] = {}
        for scene_id, products in self.products_by_scene.items():
            for product in products:
                for asset in (*product.assets, *product.quality_assets):
                    if is_oversized(asset, asset.grid.box):
                        assets_by_scene.setdefault(scene_id, []).append(asset)
        return assets_by_scene

    @cached_property
    def _first_ungeoreferenced_asset(self) -> RasterAsset | None:
        assets = (asset for product in self._unjoined_products for asset in product.assets)
        return next((asset for asset in assets if not asset.grid.is_georeferenced), None)

    @cached_property
    def _raster_index(self) -> FootprintIndex:
        """The index of `_unjoined_products`, in a raster layer."""
        return FootprintIndex.from_assets([product.finest_asset for product in self._unjoined_products])

    @cached_property
    def _vector_indexes(self) -> list[FootprintIndex]:
        """The index of the files of each of `_unjoined_products`, in a vector layer."""
        return [_index_vector_assets(product, None) for product in self._unjoined_products]


def _align_asset(asset: RasterAsset, native_grid: Grid, scene_id: str) -> RasterAsset:
    """Return `asset` with the georeferencing that it lacks taken from its scene. Raise if the two do not overlap."""
    grid = asset.grid
    if not grid.is_georeferenced or not native_grid.is_georeferenced:
        check_alignment(asset, scene_id, native_grid)
        if grid.box != native_grid.box:
            raise SourceError(
                f"{asset.file}: is {grid.height} x {grid.width} px and scene {scene_id!r} is {native_grid.height} x "
                f"{native_grid.width}, and one of them has no georeferencing to align it by. Georeference both, or "
                "give them the same size.",
                path=asset.file,
            )
        return replace(asset, grid=native_grid)
    if not grid.crs or not native_grid.crs:
        asset = replace(asset, grid=replace(grid, crs=native_grid.crs))
    if not find_covered_box(native_grid, asset.grid):
        raise SourceError(
            f"{asset.file}: does not overlap the rest of scene {scene_id!r}. {NO_OVERLAP_HINT}", path=asset.file
        )
    return asset


def _index_vector_assets(product: Product, target_crs: str | None) -> FootprintIndex:
    return FootprintIndex([(asset.crs, asset.get_search_extent(target_crs)) for asset in product.vector_assets])


def _check_vector_overlap(product: Product, grid: Grid, scene_id: str) -> None:
    _require_crs(grid, scene_id)
    if not _index_vector_assets(product, grid.crs).find_overlapping(grid):
        file = product.vector_assets[0].file
        raise SourceError(f"{file}: has no feature near scene {scene_id!r}. {NO_OVERLAP_HINT}", path=file)


def _require_crs(grid: Grid, scene_id: str) -> None:
    if not grid.crs or grid.control_points:
        cause = describe_missing_geotransform(grid, "has no CRS. Give it one.")
        raise SourceError(f"Vector labels cannot be placed on scene {scene_id!r}, which {cause}")
