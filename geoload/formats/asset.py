"""Assets: files together with the settings by which a layer reads them. This module does not import rasterio."""

from dataclasses import dataclass, field

from geoload.formats.headers import MaskKind
from geoload.formats.source_file import SourceFile
from geoload.model.fingerprints import Fingerprint
from geoload.model.grid import Grid


@dataclass(frozen=True, kw_only=True)
class RasterAsset:
    """Selected bands of a raster file, and the rules that decide which of their values are valid.

    Attributes:
        file: The file and its version.
        grid: The file's pixel grid.
        dtype: The name of the NumPy dtype in which pixels are read.
        band_numbers: The 1-based numbers of the selected bands, in the layer's order.
        nodata: The nodata value of each selected band, or None.
        ignored_values: Additional values that are invalid in all bands.
        alpha_band_number: The 1-based number of a band whose zeros mark invalid pixels, if any.
        mask_kind: The GDAL mask that must be read, if any.
        block_shape: The height and width of the blocks that GDAL decodes as a unit.
        file_band_count: The number of bands in the file, selected or not.
        extra_nodata: Additional invalid values for each selected band. Empty if no band has any.
        page_numbers: The 1-based TIFF directory numbers, if pages are read as bands. All have the same band count.
    """

    file: SourceFile
    grid: Grid
    dtype: str
    band_numbers: list[int]
    nodata: list[float | None]
    ignored_values: list[float]
    alpha_band_number: int | None
    mask_kind: MaskKind
    block_shape: list[int]
    file_band_count: int
    extra_nodata: list[list[float]] = field(default_factory=list)
    page_numbers: list[int] = field(default_factory=list)

    def get_fingerprint(self) -> Fingerprint:
        """Return the path and the read settings. The file's version is hashed separately."""
        return [
            self.file.path,
            self.grid.get_fingerprint(),
            self.dtype,
            self.band_numbers,
            self.nodata,
            self.ignored_values,
            self.alpha_band_number,
            self.mask_kind,
            self.block_shape,
            self.file_band_count,
            self.extra_nodata,
            self.page_numbers,
        ]


@dataclass(frozen=True, kw_only=True)
class VectorAsset:
    """A vector file and the extent of its features. The other fields are those of `VectorHeader`."""

    file: SourceFile
    crs: str | None
    bounds: list[float]
    reprojection_margin: float

    def get_fingerprint(self) -> Fingerprint:
        """Return the path and the extent. The file's version is hashed separately."""
        return [self.file.path, self.crs, self.bounds, self.reprojection_margin]

    def get_search_extent(self, crs: str | None) -> list[float]:
        """Return bounds in the asset's CRS that enclose everything that it rasterizes on a grid in `crs`."""
        margin = 0.0 if crs == self.crs else self.reprojection_margin
        left, bottom, right, top = self.bounds
        return [left - margin, bottom - margin, right + margin, top + margin]
