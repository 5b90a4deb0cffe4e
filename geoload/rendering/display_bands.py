"""The selection of the bands that a layer is displayed with by default."""

from geoload.model.layer import Layer

_TRUE_COLOR_BANDS = (
    ["red", "green", "blue"],
    ["R", "G", "B"],
    ["B4", "B3", "B2"],
    ["SR_B4", "SR_B3", "SR_B2"],
    ["B15", "B14", "B13"],
)
_EARLY_LANDSAT_TRUE_COLOR_BANDS = (["B3", "B2", "B1"], ["SR_B3", "SR_B2", "SR_B1"])


def select_color_bands(layer: Layer) -> list[str]:
    """Return the names of the red, green and blue bands of `layer`, or its first band if it has fewer than three."""
    candidates: tuple[list[str], ...] = _TRUE_COLOR_BANDS
    if _is_early_landsat(layer):
        candidates = _EARLY_LANDSAT_TRUE_COLOR_BANDS + candidates
    for band_names in candidates:
        if all(map(layer.has_band, band_names)):
            return [layer.bands[index] for index in layer.get_band_indices(band_names)]
    return _select_by_position(layer.bands)


def _is_early_landsat(layer: Layer) -> bool:
    """Return whether the bands are those of Landsat 4 to 7, where blue is band 1 and the thermal band is band 6."""
    if layer.has_band("SR_B7") and not layer.has_band("SR_B6"):
        return True
    return layer.has_band("B7") and not layer.has_band("B8") and not layer.has_band("B10")


def _select_by_position(band_names: list[str]) -> list[str]:
    """Guess the visible bands from the band count. Five or more bands are assumed to be in order of wavelength."""
    band_count = len(band_names)
    if band_count < 3:
        return band_names[:1]
    if band_count < 5:
        return band_names[:3]
    step = max(band_count // 14, 1)  # A hyperspectral sensor has several bands for each multispectral one.
    blue_index = step if band_count >= 12 else 0  # Sentinel-2's first band measures aerosols.
    return [band_names[blue_index + 2 * step], band_names[blue_index + step], band_names[blue_index]]
