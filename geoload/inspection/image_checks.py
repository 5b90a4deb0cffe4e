"""The checks of `geoload check` on the values of an image layer."""

import re
from typing import NamedTuple

import numpy as np

from geoload.backends.statistics.untagged_fill import describe_fills, is_resolved_by_config
from geoload.catalog.metadata.file_names import BAND_WORDS
from geoload.inspection.check_report import LayerContext
from geoload.inspection.pixel_counts import MAX_REFLECTANCE, MIN_REFLECTANCE
from geoload.model.band_names import normalize_band_name
from geoload.model.formula import list_formula_bands
from geoload.utils.arrays import group_indices_by_key
from geoload.utils.formatting import format_list
from geoload.utils.types import Array

_OPTICAL_BAND_PATTERN = re.compile(rf"(?![VH]{{2}})({BAND_WORDS}|[0-9]+|[RGB]|coastal)", re.IGNORECASE)
_RADAR_BAND_PATTERN = re.compile("[VH]{2}", re.IGNORECASE)
_MAX_REFLECTANCE_SCALE = 0.002  # Thermal bands have larger scales.
_MIN_INVERTED_SCALE = 1000  # A scale this large is probably the divisor, such as 10,000.
_MIN_PEAK_REFLECTANCE = 0.002
_MAX_DARK_FRACTION = 0.1
_MAX_BRIGHT_FRACTION = 0.25
_MIN_DARK_BAND_FRACTION = 0.05  # A few absorption bands of a hyperspectral sensor may be negative.
_OFFSET_REFLECTANCE_FLOOR = 0.09  # Sentinel-2 values that still hold the offset of 0.1 stay above this.
_MIN_OFFSET_BAND_COUNT = 4


class _ReflectanceRule(NamedTuple):
    """One way in which reflectance can be implausible."""

    is_violated: Array  # (frame, band)
    symptom: str
    hint: str


def check_image_values(context: LayerContext, is_first_layer: bool) -> None:
    """Report empty, constant, duplicate and implausible imagery."""
    _check_missing_data(context, is_first_layer)
    if is_first_layer:
        _check_duplicates(context)
    if context.backend.value_format == "packed":
        check_untagged_fill(context)
        _check_reflectance(context)
        _check_decibels(context)


def check_untagged_fill(context: LayerContext) -> None:
    """Report the fill values that count as data, and only note those that the config's `nodata` has decided."""
    backend = context.backend
    decided_fills = []
    undecided_fills = []
    for fill in context.counts.fills:
        if backend.files is not None and is_resolved_by_config(fill, backend.files.layer_frames):
            decided_fills.append(fill)
        else:
            undecided_fills.append(fill)
    context.report.notes.extend(describe_fills(backend, decided_fills))
    context.report.faults.extend(describe_fills(backend, undecided_fills))


def _check_missing_data(context: LayerContext, is_first_layer: bool) -> None:
    """Report the bands and frames that hold no data, or a single value."""
    counts = context.counts
    if not counts.is_readable.any():
        return
    if not counts.valid_pixel_counts.any():
        context.add_error(
            "all pixels are masked or nodata. Check `nodata`. If it is all cloud, `quality: none` shows it, also with "
            "a preset."
        )
        return

    is_empty_band = ~counts.value_counts.any(axis=0)
    if is_empty_band.any():
        bands = context.format_bands(is_empty_band)
        context.add_error(f"no data in {bands}, which would be channels of zeros. Drop with `exclude`.")
    is_constant_band = counts.minimums.min(axis=0) == counts.maximums.max(axis=0)
    if is_constant_band.any():
        bands = context.format_bands(is_constant_band)
        context.add_error(f"one constant value in {bands}. Drop with `exclude`, or correct the files.")

    is_empty_frame = counts.is_readable & (counts.valid_pixel_counts == 0)
    if is_empty_frame.any():
        message = f"no valid pixel in {context.format_frames(is_empty_frame)}. Check `nodata` and `quality`."
        if is_first_layer and not context.layer.series:
            context.add_error(message)
        else:
            context.add_note(message)

    is_blank = counts.value_counts == 0  # (frame, band)
    if is_first_layer:
        # A chip may plausibly hold one value, but not a raw 0 in a band that varies in other scenes.
        is_uniform = (counts.minimums == counts.maximums) & (counts.value_counts > 1)
        is_blank |= is_uniform & (counts.minimums == context.layer.offset)
    has_frame_data = counts.is_readable & (counts.valid_pixel_counts > 0)
    is_blank &= ~is_empty_band & ~is_constant_band & has_frame_data[:, None]
    if is_blank.any():
        context.add_error(
            f"only zeros or nodata in {context.format_bands_and_frames(is_blank)}, unlike elsewhere. Download those "
            "files again, or exclude them. If the band holds flags, drop it with `exclude`."
        )


def _check_duplicates(context: LayerContext) -> None:
    """Report the frames that have the same pixels, apart from constant ones."""
    counts = context.counts
    frame_indices = np.flatnonzero(counts.is_readable & (counts.maximums > counts.minimums).any(axis=1))
    for _, group in group_indices_by_key(counts.content_hashes[frame_indices]):
        if len(group) > 1:
            frame_ids = [repr(context.backend.frames.ids[index]) for index in frame_indices[group]]
            context.add_error(
                f"{format_list(frame_ids)} are duplicates, with the same pixels. Keep one, or it may be in both "
                "training and test data."
            )


def _check_reflectance(context: LayerContext) -> None:
    """Report the scaled optical bands whose values suggest a wrong `scale` or `offset`."""
    layer = context.layer
    counts = context.counts
    is_optical = np.array([bool(_OPTICAL_BAND_PATTERN.fullmatch(name)) for name in layer.bands])
    is_reflectance = is_optical & (layer.scale <= _MAX_REFLECTANCE_SCALE) & (counts.value_counts > 0)  # (frame, band)
    for rule in _evaluate_reflectance_rules(context, is_reflectance):
        if rule.is_violated.any():
            location = context.format_bands_and_frames(rule.is_violated)
            context.add_error(f"implausible reflectance in {location}: {rule.symptom}. {rule.hint}.")

    is_above_floor = (counts.minimums > _OFFSET_REFLECTANCE_FLOOR) & (layer.offset == 0)
    has_enough_bands = is_reflectance.sum(axis=1) >= _MIN_OFFSET_BAND_COUNT
    may_hold_offset = (is_above_floor | ~is_reflectance).all(axis=1) & has_enough_bands
    if layer.has_band("B8A") and may_hold_offset.any():
        context.add_note(
            f"no reflectance is below {_OFFSET_REFLECTANCE_FLOOR} in {context.format_frames(may_hold_offset)}. Unless "
            "that area is bright, the values hold Sentinel-2's offset: set `offset: -0.1`."
        )


def _evaluate_reflectance_rules(context: LayerContext, is_reflectance: Array) -> list[_ReflectanceRule]:
    counts = context.counts
    is_dark = is_reflectance & (counts.too_dark_counts > _MAX_DARK_FRACTION * counts.value_counts)
    has_many_dark_bands = is_dark.sum(axis=1) >= _MIN_DARK_BAND_FRACTION * is_reflectance.sum(axis=1)
    is_bright = is_reflectance & (counts.too_bright_counts > _MAX_BRIGHT_FRACTION * counts.value_counts)
    has_low_peak = counts.maximums < _MIN_PEAK_REFLECTANCE
    has_only_low_peaks = (has_low_peak | ~is_reflectance).all(axis=1)
    return [
        _ReflectanceRule(
            context.layer.scale >= _MIN_INVERTED_SCALE,
            f"`scale` is {_MIN_INVERTED_SCALE:,} or more",
            "It multiplies the raw values: write 0.0001 for 1 / 10,000",
        ),
        _ReflectanceRule(
            is_dark & has_many_dark_bands[:, None],
            f"over a tenth is below {MIN_REFLECTANCE}",
            "The offset may be in the pixels already: try `offset: 0`",
        ),
        _ReflectanceRule(is_bright, f"over a quarter is above {MAX_REFLECTANCE}", "Check `scale` and `nodata`"),
        _ReflectanceRule(
            is_reflectance & has_only_low_peaks[:, None],
            f"none reaches {_MIN_PEAK_REFLECTANCE}",
            "The pixels may be scaled already: try `scale: 1`",
        ),
    ]


def _check_decibels(context: LayerContext) -> None:
    """Note radar bands that are in dB, and report a `derive` formula that takes their logarithm again."""
    band_names = context.layer.bands
    counts = context.counts
    files = context.backend.files
    formulas = {} if files is None else files.layer_frames.decode_options.formulas
    logarithm_inputs = {
        normalize_band_name(name)
        for formula in formulas.values()
        if "log10" in formula
        for name in list_formula_bands(formula)
    }
    is_derived = np.array([name in formulas for name in band_names])
    is_radar = np.array([bool(_RADAR_BAND_PATTERN.fullmatch(name)) for name in band_names])
    is_logarithm_input = np.array([normalize_band_name(name) in logarithm_inputs for name in band_names])
    is_in_decibels = is_radar & ~is_derived & (counts.sums.sum(axis=0) < 0)
    # If a band's logarithm replaces that band, the only evidence is that most of its values have become invalid.
    is_mostly_invalid = 2 * counts.value_counts.sum(axis=0) < counts.pixel_counts.sum()
    is_converted_twice = is_logarithm_input & (is_in_decibels | (is_derived & is_mostly_invalid))
    if is_converted_twice.any():
        context.add_error(
            f"the radar in {context.format_bands(is_converted_twice)} is already in dB, so `derive` takes the "
            "logarithm of negative values. Remove that formula."
        )
    elif is_in_decibels.any():
        context.add_note(
            f"the radar in {context.format_bands(is_in_decibels)} is already in dB. Use it as it is, without `log10`."
        )
