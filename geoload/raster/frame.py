"""Everything that determines the pixels of a layer, as frozen data. Its fingerprint names the tiles in the cache."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter

import numpy as np

from geoload.formats.asset import RasterAsset, VectorAsset
from geoload.formats.source_file import SourceFile
from geoload.model.boxes import Box
from geoload.model.fingerprints import Fingerprint
from geoload.model.grid import Grid
from geoload.model.types import Resampling
from geoload.utils.types import IntArray, Shape

_MAX_FINER_AREA_RATIO = 0.98  # An asset is finer than another only if its pixel area is below this ratio.
_MAX_LINEAR_SEARCH_COUNT = 16  # The boxes of more products than this are searched with NumPy.


@dataclass(frozen=True, kw_only=True)
class Product:
    """One product of an acquisition: rasters that together give all bands of a layer, or else vector files.

    Attributes:
        assets: The rasters, whose bands in order are the layer's bands.
        quality_assets: Single-band rasters of quality flags, to which the layer's drop rules apply.
        vector_assets: The vector files to rasterize, in place of `assets`.
        image_products: For the labels of a scene in a mosaic, the imagery of that scene. The labels are used where
            that imagery is.
        superseded_by: Single bands of newer processings. The product is invalid wherever one of them has data.
        scale: The scale of each band. Stored values depend on it only with formulas or physical values.
        offset: The offset of each band, likewise.
        time: The acquisition time in POSIX seconds, if known.
    """

    assets: list[RasterAsset] = field(default_factory=list)
    quality_assets: list[RasterAsset] = field(default_factory=list)
    vector_assets: list[VectorAsset] = field(default_factory=list)
    image_products: list["Product"] = field(default_factory=list)
    superseded_by: list[RasterAsset] = field(default_factory=list)
    scale: list[float]
    offset: list[float]
    time: float | None = None

    def get_fingerprint(self) -> Fingerprint:
        """Return what determines the stored values. Scale, offset and time are applied after storage."""
        groups = (self.assets, self.quality_assets, self.vector_assets, self.image_products, self.superseded_by)
        return [[item.get_fingerprint() for item in group] for group in groups]

    def list_files(self) -> list[SourceFile]:
        """Return every file that the product's pixels depend on, in a fixed order."""
        files = [asset.file for asset in (*self.assets, *self.quality_assets, *self.superseded_by)]
        files += [asset.file for asset in self.vector_assets]
        for product in self.image_products:
            files += product.list_files()
        return files

    @property
    def finest_asset(self) -> RasterAsset:
        """The first of the assets with the smallest pixels, among those in the CRS of the first asset."""
        first_asset = self.assets[0]
        max_area = _MAX_FINER_AREA_RATIO * _get_pixel_area(first_asset)
        finer_assets = [
            asset
            for asset in self.assets
            if asset.grid.crs == first_asset.grid.crs and _get_pixel_area(asset) < max_area
        ]
        return min(finer_assets, key=_get_pixel_area, default=first_asset)


@dataclass(frozen=True, kw_only=True)
class RasterizeOptions:
    """How vector features become pixels. A pixel value of None means unlabeled.

    Attributes:
        table: The table to read, or None if the file has only one.
        attribute: The attribute that gives each feature's value, or None to use `constant_value`.
        constant_value: The value of every feature, if there is no attribute.
        value_by_attribute: The value for each text of the attribute, or None to use the attribute as a number.
        ignored_values: The attribute values that mean unlabeled, if `value_by_attribute` is None.
        background: The value where there is no feature.
        all_touched: Whether a feature sets every pixel that it touches, and not only those whose center it covers.
        encoding: The encoding of the attributes of shapefiles that have no .cpg file.
    """

    table: str | None
    attribute: str | None
    constant_value: float | None
    value_by_attribute: dict[str, float | None] | None
    ignored_values: list[float]
    background: float | None
    all_touched: bool
    encoding: str | None = None

    def get_fingerprint(self) -> Fingerprint:
        return [
            self.table,
            self.attribute,
            self.constant_value,
            self.value_by_attribute,
            self.ignored_values,
            self.background,
            self.all_touched,
            self.encoding,
        ]


@dataclass(frozen=True, kw_only=True)
class DecodeOptions:
    """The settings by which all frames of a layer are decoded.

    Attributes:
        bands: The names of the bands that are read, followed by those that are derived.
        dtype: The name of the NumPy dtype of the stored values.
        resampling: The method for files that are not on the scene's grid.
        drop_values: The quality values that make a pixel invalid.
        drop_bits: The bit mask of the quality bits that make a pixel invalid.
        formulas: The formula of each derived band, in the order of evaluation.
        is_categorical: Whether the values are classes.
        class_by_value: The class of each source value, or None if the source values are the classes.
        is_physical: Whether scale and offset are applied before storage, since they differ between products.
        rasterize_options: The settings of a vector layer, or None for a raster layer.
        image_options: The settings by which `Product.image_products` are decoded.
    """

    bands: list[str]
    dtype: str
    resampling: Resampling = "bilinear"
    drop_values: list[float] = field(default_factory=list)
    drop_bits: int = 0
    formulas: dict[str, str] = field(default_factory=dict)
    is_categorical: bool = False
    class_by_value: dict[float, int] | None = None
    is_physical: bool = False
    rasterize_options: RasterizeOptions | None = None
    image_options: "DecodeOptions | None" = None

    def get_fingerprint(self) -> Fingerprint:
        return [
            self.bands,
            self.dtype,
            self.resampling,
            self.drop_values,
            self.drop_bits,
            self.formulas,
            self.is_categorical,
            self.class_by_value,
            self.is_physical,
            self.rasterize_options.get_fingerprint() if self.rasterize_options else None,
            self.image_options.get_fingerprint() if self.image_options else None,
        ]


@dataclass(frozen=True, kw_only=True)
class Frame:
    """One scene of a layer at one time.

    Attributes:
        grid: The scene's grid.
        products: The products that cover it. Where they overlap, the first with the most valid bands is used.
        product_boxes: The box that each product covers on `grid`.
        block_shape: Approximately the height and width that one block of the files covers on `grid`.
    """

    grid: Grid
    products: list[Product]
    product_boxes: list[Box]
    block_shape: Shape

    def find_products(self, box: Box) -> list[tuple[Product, Box]]:
        """Return the products that overlap `box`, in order, each with the part of `box` that it covers."""
        indices: Iterable[int] = range(len(self.product_boxes))
        if len(self.product_boxes) > _MAX_LINEAR_SEARCH_COUNT:
            tops, lefts, bottoms, rights = self._box_columns
            overlaps_box = (tops < box.bottom) & (lefts < box.right) & (bottoms > box.top) & (rights > box.left)
            indices = np.flatnonzero(overlaps_box).tolist()
        return [
            (self.products[index], overlap)
            for index in indices
            if (overlap := self.product_boxes[index].intersect(box))
        ]

    def get_fingerprint(
        self, options: DecodeOptions, box: Box, get_file_version: Callable[[SourceFile], str] = attrgetter("version")
    ) -> Fingerprint:
        """Return what, together with `options`, determines the pixels of `box`."""
        fingerprint: Fingerprint = [self.grid.get_fingerprint()]
        for product, covered_box in self.find_products(box):
            file_versions = [get_file_version(file) for file in product.list_files()]
            scaling = [product.scale, product.offset] if options.formulas or options.is_physical else None
            fingerprint.append([product.get_fingerprint(), file_versions, covered_box, scaling])
        return fingerprint

    @cached_property
    def _box_columns(self) -> IntArray:
        """`product_boxes` as (4, product)."""
        return np.array(self.product_boxes).T


def _get_pixel_area(asset: RasterAsset) -> float:
    return float(abs(asset.grid.transform.determinant))
