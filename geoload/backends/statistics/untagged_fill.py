"""Detection of fill values that no tag declares. Summaries select the suspect tiles, and only those are read."""

import re
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

import numpy as np

from geoload.backends.layer_backend import LayerBackend
from geoload.backends.statistics.collar_search import MAX_RINGING_MINIMUM, CollarSearch, bound_deviations
from geoload.backends.statistics.sentinels import (
    SATURATION_SENTINELS,
    STRONG_SENTINELS,
    WEAK_SENTINELS,
    find_isolated_sentinels,
    list_roundings,
)
from geoload.backends.statistics.tile_inspector import TileInspector
from geoload.catalog.model import LayerFrames
from geoload.kernels.summary import COUNT, M2, MAX, MIN
from geoload.model.band_names import normalize_band_name
from geoload.utils.formatting import format_list, format_number
from geoload.utils.types import Array, FloatArray, IntArray

ELEVATION_NAME_PATTERN = re.compile(r"(?<![a-z])(dems?(?![a-z])|dsm|dtm|srtm|elevation)", re.IGNORECASE)
_POLARIZATION_PATTERN = "[VH]{2}"
_MAX_BLENDED_SENTINEL = -900  # A resampled pixel below this may be partly a negative sentinel.
_MAX_RATIO_VALUE = 2  # A band that stays below this holds a reflectance or an index, not heights.
_MAX_CATEGORY_COUNT = 16  # A single band with so few values holds categories.
_MAX_LISTED_SCENES = 20
_MAX_EXACT_INTEGER = 2**53


@dataclass
class Fill:
    """A fill value that counts as data, and the frames that hold it."""

    kind: Literal["sentinel", "collar"]
    value: float
    frame_indices: set[int] = field(default_factory=set)
    tile_count: int = 0  # The number of tiles that show a collar's boundary.
    ringing: int = 0  # The largest deviation from `value` that lossy compression left in a collar.

    def list_values(self) -> list[float]:
        """Return the `nodata` values that mask this fill."""
        direction = -1 if self.value else 1
        return [self.value + direction * deviation for deviation in range(self.ringing + 1)]


class FillDetector:
    """Finds untagged fill in a layer of raw values. `layer_frames` is None for a store or a service."""

    def __init__(self, backend: LayerBackend, layer_frames: LayerFrames | None, includes_collars: bool = True) -> None:
        self._backend = backend
        layer = backend.layer
        derived_bands = set()
        if layer_frames is not None:
            derived_bands = set(map(normalize_band_name, layer_frames.decode_options.formulas))
        self._band_indices = np.flatnonzero([normalize_band_name(band) not in derived_bands for band in layer.bands])
        is_imagery = layer.kind == "image" and not ELEVATION_NAME_PATTERN.search(f"{layer.name} {layer.bands[0]}")
        self._sentinels: tuple[float, ...] = (*STRONG_SENTINELS, *WEAK_SENTINELS)
        self._collar_values: list[int] = []
        if layer.kind == "classes":  # The config's `classes` and `ignore` decide about these values.
            self._band_indices = self._band_indices[:0]
        elif not is_imagery:
            self._sentinels += SATURATION_SENTINELS
        elif includes_collars and len(self._band_indices):
            self._collar_values = [0] if layer.dtype.kind == "f" else [0, int(np.iinfo(layer.dtype).max)]
        self._sentinel_roundings = [value for sentinel in self._sentinels for value in list_roundings(sentinel)]
        self._inspector = TileInspector(backend, layer_frames, self._band_indices)

    def select_suspects(self, summaries: FloatArray) -> Array:
        """Return a boolean array that is False for each tile whose summary `find_fills` does not need."""
        summaries = summaries[:, self._band_indices]
        is_suspect = (summaries[..., MIN] < _MAX_BLENDED_SENTINEL).any(axis=1) | self._match_sentinels(summaries)
        for fill_value in self._collar_values:
            is_suspect |= bound_deviations(summaries, fill_value) <= MAX_RINGING_MINIMUM
        return np.asarray(is_suspect)

    def find_fills(
        self, tile_indices: IntArray, summaries: FloatArray, max_tile_count: int | None = None
    ) -> list[Fill]:
        """Return the fills in the given tiles. Each search reads the `max_tile_count` likeliest tiles at most."""
        is_suspect = self.select_suspects(summaries)
        if not is_suspect.any():
            return []
        tile_indices = tile_indices[is_suspect]
        summaries = summaries[is_suspect][:, self._band_indices]
        collars = [self._find_collar(tile_indices, summaries, value, max_tile_count) for value in self._collar_values]
        sentinels = self._find_sentinels(tile_indices, summaries, max_tile_count)
        return [fill for fill in (*collars, *sentinels) if fill.frame_indices]

    def _match_sentinels(self, summaries: FloatArray) -> Array:
        """Return whether each tile's minimum or maximum in some band is a sentinel."""
        return np.asarray(np.isin(summaries[..., [MIN, MAX]], self._sentinel_roundings).any(axis=(1, 2)))

    def _find_sentinels(self, tile_indices: IntArray, summaries: FloatArray, max_tile_count: int | None) -> list[Fill]:
        frame_indices = self._backend.tiling.get_windows(tile_indices).scene_indices
        is_exact = self._match_sentinels(summaries)
        may_be_blended = ~is_exact & (summaries[..., MIN].min(axis=1) < _MAX_BLENDED_SENTINEL)
        resampled_frames = list(filter(self._inspector.is_resampled, np.unique(frame_indices[may_be_blended]).tolist()))
        is_candidate = is_exact | (may_be_blended & np.isin(frame_indices, resampled_frames))
        # The wider the spread of a tile's values, the likelier it is that a gap isolates its extreme.
        variances = (summaries[..., M2] / np.maximum(summaries[..., COUNT], 1)).max(axis=1)
        order = np.lexsort([-variances, ~is_exact])
        candidates = tile_indices[order[is_candidate[order]][:max_tile_count]]
        fill_by_sentinel: dict[float, Fill] = {}
        for frame_index, sentinels in self._inspector.inspect_tiles(candidates, self._list_sentinels):
            for sentinel in sorted(sentinels):
                fill_by_sentinel.setdefault(sentinel, Fill("sentinel", sentinel)).frame_indices.add(frame_index)
        return list(fill_by_sentinel.values())

    def _list_sentinels(self, _tile_index: int, values: Array, valid_mask: Array) -> set[float]:
        sentinels: set[float] = set()
        for band_values, band_mask in zip(values, valid_mask, strict=True):
            measurements = band_values[band_mask]
            if len(measurements) and self._may_hold_sentinel(measurements.min(), measurements.max()):
                sentinels |= find_isolated_sentinels(measurements, self._sentinels)
        return sentinels

    def _may_hold_sentinel(self, minimum: float, maximum: float) -> bool:
        return float(minimum) < _MAX_BLENDED_SENTINEL or float(maximum) in self._sentinel_roundings

    def _find_collar(
        self, tile_indices: IntArray, summaries: FloatArray, fill_value: int, max_tile_count: int | None
    ) -> Fill:
        is_imagery = partial(self._is_single_band_imagery, fill_value)
        search = CollarSearch(self._inspector, fill_value, tile_indices, summaries, is_imagery)
        fill = Fill("collar", fill_value)
        for frame_index, ringing in search.iter_collar_tiles(max_tile_count):
            fill.frame_indices.add(frame_index)
            fill.tile_count += 1
            fill.ringing = max(fill.ringing, ringing)
        return fill

    def _is_single_band_imagery(self, fill_value: int, frame_index: int, values: Array) -> bool:
        """Return False if the band may hold categories, or heights among which `fill_value` is sea level."""
        if len(np.unique(values)) <= _MAX_CATEGORY_COUNT:
            return False
        if fill_value != 0 or re.fullmatch(_POLARIZATION_PATTERN, self._backend.layer.bands[0], re.IGNORECASE):
            return True
        is_extra_layer = self._backend.first_layer is not None
        if is_extra_layer or ELEVATION_NAME_PATTERN.search(self._backend.frames.ids[frame_index]):
            return False
        return bool(values.dtype.kind == "u" or np.abs(values).max() < _MAX_RATIO_VALUE)


def is_resolved_by_config(fill: Fill, layer_frames: LayerFrames) -> bool:
    """Return whether the config's `nodata` decides about `fill`.

    Any setting decides about a collar. A value such as -9999 is data only with `nodata: none`, since a config that
    masks another value has probably overlooked it.
    """
    if not layer_frames.declares_nodata:
        return False
    if fill.kind == "collar" or fill.value not in STRONG_SENTINELS:
        return True
    products = (product for index in fill.frame_indices for product in layer_frames.frames[index].products)
    return all(None in asset.nodata for product in products for asset in product.assets)


def describe_fills(backend: LayerBackend, fills: list[Fill]) -> list[str]:
    """Return one message for each fill. Each names the `nodata` setting that masks it."""
    messages = [_describe_fill(backend, fill) for fill in fills]
    if len(fills) > 1:
        all_values = dict.fromkeys(value for fill in fills for value in fill.list_values())
        messages[-1] += f" `nodata: {_format_nodata(list(all_values))}` masks every fill value of this layer."
    return messages


def _describe_fill(backend: LayerBackend, fill: Fill) -> str:
    location = "in a config (`geoload init` writes one)"
    if backend.files is None:
        location = "in a config of the source files, and tile or serve them again"
    scene_ids = [repr(backend.frames.ids[index]) for index in sorted(fill.frame_indices)]
    scene_noun = "scene" if len(scene_ids) == 1 else "scenes"
    message = (
        f"Layer {backend.layer.name!r}: {_format_fill_name(fill)} counts as data in {scene_noun} "
        f"{format_list(scene_ids, _MAX_LISTED_SCENES)}. "
        f"If it is fill, set `nodata: {_format_nodata(fill.list_values())}` for the layer {location}"
    )
    if fill.ringing:
        color_option = "-white " if fill.value else ""
        message += (
            ", which also masks real pixels with those values; or give the files a mask with "
            f"`nearblack {color_option}-near {fill.ringing} -setmask -of GTiff -o NEW OLD`"
        )
    return f"{message}. If it is data, set `nodata: none`, which also disables the files' nodata tags."


def _format_fill_name(fill: Fill) -> str:
    if fill.kind == "sentinel":
        return _format_value(fill.value)
    name = "a white collar" if fill.value else "a black collar"
    if fill.ringing:
        return f"the noise that lossy (JPEG) compression left in {name}"
    return name


def _format_value(value: float) -> str:
    return format_number(value) if abs(value) < _MAX_EXACT_INTEGER else str(value)


def _format_nodata(values: list[float]) -> str:
    text = ", ".join(map(_format_value, values))
    return text if len(values) == 1 else f"[{text}]"
