"""Queries on a file's pixels, for cases that its metadata leaves ambiguous. Results are cached, to avoid GDAL."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from geoload.cache.directory import Cache
from geoload.formats.asset import RasterAsset
from geoload.utils.arithmetic import ceil_div
from geoload.utils.hashing import hash_json
from geoload.utils.types import Array

_RESULT_FORMAT = 1  # Increment it when the meaning of a result changes.
_MAX_SCANNED_FILES = 512
_MAX_SCANNED_VALUES = 1 << 26
_MAX_SAMPLED_CELLS = 512
_MAX_COMPARED_CELLS = 16


@dataclass(frozen=True)
class PixelProbe:
    """Reads a bounded number of pixels for each query, and stores the result with the cached headers."""

    cache: Cache

    def may_contain(self, assets: Sequence[RasterAsset], values: Sequence[float]) -> bool:
        """Return False only if a complete scan finds none of `values` among the valid pixels of `assets`."""
        value_count = sum(asset.grid.box.area * len(asset.band_numbers) for asset in assets)
        if len(assets) > _MAX_SCANNED_FILES or value_count > _MAX_SCANNED_VALUES:
            return True

        def scan_pixels() -> bool:
            return any(np.isin(pixels, np.array(values, pixels.dtype)).any() for pixels in _iter_valid_values(assets))

        return bool(self._get_or_compute(["may_contain", values], assets, scan_pixels))

    def has_several_values(self, assets: Sequence[RasterAsset]) -> bool:
        """Return whether a sample of the valid pixels of `assets` contains two distinct values."""
        sampled_assets = assets[:: ceil_div(len(assets), _MAX_SCANNED_FILES)]

        def scan_pixels() -> bool:
            extremes: set[float] = set()
            max_cells_per_file = max(1, _MAX_SAMPLED_CELLS // len(sampled_assets))
            for pixels in _iter_valid_values(sampled_assets, max_cells_per_file):
                if pixels.size:
                    extremes.update((pixels.min().item(), pixels.max().item()))
                if len(extremes) > 1:
                    return True
            return False

        return bool(self._get_or_compute("has_several_values", sampled_assets, scan_pixels))

    def compare_overlap(self, asset: RasterAsset, other_asset: RasterAsset) -> tuple[float, bool]:
        """Return the fraction of `asset`'s valid pixels that are valid in `other_asset`, and whether any differ.

        Both come from a sample of the first band.
        """

        def compare_cells() -> tuple[float, bool]:
            from geoload.raster.probes import iter_random_cells, read_cell

            valid_count = 0
            shared_count = 0
            differs = False
            for cell in iter_random_cells(asset.grid, _MAX_COMPARED_CELLS):
                values, valid_mask = read_cell(select_band(asset, 0), asset.grid, cell)
                other_values, other_valid_mask = read_cell(select_band(other_asset, 0), asset.grid, cell)
                is_shared = valid_mask & other_valid_mask
                valid_count += int(valid_mask.sum())
                shared_count += int(is_shared.sum())
                differs = differs or bool((values != other_values)[is_shared].any())
            return shared_count / max(valid_count, 1), differs

        fraction, differs = self._get_or_compute("compare_overlap", [asset, other_asset], compare_cells)
        return fraction, differs

    def estimate_quantiles(self, asset: RasterAsset, quantiles: Sequence[float]) -> list[float]:
        """Return quantiles of the nonzero values in a preview of `asset`'s first band, or [] if there are none."""

        def compute_quantiles() -> list[float]:
            from geoload.formats.preview import read_preview

            pixels = read_preview(asset, asset.band_numbers[0])
            pixels = pixels[(pixels != 0) & (pixels != asset.nodata[0])]
            return np.quantile(pixels, quantiles, method="lower").tolist() if pixels.size else []

        return list(self._get_or_compute(["estimate_quantiles", quantiles], [asset], compute_quantiles))

    def _get_or_compute(self, query: object, assets: Sequence[RasterAsset], compute: Callable[[], object]) -> Any:
        """Return the cached result of `query` for these versions of `assets`, or else compute and store it."""
        name = hash_json(_RESULT_FORMAT, query, [(asset.get_fingerprint(), asset.file.version) for asset in assets])
        result = self.cache.load_json("headers", name)
        if result is None:
            result = compute()
            self.cache.save_json("headers", name, result)
        self.cache.mark_used("headers", name)
        return result


def select_band(asset: RasterAsset, band_index: int) -> RasterAsset:
    """Return `asset` reduced to one of its bands."""
    selection = slice(band_index, band_index + 1)
    return replace(
        asset,
        band_numbers=asset.band_numbers[selection],
        nodata=asset.nodata[selection],
        extra_nodata=asset.extra_nodata[selection],
    )


def _iter_valid_values(assets: Sequence[RasterAsset], max_cells_per_file: int | None = None) -> Iterator[Array]:
    """Yield the valid values of each cell of each asset, as a flat array."""
    from geoload.raster.probes import iter_random_cells, read_cell

    for asset in assets:
        for cell in iter_random_cells(asset.grid, max_cells_per_file):
            values, valid_mask = read_cell(asset, asset.grid, cell)
            yield values[valid_mask]
