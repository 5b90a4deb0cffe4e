"""Construction of a vector layer: from its file entries to products and rasterization options."""

from geoload.catalog.alignment.layer_products import LayerProducts
from geoload.catalog.discovery.layer_source import LayerSource
from geoload.catalog.metadata.headers import HeaderCache, OpenedFile
from geoload.catalog.tables.class_table import IGNORE_CLASS, ClassTable, select_integer_dtype
from geoload.catalog.tables.decimals import parse_number
from geoload.config.location import ConfigLocation
from geoload.errors import AmbiguousSourceError, ConfigError
from geoload.filesystems.urls import is_url, redact_url
from geoload.formats.asset import VectorAsset
from geoload.formats.headers import VectorHeader
from geoload.formats.source_file import SourceFile
from geoload.raster.frame import DecodeOptions, Product, RasterizeOptions
from geoload.utils.formatting import format_count
from geoload.utils.text import get_natural_sort_key

_DEFAULT_BACKGROUND = "0"

type _OpenedVectors = dict[str, OpenedFile[VectorHeader]]  # The keys are addresses.


def build_vector_layer(source: LayerSource, header_cache: HeaderCache) -> LayerProducts:
    """Open the headers of a layer's vector files, and return its products."""
    if source.config.encoding:
        _check_encoding(source.config.encoding, source.location.join_key("encoding"))
    _check_entries(source)
    opened = _open_files(source, header_cache)
    class_table = _create_class_table(source, opened) if source.kind == "classes" else None
    rasterize_options = _create_rasterize_options(source, class_table, opened)
    products_by_scene = _create_products(source, opened)
    bands = source.config.bands or ["1"]
    if len(bands) > 1:
        raise ConfigError(
            f"{source.location.join_key('bands')}: vector files give one band. Name one.", path=source.location.path
        )
    dtype = _select_class_dtype(rasterize_options) if class_table else "float32"
    return LayerProducts(
        source=source,
        decode_options=DecodeOptions(bands=bands, dtype=dtype, rasterize_options=rasterize_options),
        class_names=class_table.names if class_table else None,
        products_by_scene=products_by_scene,
    )


def _check_encoding(encoding: str, location: ConfigLocation) -> None:
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise ConfigError(
            f"{location} is {encoding!r}, which is not a text encoding. Write a name such as utf-8 or cp1252.",
            path=location.path,
        ) from None


def _check_entries(source: LayerSource) -> None:
    for entry in source.entries:
        if is_url(entry.address):
            url = redact_url(entry.address)
            raise ConfigError(f"{url}: vector labels are read from a disk. Download the file.", path=url)
        if entry.band_file_key:
            raise ConfigError(
                f"{source.location.join_key('files')}: vector files have no {{band}}. Use `*` instead.",
                path=source.location.path,
            )


def _open_files(source: LayerSource, header_cache: HeaderCache) -> _OpenedVectors:
    config = source.config
    is_numeric = source.kind != "classes" or not config.attribute

    def read_header(file: SourceFile) -> VectorHeader:
        from geoload.formats.features import read_vector_header  # It needs the `vector` extra.

        try:
            return read_vector_header(file, config.table, config.attribute, is_numeric, config.encoding)
        except AmbiguousSourceError as error:  # Its key is relative to the layer.
            raise AmbiguousSourceError(str(error), source.location.join_key(*error.key).key, path=error.path) from error

    cache_key = (source.cache_key, config.table, config.attribute, is_numeric, config.encoding)
    return header_cache.read_headers(source.entries, cache_key, VectorHeader, read_header)


def _create_products(source: LayerSource, opened: _OpenedVectors) -> dict[str | None, list[Product]]:
    """Return one product for each scene and date, with its files in natural order."""
    assets_by_scene_and_time: dict[tuple[str | None, float | None], list[VectorAsset]] = {}
    for entry in sorted(source.entries, key=lambda entry: (entry.time or 0, get_natural_sort_key(entry.address))):
        if entry.address not in opened:
            continue
        file, header = opened[entry.address]
        if header.null_geometry_count:
            source.diagnostics.add_note(
                f"{file}: has {format_count(header.null_geometry_count, 'feature')} with a null or empty geometry, "
                "which labels no pixel."
            )
        assets = assets_by_scene_and_time.setdefault((entry.scene_id, entry.time), [])
        if header.bounds:  # A file without features still gives its scene a product, which is all background.
            margin = header.reprojection_margin
            assets.append(VectorAsset(file=file, crs=header.crs, bounds=header.bounds, reprojection_margin=margin))
    products_by_scene: dict[str | None, list[Product]] = {}
    for (scene_id, time), assets in assets_by_scene_and_time.items():
        product = Product(vector_assets=assets, scale=[1], offset=[0], time=time)
        products_by_scene.setdefault(scene_id, []).append(product)
    return products_by_scene


def _create_class_table(source: LayerSource, opened: _OpenedVectors) -> ClassTable:
    """Return the table for the key `classes`, or else for the values of the attribute or of `burn`."""
    config = source.config
    if config.classes:
        return ClassTable.from_config(config.classes, config.ignore, source.location.join_key("classes"))
    values = {value for _, header in opened.values() for value in header.attribute_values if value}
    if config.burn:
        values.add(config.burn)
    background = config.background or _DEFAULT_BACKGROUND
    background_class = None if background == IGNORE_CLASS else background
    return ClassTable.from_values(values, config.ignore, source.location, background_class)


def _create_rasterize_options(
    source: LayerSource, class_table: ClassTable | None, opened: _OpenedVectors
) -> RasterizeOptions:
    config = source.config
    value_by_attribute = None
    if class_table and config.attribute:
        value_by_attribute = _map_attribute_values(source, class_table, opened)
    background = config.background or _DEFAULT_BACKGROUND
    return RasterizeOptions(
        table=config.table,
        attribute=config.attribute,
        constant_value=_resolve_pixel_value(config.burn, class_table, source.location.join_key("burn")),
        value_by_attribute=value_by_attribute,
        ignored_values=[value for value in map(parse_number, config.ignore) if value is not None],
        background=_resolve_pixel_value(background, class_table, source.location.join_key("background")),
        all_touched=config.all_touched,
        encoding=config.encoding,
    )


def _resolve_pixel_value(text: str | None, class_table: ClassTable | None, location: ConfigLocation) -> float | None:
    """Return the pixel value for the key `burn` or `background`, or None if it is absent or `ignore`."""
    if not text or text == IGNORE_CLASS:
        return None
    if class_table:
        return class_table.resolve_class(text, location)
    value = parse_number(text)
    if value is None:
        raise ConfigError(f"{location} is {text!r}. Write a number, or `ignore`.", path=location.path)
    return value


def _map_attribute_values(
    source: LayerSource, class_table: ClassTable, opened: _OpenedVectors
) -> dict[str, float | None]:
    """Return the class index of each value of the attribute, with None for an unlabeled value."""
    attribute = source.config.attribute
    class_by_value: dict[str, float | None] = {}
    for file, header in opened.values():
        for value in header.attribute_values:
            class_by_value[value] = None
            if not value:
                source.diagnostics.report_warning(
                    f"Layer {source.name!r}: features without {attribute!r} are unlabeled."
                )
                continue
            with source.diagnostics.collect_errors():
                class_by_value[value] = class_table.get_index(value, f"{file}: {attribute}", file.path)
    return class_by_value


def _select_class_dtype(options: RasterizeOptions) -> str:
    attribute_classes = (options.value_by_attribute or {}).values()
    candidates = (options.constant_value, options.background, *attribute_classes)
    class_indices = [class_index for class_index in candidates if class_index is not None]
    return select_integer_dtype(class_indices or [0])
