"""Construction of a raster layer: from its file entries to validated products and decode options."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

import numpy as np

from geoload.catalog.alignment.layer_products import LayerProducts
from geoload.catalog.alignment.passes import DatedProduct, merge_passes
from geoload.catalog.discovery.entries import FileEntry
from geoload.catalog.discovery.layer_source import LayerSource
from geoload.catalog.discovery.stac_bands import INHERITED_KEY, fit_inherited_bands
from geoload.catalog.layers.quality import QualityMasks, explain_quality_error
from geoload.catalog.layers.raster_classes import RasterClasses, resolve_raster_classes
from geoload.catalog.layers.raster_products import ProductFactory
from geoload.catalog.metadata.acquisitions import Acquisition, find_acquisitions, normalize_band_file_key
from geoload.catalog.metadata.alpha_bands import report_alpha_usage
from geoload.catalog.metadata.band_files import BandFileLayout, resolve_band_layouts
from geoload.catalog.metadata.declared_values import resolve_band_patterns
from geoload.catalog.metadata.encoding import EncodingResolver
from geoload.catalog.metadata.file_names import check_files_are_scenes
from geoload.catalog.metadata.headers import HeaderCache, OpenedRasters
from geoload.catalog.metadata.pages import open_rasters
from geoload.catalog.metadata.pixel_probes import PixelProbe
from geoload.catalog.metadata.tag_conflicts import check_label_nodata, check_nodata_tags, check_scaling_tags
from geoload.catalog.tables.class_table import select_integer_dtype
from geoload.errors import ConfigError, LayoutError, SourceError
from geoload.formats.source_file import SourceFile
from geoload.model.band_names import normalize_band_name
from geoload.model.formula import list_formula_bands
from geoload.model.types import Resampling
from geoload.raster.frame import DecodeOptions, Product
from geoload.utils.formatting import format_suggestion

type _ProductsByScene = dict[str | None, list[Product]]


def build_raster_layer(source: LayerSource, header_cache: HeaderCache, *, is_first_layer: bool) -> LayerProducts:
    """Open the headers of a layer's rasters, and return its products."""
    exclude_patterns = dict.fromkeys(source.config.exclude or ())
    # An excluded band file is never opened. The bands of STAC assets are known only from their headers.
    excluded_keys = [] if source.config.stac else list(resolve_band_patterns(exclude_patterns, source.band_file_keys))
    band_file_keys: list[str | None] = [key for key in source.band_file_keys if key not in excluded_keys]
    band_file_keys = band_file_keys or [None]
    opened = _open_files(source, band_file_keys, header_cache, is_first_layer)
    acquisitions = _find_layer_acquisitions(source, band_file_keys, opened)

    layouts = resolve_band_layouts(source, band_file_keys, acquisitions, opened)
    file_bands = [band for layout in layouts for band in layout.band_names]
    first_entries = [acquisition[0] for acquisition in acquisitions]
    quality = QualityMasks(source, opened, file_bands, first_entries)
    known_bands = [*file_bands, *excluded_keys]
    excluded_bands = resolve_band_patterns(exclude_patterns, known_bands, source.location.join_key("exclude"))
    bands = [band for band in file_bands if band not in excluded_bands and band != quality.embedded_band]
    _check_band_count(source, bands, opened[first_entries[0].address].file)

    product_bands = _map_common_names(source, band_file_keys, layouts)
    numbered_bands = [band for band in bands if band not in product_bands]
    first_paths = [opened[entry.address].file.path for entry in first_entries]
    source.preset.check_compatible_sensors(first_paths, numbered_bands, source.location)
    factory = ProductFactory(
        source=source,
        opened=opened,
        layouts=layouts,
        selected_bands=set(bands),
        encodings=EncodingResolver(source, known_bands, product_bands),
        classes=resolve_raster_classes(source),
        quality=quality,
        probe=PixelProbe(header_cache.cache),
    )
    products_by_scene = _create_products(factory, acquisitions, bands)
    quality.warn_about_unused_files()
    report_alpha_usage(source.diagnostics, opened, {file for layout in layouts for file in layout.alpha_band_numbers})
    return LayerProducts(
        source=source,
        decode_options=_create_decode_options(factory, bands, products_by_scene),
        class_names=factory.classes.names,
        products_by_scene=products_by_scene,
    )


def _open_files(
    source: LayerSource, band_file_keys: list[str | None], header_cache: HeaderCache, is_first_layer: bool
) -> OpenedRasters:
    """Return the headers of the files of `band_file_keys`, and of the quality files."""
    normalized_keys = [normalize_band_file_key(key) for key in band_file_keys]
    entries = [entry for entry in source.entries if normalize_band_file_key(entry.band_file_key) in normalized_keys]
    explain_error = partial(explain_quality_error, source)
    opened = open_rasters(source, header_cache, [*entries, *source.quality_entries], explain_error)
    if is_first_layer and band_file_keys == [None] and not source.config.bands:
        check_files_are_scenes(
            {entry.scene_id or "": opened[entry.address] for entry in entries if entry.address in opened}
        )
    return opened


def _find_layer_acquisitions(
    source: LayerSource, band_file_keys: list[str | None], opened: OpenedRasters
) -> list[Acquisition]:
    """Return at least one acquisition, with STAC band lists that describe each file."""
    acquisitions = find_acquisitions(source, band_file_keys, opened)
    if not acquisitions:
        raise _create_unusable_layer_error(source)
    if not source.config.stac:
        return acquisitions
    is_only_asset = len(band_file_keys) == 1
    return [[_fit_stac_bands(entry, opened, is_only_asset) for entry in acquisition] for acquisition in acquisitions]


def _fit_stac_bands(entry: FileEntry, opened: OpenedRasters, is_only_asset: bool) -> FileEntry:
    if INHERITED_KEY not in entry.stac_bands[0]:
        return entry
    header = opened[entry.address].header
    band_counts = [header.band_count]
    if header.alpha_band_number:  # STAC may omit an alpha band.
        band_counts.append(header.band_count - 1)
    return replace(entry, stac_bands=fit_inherited_bands(entry.stac_bands, band_counts, is_only_asset))


def _check_band_count(source: LayerSource, bands: list[str], first_file: SourceFile) -> None:
    if not bands:
        raise ConfigError(
            f"{source.location}: no band is left after `exclude` and `quality`. Keep at least one.",
            path=source.location.path,
        )
    if source.kind == "classes" and len(bands) > 1:
        raise LayoutError(
            f"{first_file}: has {len(bands)} bands, and a layer of classes has one. `exclude` the others; if the "
            "classes are coded as colors, write their indices to one band.",
            path=first_file,
        )


def _map_common_names(
    source: LayerSource, band_file_keys: list[str | None], layouts: list[BandFileLayout]
) -> dict[str, str]:
    """Return the preset's name for each band that was selected by a common name."""
    product_bands = {}
    for key, layout in zip(band_file_keys, layouts, strict=True):
        product_band = source.preset.get_product_band(key)
        if product_band:
            product_bands[layout.band_names[0]] = product_band
    return product_bands


def _create_products(factory: ProductFactory, acquisitions: list[Acquisition], bands: list[str]) -> _ProductsByScene:
    """Return the products of each scene, with their tags checked for conflicts and their satellite passes merged."""
    source = factory.source
    products_by_scene: _ProductsByScene = {}
    dated_products_by_scene: dict[str, list[DatedProduct]] = {}
    for acquisition in filter(factory.is_usable, acquisitions):
        entry = acquisition[0]
        with source.diagnostics.collect_errors(entry.scene_id):
            product = factory.create_product(acquisition)
            products_by_scene.setdefault(entry.scene_id, []).append(product)
            if entry.scene_id is not None and entry.time is not None:
                dated_product = DatedProduct(entry, factory.opened[entry.address].header, product)
                dated_products_by_scene.setdefault(entry.scene_id, []).append(dated_product)
    if not products_by_scene:
        raise _create_unusable_layer_error(source)
    _check_tag_conflicts(factory, [product for products in products_by_scene.values() for product in products], bands)
    for scene_id, dated_products in dated_products_by_scene.items():
        with source.diagnostics.collect_errors(scene_id):
            products_by_scene[scene_id] = merge_passes(source, dated_products, factory.probe)
    return products_by_scene


def _check_tag_conflicts(factory: ProductFactory, products: list[Product], bands: list[str]) -> None:
    source = factory.source
    with source.diagnostics.collect_errors():
        check_nodata_tags(source, products, bands, factory.encodings.declared, factory.probe)
        if source.kind == "classes":
            check_label_nodata(source, products, factory.classes.class_by_value, factory.probe)
    if source.kind != "classes":
        check_scaling_tags(source, factory.encodings.scaling)


def _create_decode_options(
    factory: ProductFactory, bands: list[str], products_by_scene: _ProductsByScene
) -> DecodeOptions:
    source = factory.source
    is_categorical = source.kind == "classes"
    default_resampling: Resampling = "nearest" if is_categorical else "bilinear"
    file_dtypes = {
        asset.dtype for products in products_by_scene.values() for product in products for asset in product.assets
    }
    return DecodeOptions(
        bands=_append_derived_bands(source, bands),
        dtype=_select_dtype(source, file_dtypes, factory.classes),
        resampling=source.config.resampling or default_resampling,
        drop_values=factory.quality.drop_values,
        drop_bits=factory.quality.drop_bits,
        formulas=source.config.derive,
        is_categorical=is_categorical,
        class_by_value=factory.classes.class_by_value,
    )


def _append_derived_bands(source: LayerSource, bands: list[str]) -> list[str]:
    """Return `bands`, followed by the new names in `derive`. A formula may use only the bands before it."""
    band_by_key = {normalize_band_name(band): band for band in bands}
    for name, formula in source.config.derive.items():
        for band in list_formula_bands(formula):
            if normalize_band_name(band) not in band_by_key:
                raise ConfigError(
                    f"{source.location.join_key('derive', name)}: there is no band {band!r}. "
                    f"{format_suggestion(band, band_by_key.values())}",
                    path=source.location.path,
                )
        band_by_key.setdefault(normalize_band_name(name), name)
    return list(band_by_key.values())


def _select_dtype(source: LayerSource, file_dtypes: Collection[str], classes: RasterClasses) -> str:
    """Return the name of a dtype that represents every band of the layer exactly."""
    if classes.class_indices:
        return select_integer_dtype(classes.class_indices)
    dtypes = list(file_dtypes)
    if source.kind == "classes":
        dtypes = ["int32" if dtype.startswith("float") else dtype for dtype in dtypes]
    if source.config.derive:
        dtypes.append("float32")
    return np.result_type(*dtypes).name


def _create_unusable_layer_error(source: LayerSource) -> SourceError:
    return SourceError(f"{source.location}: no file of this layer can be used.", path=source.location.path)
