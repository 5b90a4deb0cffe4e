"""The metadata of raster and vector files. This module does not import rasterio.

The header cache stores the fields of these classes as JSON, under their Python names. After changing a field or its
meaning, increment the format number in `geoload.catalog.metadata.headers`.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

from affine import Affine

from geoload.model.control_points import ControlPoints
from geoload.model.grid import Grid

# Which GDAL mask holds validity that a comparison with the nodata value cannot give. These values are hashed.
type MaskKind = Literal["dataset", "each band", "wide nodata"] | None
# What the pixels of a band that is tagged as alpha turn out to be. The last two mean that the band is all zero.
type AlphaUsage = Literal["mask", "data", "zeros beside data", "empty file"]


@dataclass(frozen=True, kw_only=True)
class RasterHeader:
    """The metadata of a raster file.

    Attributes:
        shape: The height and width in pixels.
        block_shape: The height and width of the blocks that GDAL decodes as a unit.
        transform: The six coefficients of the geotransform, in rasterio's order.
        crs: An authority code or WKT, or None.
        dtype: The name of the NumPy dtype in which pixels are read.
        descriptions: The description of each band, or None.
        color_interpretations: The name of each band's GDAL color interpretation.
        nodata: The nodata value of each band, or None.
        scales: The scale tag of each band.
        offsets: The offset tag of each band.
        mask_kind: The GDAL mask that must be read, if any.
        alpha_band_number: The 1-based number of the band that is tagged as alpha, if any.
        alpha_usage: What that band holds.
        subdataset_count: The number of TIFF pages, excluding overviews, masks and thumbnails.
        processing_baseline: The processing baseline tag of a Sentinel-2 product.
        control_points: The fields of `ControlPoints`, if the file has GCPs or RPCs and no geotransform.
        page_numbers: The 1-based TIFF directory numbers, if pages are read as bands.
        is_document: Whether the file has no georeferencing and numbers its pages, as a scanned document does.
    """

    shape: list[int]
    block_shape: list[int]
    transform: list[float]
    crs: str | None
    dtype: str
    descriptions: list[str | None]
    color_interpretations: list[str]
    nodata: list[float | None]
    scales: list[float]
    offsets: list[float]
    mask_kind: MaskKind
    alpha_band_number: int | None
    alpha_usage: AlphaUsage | None
    subdataset_count: int
    processing_baseline: str | None
    control_points: list[Any] | None = None
    page_numbers: list[int] = field(default_factory=list)
    is_document: bool = False

    @property
    def band_count(self) -> int:
        return len(self.color_interpretations)

    @property
    def grid(self) -> Grid:
        height, width = self.shape
        return Grid(
            crs=self.crs,
            transform=Affine(*self.transform),
            height=height,
            width=width,
            control_points=ControlPoints(*self.control_points) if self.control_points else None,
        )


@dataclass(frozen=True, kw_only=True)
class VectorHeader:
    """The metadata of one table of a vector file.

    Attributes:
        crs: An authority code or WKT, or None.
        bounds: The left, bottom, right and top of all features, or None if there are none.
        reprojection_margin: How far beyond `bounds` an edge may lie once its vertices are in another CRS.
        null_geometry_count: The number of features whose geometry is null or empty.
        attribute_values: The attribute's distinct values as text, with "" for null. Empty if it is read as numbers.
    """

    crs: str | None
    bounds: list[float] | None
    reprojection_margin: float
    null_geometry_count: int
    attribute_values: list[str]
