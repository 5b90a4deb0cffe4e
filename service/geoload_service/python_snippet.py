"""The Python code that the viewer offers for reading what it displays."""

import numpy as np

from geoload.backends.layer_backend import LayerBackend
from geoload.model.boxes import Box
from geoload.model.types import NormalizationMode
from geoload.model.windows import MAX_WINDOW_SIDE
from geoload.tileset.tileset import TileSet


def format_python_snippet(
    tileset: TileSet,
    backend: LayerBackend,
    scene_index: int,
    box: Box,
    band_names: list[str],
    mode: NormalizationMode,
    date_index: int,
) -> str:
    """Return code that reads `box` of one layer from the dataset at `url`.

    Users run this code, so every name from a file is inserted with `repr`.
    """
    layer = backend.layer
    if backend is not tileset.get_backend():
        band_names = [f"{layer.name}.{name}" for name in band_names]
    height, width = box.shape
    date_subscript = f"[{date_index}]" if layer.series else ""
    steps_argument = ""
    if _has_unequal_date_counts(tileset):
        steps_argument = f", steps={len(layer.scale[layer.get_frame_slice(scene_index)])}"
    lines = [
        "tiles = geoload.open(url)",
        f"bands = {band_names!r}",
        f"normalize = {_format_normalize_argument(tileset, mode)}",
        "sample = tiles.read(",
        f"    {tileset.scenes.ids[scene_index]!r},",
        f"    {box.top}, {box.left}, {min(height, MAX_WINDOW_SIDE)}, {min(width, MAX_WINDOW_SIDE)},",
        "    normalize, bands=bands)",
        f"image = sample['image']{date_subscript}  # (C,H,W)",
        "dataset = geoload.TileDataset(tiles,",
        f"    bands=bands, normalize=normalize{steps_argument})",
    ]
    return "\n".join(lines)


def _format_normalize_argument(tileset: TileSet, mode: NormalizationMode) -> str:
    """Return an expression for `normalize`. A float store accepts only the normalization that it was written with."""
    stored_normalization = tileset.get_backend().normalization
    if not stored_normalization:
        return repr(mode)
    if "mode" in stored_normalization:
        return repr(stored_normalization["mode"])
    return "tiles.get_backend().normalization"


def _has_unequal_date_counts(tileset: TileSet) -> bool:
    return any(np.ptp(np.diff(layer.series.frame_offsets)) for layer in tileset.layers.values() if layer.series)
