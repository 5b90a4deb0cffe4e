"""Conversion of one acquisition of a raster layer to a `Product`."""

from collections.abc import Collection
from dataclasses import dataclass

from geoload.catalog.discovery.layer_source import LayerSource
from geoload.catalog.layers.quality import QualityMasks, create_quality_asset
from geoload.catalog.layers.raster_classes import RasterClasses
from geoload.catalog.metadata.acquisitions import Acquisition
from geoload.catalog.metadata.band_files import BandFileLayout
from geoload.catalog.metadata.earth_search import get_offset_flag, verify_offsets
from geoload.catalog.metadata.encoding import EncodingResolver
from geoload.catalog.metadata.headers import OpenedRasters
from geoload.catalog.metadata.nodata import BandNodata, has_exact_nodata_tag, is_representable
from geoload.catalog.metadata.pixel_probes import PixelProbe
from geoload.catalog.metadata.scaling import Scaling
from geoload.formats.asset import RasterAsset
from geoload.formats.headers import MaskKind, RasterHeader
from geoload.formats.source_file import SourceFile
from geoload.raster.frame import Product

_CLASS_SCALINGS = [Scaling(1, 0)]  # Class values are never scaled, whatever the file's tags say.


@dataclass(frozen=True, kw_only=True)
class ProductFactory:
    """Combines the decisions that apply to all files of a raster layer into the product of each acquisition."""

    source: LayerSource
    opened: OpenedRasters
    layouts: list[BandFileLayout]  # It has one item for each file of an acquisition.
    selected_bands: Collection[str]  # The bands that are neither excluded nor the quality band.
    encodings: EncodingResolver
    classes: RasterClasses
    quality: QualityMasks
    probe: PixelProbe

    def is_usable(self, acquisition: Acquisition) -> bool:
        """Return whether none of the acquisition's files was rejected for inconsistent bands."""
        return all(
            self.opened[entry.address].file in layout.band_numbers
            for entry, layout in zip(acquisition, self.layouts, strict=True)
        )

    def create_product(self, acquisition: Acquisition) -> Product:
        """Return the product of a usable acquisition."""
        assets: list[RasterAsset] = []
        quality_assets = []
        scalings: list[Scaling] = []
        unverified_offsets: dict[int, int] = {}  # It maps a band index to the index of its asset.
        for entry, layout in zip(acquisition, self.layouts, strict=True):
            file, header = self.opened[entry.address]
            all_band_numbers = dict(zip(layout.band_names, layout.band_numbers[file], strict=True))
            if self.quality.embedded_band in all_band_numbers:
                quality_assets.append(create_quality_asset(file, header, all_band_numbers[self.quality.embedded_band]))
            band_numbers = {band: number for band, number in all_band_numbers.items() if band in self.selected_bands}
            if not band_numbers:
                continue
            encoding = self.encodings.resolve_encoding(entry, header, band_numbers)
            if self.source.config.stac and get_offset_flag(entry) is False:
                for index in self._find_metadata_offsets(list(band_numbers), encoding.scalings):
                    unverified_offsets[len(scalings) + index] = len(assets)
            scalings += encoding.scalings
            assets.append(self._create_asset(file, header, layout, list(band_numbers.values()), encoding.nodata))

        if self.source.kind == "classes":
            scalings = _CLASS_SCALINGS
        product = Product(
            assets=assets,
            quality_assets=quality_assets or self.quality.find_assets(acquisition[0], assets[0].grid),
            scale=[scaling.scale for scaling in scalings],
            offset=[scaling.offset for scaling in scalings],
            time=acquisition[0].time,
        )
        if unverified_offsets:
            return verify_offsets(self.source, product, unverified_offsets, self.probe)
        return product

    def _find_metadata_offsets(self, bands: list[str], scalings: list[Scaling]) -> list[int]:
        """Return the indices of the `bands` that have a nonzero offset which is not from the config."""
        configured_offsets = self.encodings.declared.configured["offset"]
        return [index for index, band in enumerate(bands) if scalings[index].offset and band not in configured_offsets]

    def _create_asset(
        self,
        file: SourceFile,
        header: RasterHeader,
        layout: BandFileLayout,
        band_numbers: list[int],
        nodata: list[BandNodata],
    ) -> RasterAsset:
        class_values = self.classes.class_by_value or {}  # A class takes precedence over nodata.
        extra_nodata = [[value for value in band.extra_values if value not in class_values] for band in nodata]
        return RasterAsset(
            file=file,
            grid=header.grid,
            dtype=header.dtype,
            band_numbers=band_numbers,
            nodata=[None if band.primary_value in class_values else band.primary_value for band in nodata],
            extra_nodata=extra_nodata if any(extra_nodata) else [],
            ignored_values=[value for value in self.classes.ignored_values if is_representable(header.dtype, value)],
            alpha_band_number=layout.alpha_band_numbers.get(file),
            mask_kind=self._select_mask_kind(header, nodata),
            block_shape=header.block_shape,
            file_band_count=header.band_count,
            page_numbers=header.page_numbers,
        )

    def _select_mask_kind(self, header: RasterHeader, nodata: list[BandNodata]) -> MaskKind:
        """Return the GDAL mask to read. The mask for a 64-bit nodata tag is omitted if the config overrides the tag."""
        if header.mask_kind != "wide nodata":
            return header.mask_kind
        if all(band.ignores_tag for band in nodata):
            return None
        is_tag_a_class = header.nodata[0] in (self.classes.class_by_value or {})
        if has_exact_nodata_tag(header) and (self.source.config.nodata or is_tag_a_class):
            return None
        return header.mask_kind
