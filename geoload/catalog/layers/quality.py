"""The quality mask of each acquisition, which is a band of its file or a set of separate files."""

from geoload.catalog.alignment.footprints import FootprintIndex, select_scene_assets
from geoload.catalog.discovery.entries import FileEntry
from geoload.catalog.discovery.layer_source import LayerSource
from geoload.catalog.discovery.products import belongs_to_product
from geoload.catalog.metadata.headers import OpenedRasters, is_access_denied
from geoload.config.model import Quality
from geoload.errors import AmbiguousSourceError, ConfigError, GeoloadError, LayoutError, SourceError
from geoload.formats.asset import RasterAsset
from geoload.formats.headers import RasterHeader
from geoload.formats.source_file import SourceFile
from geoload.model.band_names import normalize_band_name
from geoload.model.grid import Grid
from geoload.utils.formatting import format_date, format_list, format_suggestion

_SECONDS_PER_DAY = 86_400

type _JoinKey = tuple[str, float | None]  # A scene, and a time if the quality files are dated.


def explain_quality_error(source: LayerSource, address: str, error: GeoloadError) -> GeoloadError:
    """Return `error`, extended with the settings that apply if it denies access to a quality file."""
    if not is_access_denied(error) or all(entry.address != address for entry in source.quality_entries):
        return error
    return AmbiguousSourceError(
        f"{error} This quality file of layer {source.name!r} may exist, so it is not treated as absent. S3 also "
        "responds with 403 for a missing key unless s3:ListBucket is granted. Get access, or set `quality: none` to "
        "leave clouds unmasked.",
        source.location.join_key("quality").key,
        path=error.path,
    )


def create_quality_asset(file: SourceFile, header: RasterHeader, band_number: int) -> RasterAsset:
    """Return the asset for a quality band.

    The file's nodata tag is ignored, because it often marks clear pixels or a value that `drop` must match.
    """
    return RasterAsset(
        file=file,
        grid=header.grid,
        dtype=header.dtype,
        band_numbers=[band_number],
        nodata=[None],
        ignored_values=[],
        alpha_band_number=None,
        mask_kind=None,
        block_shape=header.block_shape,
        file_band_count=header.band_count,
        page_numbers=header.page_numbers,
    )


class QualityMasks:
    """Joins a layer's quality files to its acquisitions, by scene and date or by footprint.

    Attributes:
        embedded_band: The name of the quality band if it is a band of the layer's image files, or else None.
        drop_values: The quality values that make a pixel invalid.
        drop_bits: The bit mask of the quality bits that make a pixel invalid.
    """

    def __init__(
        self, source: LayerSource, opened: OpenedRasters, bands: list[str], product_entries: list[FileEntry]
    ) -> None:
        """`bands` names all bands in the image files, and `product_entries` each acquisition's first file."""
        entries = [entry for entry in source.quality_entries if entry.address in opened]
        quality = source.quality
        self.embedded_band = _find_embedded_band(quality, bands)
        if quality and quality.band and not self.embedded_band and not entries:
            _report_missing_band(source, quality, bands)
            quality = None
        self.drop_values = quality.drop if quality else []
        self.drop_bits = sum(1 << bit for bit in set(quality.bits)) if quality else 0
        self._source = source
        self._quality = quality
        self._is_dated = any(entry.time is not None for entry in entries)
        self._joins_by_footprint = bool(quality and quality.files) and all(entry.scene_id is None for entry in entries)
        self._used_keys: set[_JoinKey] = set()
        self._entries = self._group_entries(entries)
        self._assets = {
            key: [_create_file_asset(*opened[entry.address]) for entry in key_entries]
            for key, key_entries in self._entries.items()
        }
        self._product_entries = self._group_entries(product_entries) if self._is_dated else {}
        self._unmatched_times = self._group_unmatched_times()
        self._footprint_index_by_time = {}
        if self._joins_by_footprint:
            for (_, time), assets in self._assets.items():
                self._footprint_index_by_time[time] = FootprintIndex.from_assets(assets)

    def find_assets(self, entry: FileEntry, grid: Grid) -> list[RasterAsset]:
        """Return the quality files of the acquisition whose first file is `entry`, and whose grid is `grid`."""
        quality = self._quality
        if not quality:
            return []
        scene_key = self._get_scene_key(entry)
        time = self._find_time(entry) if self._is_dated else None
        self._used_keys.add((scene_key, time))
        assets = self._assets.get((scene_key, time), [])
        if assets and self._joins_by_footprint:
            assets = [assets[index] for index in self._footprint_index_by_time[time].find_overlapping(grid)]
            indices = select_scene_assets(assets, grid, entry.scene_id, self._source.diagnostics, is_strict=True)
            assets = [assets[index] for index in indices]
        elif assets:
            assets = self._select_product_assets(entry, (scene_key, time))
            if assets and quality.band:  # A SAFE directory has the band at two resolutions.
                assets = [max(assets, key=lambda asset: asset.grid.box.area)]
        if not assets and not quality.optional:
            raise self._source.create_missing_quality_error(quality, entry)
        return assets

    def warn_about_unused_files(self) -> None:
        """Warn about the quality files that no call to `find_assets` has matched."""
        diagnostics = self._source.diagnostics
        unused_files = [
            assets[0].file
            for (scene_key, time), assets in self._assets.items()
            if (scene_key, time) not in self._used_keys and scene_key not in diagnostics.failed_scene_ids
        ]
        if unused_files:
            diagnostics.report_warning(
                f"These quality files mask nothing, as no imagery has their date: {format_list(unused_files, 3)}."
            )

    def _get_scene_key(self, entry: FileEntry) -> str:
        if self._joins_by_footprint:
            return ""
        return entry.scene_id or entry.group_key

    def _group_entries(self, entries: list[FileEntry]) -> dict[_JoinKey, list[FileEntry]]:
        groups: dict[_JoinKey, list[FileEntry]] = {}
        for entry in entries:
            groups.setdefault((self._get_scene_key(entry), entry.time), []).append(entry)
        return groups

    def _group_unmatched_times(self) -> dict[_JoinKey, list[float]]:
        """Return the times of the quality files that no imagery has exactly, by scene and day number."""
        times_by_day: dict[_JoinKey, list[float]] = {}
        for scene_key, time in self._entries.keys() - self._product_entries.keys():
            if time is not None:
                times_by_day.setdefault((scene_key, time // _SECONDS_PER_DAY), []).append(time)
        return times_by_day

    def _select_product_assets(self, entry: FileEntry, key: _JoinKey) -> list[RasterAsset]:
        """Return the assets of `key`, except those that belong to another product of the same scene and date."""
        product_entries = self._product_entries.get((self._get_scene_key(entry), entry.time), [])
        if len(product_entries) <= 1:
            return self._assets[key]
        return [
            asset
            for quality_entry, asset in zip(self._entries[key], self._assets[key], strict=True)
            if belongs_to_product(quality_entry, entry, product_entries)
        ]

    def _find_time(self, entry: FileEntry) -> float | None:
        """Return the time of `entry`'s quality files. A date without a time of day matches that day's only time."""
        scene_key = self._get_scene_key(entry)
        if entry.time is None or (scene_key, entry.time) in self._assets:
            return entry.time
        times = self._unmatched_times.get((scene_key, entry.time // _SECONDS_PER_DAY), [])
        if _has_time_of_day(entry.time):
            times = [time for time in times if not _has_time_of_day(time)]
        if len(times) > 1:
            file = self._assets[scene_key, times[0]][0].file
            raise SourceError(
                f"{file}: is one of {len(times)} quality files of {format_date(entry.time)}, and the imagery's name "
                "has no time of day to choose by. Exclude the others, or match the time of day in both templates.",
                path=file,
            )
        return times[0] if times else entry.time


def _has_time_of_day(time: float) -> bool:
    return time % _SECONDS_PER_DAY != 0


def _find_embedded_band(quality: Quality | None, bands: list[str]) -> str | None:
    if not quality:
        return None
    quality_name = normalize_band_name(quality.band or "")
    return next((band for band in bands if normalize_band_name(band) == quality_name), None)


def _report_missing_band(source: LayerSource, quality: Quality, bands: list[str]) -> None:
    """Report that no file has the band `quality.band`, unless it is an optional band file."""
    if not source.config.quality:
        message = (
            f"{source.location}: preset {source.config.preset} masks clouds with the band {quality.band}, and layer "
            f"{source.name!r} has none. Add that band, give `quality` another mask, or set `quality: none` to leave "
            "clouds unmasked."
        )
        location = source.location.join_key("quality")
        source.diagnostics.report_error(AmbiguousSourceError(message, location.key, path=location.path))
    elif not quality.optional or not source.band_file_keys:
        location = source.location.join_key("quality", "band")
        raise ConfigError(
            f"{location}: there is no band {quality.band!r}. {format_suggestion(quality.band, bands)}",
            path=location.path,
        )


def _create_file_asset(file: SourceFile, header: RasterHeader) -> RasterAsset:
    """Return the asset for a separate quality file, which must have one band."""
    if header.band_count > 1:
        raise LayoutError(
            f"{file}: has {header.band_count} bands, and a quality file has one. Extract that band.", path=file
        )
    return create_quality_asset(file, header, 1)
