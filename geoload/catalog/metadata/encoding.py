"""The encoding of a file's bands: their nodata values, scales and offsets."""

from collections.abc import Mapping
from typing import NamedTuple

from geoload.catalog.discovery.entries import FileEntry
from geoload.catalog.discovery.layer_source import LayerSource
from geoload.catalog.metadata.declared_values import DeclaredValues
from geoload.catalog.metadata.nodata import BandNodata, resolve_nodata
from geoload.catalog.metadata.scaling import Scaling, ScalingResolver
from geoload.formats.headers import RasterHeader


class FileEncoding(NamedTuple):
    """The encoding of the selected bands of one file. Each list has one item for each band."""

    nodata: list[BandNodata]
    scalings: list[Scaling]


class EncodingResolver:
    """Resolves the encoding of each file of a layer.

    Thousands of chips usually have equal tags. The result is therefore memoized by the tags, unless it also depends on
    a file's path, STAC item or table row.
    """

    def __init__(self, source: LayerSource, bands: list[str], product_bands: Mapping[str, str]) -> None:
        """`product_bands` has the preset's name for each band that was selected by a common name."""
        self.declared = DeclaredValues(source, bands, product_bands)
        self.scaling = ScalingResolver(self.declared, bands)
        self._depends_only_on_tags = not (
            self.declared.uses_table or source.config.stac or self.scaling.depends_on_path
        )
        self._encoding_by_tags: dict[object, FileEncoding] = {}

    def resolve_encoding(self, entry: FileEntry, header: RasterHeader, band_numbers: dict[str, int]) -> FileEncoding:
        """Return the encoding of the bands in `band_numbers`, which maps names to 1-based numbers in the file."""
        tags = (
            header.dtype,
            header.mask_kind,
            *header.nodata,
            *header.scales,
            *header.offsets,
            *band_numbers,
            *band_numbers.values(),
        )
        encoding = self._encoding_by_tags.get(tags)
        if encoding is not None:
            return encoding
        encoding = FileEncoding(
            [resolve_nodata(self.declared, entry, header, band, number) for band, number in band_numbers.items()],
            [self.scaling.resolve_scaling(entry, header, band, number) for band, number in band_numbers.items()],
        )
        if self._depends_only_on_tags:
            self._encoding_by_tags[tags] = encoding
        return encoding
