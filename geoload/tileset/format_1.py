"""The dataset versions that checkpoints of format 1 recorded.

Those versions hash a textual form of the catalog. Every name, order and separator below is stored data: do not change
it when a class or a field is renamed or added. `tests/compatibility` compares the result with recorded versions.
"""

import hashlib
import os
from collections.abc import Iterable, Mapping
from typing import Any

from geoload.catalog.model import LayerFrames
from geoload.filesystems.urls import is_url
from geoload.formats.asset import RasterAsset, VectorAsset
from geoload.formats.source_file import SourceFile
from geoload.model.fingerprints import hash_fingerprints
from geoload.model.grid import Grid
from geoload.model.normalization import Normalization
from geoload.model.scenes import Scenes
from geoload.raster.frame import DecodeOptions, Frame, Product, RasterizeOptions
from geoload.splits.rules import SplitRules
from geoload.tileset.format_1_longitudes import list_format_1_products
from geoload.utils.columnar import collapse_uniform_rows
from geoload.utils.hashing import hash_json

_FORMAT = 1
_NORMALIZATION_KEYS = ("bands", "mean", "std", "units", "mode", "split", "source_numbers", "pixel_size")
_VECTOR_SIDECAR_SUFFIXES = (".dbf", ".prj", ".shx", ".cpg", ".DBF", ".PRJ", ".SHX", ".CPG")
_APPENDED_SIDECAR_SUFFIXES = (".aux.xml", ".msk", ".MSK", ".aux", "w")
_REPLACING_SIDECAR_SUFFIXES = (".tfw", ".TFW", ".j2w", ".wld", ".tab", ".aux", ".xml")


def compute_source_versions(
    scenes: Scenes, layers: Mapping[str, LayerFrames], candidate_rules: list[SplitRules]
) -> list[str]:
    """Return the possible versions of a dataset of source files, for each of `candidate_rules`.

    Vector layers have two: the reprojection margin (`bulge`) was a NumPy scalar if the header had just been read, and
    a float if it was cached.
    """
    has_vectors = any(layer_frames.decode_options.rasterize_options for layer_frames in layers.values())
    margin_formats = ["{!r}", "np.float64({!r})"] if has_vectors else ["{!r}"]
    labels = None
    if scenes.labels is not None:
        labels = (scenes.labels.kind, scenes.labels.classes, scenes.labels.values.tolist())
    footprints = None if scenes.footprints is None else scenes.footprints.tolist()
    versions = []
    for margin_format in margin_formats:
        layer_records = [_get_layer_record(layer_frames, margin_format) for layer_frames in layers.values()]
        catalog_version = hash_json(scenes.ids, labels, footprints, layer_records)
        versions += [hash_json(_FORMAT, catalog_version, _format_rules(rules)) for rules in candidate_rules]
    return versions


def compute_float_store_version(source_version: str, values: str, normalizations: list[Normalization | None]) -> str:
    """Return the version of a float32 or float16 store. `normalizations` has one item for each layer."""
    return hash_json(source_version, values, list(map(_get_normalization_record, normalizations)))


def _get_normalization_record(normalization: Normalization | None) -> dict[str, Any] | None:
    if normalization is None:
        return None
    return {key: value for key, value in normalization.items() if key in _NORMALIZATION_KEYS}


def _get_layer_record(layer_frames: LayerFrames, margin_format: str) -> tuple[Any, ...]:
    layer = layer_frames.layer
    options_text = _format_decode_options(layer_frames.decode_options)
    options_digest = hash_json(options_text)
    digests = hash_fingerprints(
        (options_digest, _format_frame(frame, layer_frames.decode_options, margin_format))
        for frame in layer_frames.frames
    )
    times = None if layer.series is None else layer.series.times.tolist()
    return (
        (layer.name, layer.kind, layer.classes, layer.exact_stats, options_text),
        (collapse_uniform_rows(layer.scale).tolist(), collapse_uniform_rows(layer.offset).tolist(), times),
        hashlib.blake2b(digests.tobytes()).hexdigest(),
    )


def _format_rules(rules: SplitRules) -> str:
    areas = ", ".join(f"{name!r}: {_format_file(file)}" for name, file in rules.areas.items())
    return (
        f"SplitRules(names={rules.names}, fractions={rules.fractions}, listed={rules.listed}, areas={{{areas}}}, "
        f"groups={rules.groups}, block={rules.block}, seed={rules.seed}, is_declared={rules.is_declared})"
    )


def _format_decode_options(options: DecodeOptions | None) -> str:
    if options is None:
        return "None"
    return (
        f"Recipe(bands={options.bands}, dtype={options.dtype!r}, resampling={options.resampling!r}, "
        f"drop={options.drop_values}, drop_bits={options.drop_bits}, derive={options.formulas}, "
        f"holds_classes={options.is_categorical}, class_of={options.class_by_value}, "
        f"is_physical={options.is_physical}, burn={_format_rasterize_options(options.rasterize_options)}, "
        f"imagery={_format_decode_options(options.image_options)})"
    )


def _format_rasterize_options(options: RasterizeOptions | None) -> str:
    if options is None:
        return "None"
    return (
        f"Burn(table={options.table!r}, attribute={options.attribute!r}, constant={options.constant_value}, "
        f"numbers={options.value_by_attribute}, ignore={options.ignored_values}, background={options.background}, "
        f"all_touched={options.all_touched})"
    )


def _format_frame(frame: Frame, options: DecodeOptions, margin_format: str) -> str:
    products = list_format_1_products(frame)
    product_texts = []
    for product, (top, left, bottom, right) in products:
        box_text = f"Box(top={top}, left={left}, bottom={bottom}, right={right})"
        product_texts.append(f"({_format_product(product, margin_format)}, {box_text})")
    scaling: object = False
    if options.formulas or options.is_physical:
        scaling = [(product.scale, product.offset) for product, _ in products]
    return f"({_format_grid(frame.grid)}, {_format_list(product_texts)}, {scaling})"


def _format_product(product: Product, margin_format: str) -> str:
    assets = _format_list(map(_format_asset, product.assets))
    quality = _format_list(map(_format_asset, product.quality_assets))
    vector_assets = _format_list(_format_vector_asset(asset, margin_format) for asset in product.vector_assets)
    imagery = _format_list(_format_product(image_product, margin_format) for image_product in product.image_products)
    return f"Piece(assets={assets}, quality={quality}, shapes={vector_assets}, imagery={imagery})"


def _format_asset(asset: RasterAsset) -> str:
    return (
        f"Asset(file={_format_file(asset.file)}, grid={_format_grid(asset.grid)}, dtype={asset.dtype!r}, "
        f"indexes={asset.band_numbers}, nodata={asset.nodata}, ignore={asset.ignored_values}, "
        f"alpha={asset.alpha_band_number}, mask={asset.mask_kind!r}, block={asset.block_shape}, "
        f"file_bands={asset.file_band_count})"
    )


def _format_vector_asset(asset: VectorAsset, margin_format: str) -> str:
    margin = margin_format.format(float(asset.reprojection_margin))
    return f"Shapes(file={_format_file(asset.file)}, crs={asset.crs!r}, bounds={asset.bounds}, bulge={margin})"


def _format_grid(grid: Grid) -> str:
    a, b, c, d, e, f = grid.transform[:6]
    transform = f"Affine({a}, {b}, {c},\n       {d}, {e}, {f})"
    return f"Grid(crs={grid.crs!r}, transform={transform}, height={grid.height}, width={grid.width})"


def _format_file(file: SourceFile) -> str:
    version = file.version if is_url(file.address) else _read_file_version(file.address)
    return f"File(path={file.path!r}, version={version!r})"


def _read_file_version(path: str) -> str:
    """Return a hash of the status of a local file and of the sidecars that format 1 considered."""
    stem, suffix = os.path.splitext(path)
    if suffix.lower() in (".shp", ".gpkg"):
        sidecars = [stem + sidecar_suffix for sidecar_suffix in (*_VECTOR_SIDECAR_SUFFIXES, f"{suffix}-wal")]
    else:
        sidecars = [path + sidecar_suffix for sidecar_suffix in _APPENDED_SIDECAR_SUFFIXES]
        sidecars += [stem + sidecar_suffix for sidecar_suffix in _REPLACING_SIDECAR_SUFFIXES]
    stats = [os.stat(name) for name in (path, *sidecars) if os.access(name, os.F_OK)]  # noqa: PTH116
    return hash_json(
        [(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino) for stat in stats if stat.st_size]
    )


def _format_list(items: Iterable[str]) -> str:
    return f"[{', '.join(items)}]"
