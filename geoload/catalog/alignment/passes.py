"""Merging of the products of one satellite pass into one date: its parts, and its reprocessed duplicates."""

import bisect
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import permutations

from affine import Affine

from geoload.catalog.alignment.grids import compute_mosaic_grid
from geoload.catalog.alignment.layer_products import LayerProducts
from geoload.catalog.discovery.entries import FileEntry
from geoload.catalog.discovery.layer_source import LayerSource
from geoload.catalog.discovery.products import ITEM_ID_PROPERTY, find_processing_level, get_processing_rank
from geoload.catalog.metadata.pixel_probes import PixelProbe, select_band
from geoload.config.location import ConfigLocation
from geoload.errors import SourceError
from geoload.filesystems.urls import redact_url
from geoload.formats.asset import RasterAsset
from geoload.formats.headers import RasterHeader
from geoload.model.grid import Grid
from geoload.raster.frame import Product
from geoload.raster.grid_geometry import find_covered_box
from geoload.utils.formatting import format_date

_SAME_INSTANT_SECONDS = 0.01
_SAME_PASS_SECONDS = 300  # A polar orbiter returns after 90 minutes at the earliest.
_MAX_PART_OVERLAP = 0.5
_MAX_PRODUCTS_PER_PASS = 64
_ORBITER_IN_NAME = re.compile(r"(?<![A-Za-z0-9])(?:S[12][A-D]|L[CEOT]0[4-9])(?=_)")
_ORBITER_PLATFORM = re.compile(r"sentinel.?[12]|landsat", re.IGNORECASE)


@dataclass(frozen=True)
class DatedProduct:
    """A product of a time series, with the entry and the header of its first file."""

    entry: FileEntry
    header: RasterHeader
    product: Product


def merge_passes(source: LayerSource, dated_products: Sequence[DatedProduct], probe: PixelProbe) -> list[Product]:
    """Return the products of one scene. `dated_products` is in chronological order.

    The products of one pass get its earliest time, and the newest processing comes first.
    """
    member_lists: list[list[DatedProduct]] = []
    for dated_product in dated_products:
        if member_lists and _is_same_pass(source, member_lists[-1][0], dated_product):
            member_lists[-1].append(dated_product)
        else:
            member_lists.append([dated_product])
    products = []
    for members in member_lists:
        if len(members) == 1:
            products.append(members[0].product)
        else:
            products += _merge_pass(source, members, probe)
    return products


def align_pass_times(source: LayerSource, first_layer: LayerProducts) -> LayerSource:
    """Return `source` with the merged date for each file that has the time of a product in `first_layer`."""
    if not first_layer.is_series:
        return source
    times_by_scene = {
        scene_id: sorted({product.time or 0 for product in products})
        for scene_id, products in first_layer.products_by_scene.items()
    }
    merged_times: dict[tuple[str | None, float | None], float] = {}
    for entry in first_layer.source.entries:
        scene_times = times_by_scene.get(entry.scene_id, [])
        index = bisect.bisect_right(scene_times, entry.time or 0) - 1
        if index >= 0 and scene_times[index] != entry.time:
            merged_times[entry.scene_id, entry.time] = scene_times[index]
    if not merged_times:
        return source

    def align_entries(entries: list[FileEntry]) -> list[FileEntry]:
        return [replace(entry, time=merged_times.get((entry.scene_id, entry.time), entry.time)) for entry in entries]

    return replace(source, entries=align_entries(source.entries), quality_entries=align_entries(source.quality_entries))


def get_first_date_grid(products: Sequence[Product], location: ConfigLocation) -> Grid:
    """Return the grid of a scene's first product, extended over the other parts of that date."""
    first_grid = products[0].finest_asset.grid
    if len(products) == 1:
        return first_grid
    assets = [product.finest_asset for product in products if product.time == products[0].time]
    grid_by_path = {asset.file.path: asset.grid for asset in assets}
    if set(grid_by_path.values()) == {first_grid}:
        return first_grid
    mosaic_grid, _ = compute_mosaic_grid(grid_by_path, None, None, location)
    return mosaic_grid


def _is_same_pass(source: LayerSource, first: DatedProduct, candidate: DatedProduct) -> bool:
    """Return whether `candidate` belongs to the pass whose earliest product is `first`."""
    if first.entry.time is None or candidate.entry.time is None:
        return False
    interval_seconds = candidate.entry.time - first.entry.time
    if interval_seconds <= _SAME_INSTANT_SECONDS:
        return True
    platform = _get_platform(first.entry)
    if interval_seconds > _SAME_PASS_SECONDS or platform != _get_platform(candidate.entry):
        return False
    if source.preset.band_sets or _ORBITER_PLATFORM.match(platform) or _ORBITER_IN_NAME.match(f"{platform}_"):
        return True
    # A geostationary sensor repeats one grid within minutes, and those images are distinct dates.
    return bool(source.config.stac) and first.product.finest_asset.grid != candidate.product.finest_asset.grid


def _get_platform(entry: FileEntry) -> str:
    """Return the satellite that the item or the path names, or an empty string."""
    platform = entry.stac_properties.get("platform")
    if platform:
        return str(platform).casefold()
    names = _ORBITER_IN_NAME.findall(f"{redact_url(entry.address)} {entry.stac_properties.get(ITEM_ID_PROPERTY, '')}")
    return names[-1] if names else ""


def _merge_pass(source: LayerSource, members: list[DatedProduct], probe: PixelProbe) -> list[Product]:
    """Return the products of one pass, newest processing first, each masked by the newer processings."""
    if len(members) > _MAX_PRODUCTS_PER_PASS:
        raise _create_duplicate_error(members[0], members[1], f"it is one of {len(members):,} such files")
    ranks = _compute_comparable_ranks(members)
    for (member, rank), (other_member, other_rank) in permutations(zip(members, ranks, strict=True), 2):
        _check_mergeable(source, member, other_member, rank == other_rank, probe)
    _check_adjacency(members)
    order = sorted(range(len(members)), key=ranks.__getitem__, reverse=True)
    products = []
    for index in order:
        newer_members = [members[other_index] for other_index in order if ranks[other_index] > ranks[index]]
        newer_assets = [member.product.assets[0] for member in newer_members]
        superseded_by = [select_band(asset, 0) for asset in newer_assets if _marks_invalid_pixels(asset)]
        products.append(replace(members[index].product, time=members[0].product.time, superseded_by=superseded_by))
    source.diagnostics.add_note(
        f"Layer {source.name!r}: the products of one pass are merged into one date, and the newest processing "
        "takes precedence."
    )
    return products


def _compute_comparable_ranks(members: list[DatedProduct]) -> list[list[float]]:
    """Return each member's processing rank, reduced to the criteria that are known for all members."""
    platforms = {_get_platform(member.entry) for member in members} - {""}
    if len(platforms) > 1:  # One satellite's product does not supersede another's.
        return [[] for _ in members]
    ranks = [get_processing_rank(member.entry, member.header.processing_baseline) for member in members]
    known_criteria = [values for values in zip(*ranks, strict=True) if None not in values]
    return [[values[index] for values in known_criteria] for index in range(len(members))]


def _check_mergeable(
    source: LayerSource, member: DatedProduct, other_member: DatedProduct, has_same_rank: bool, probe: PixelProbe
) -> None:
    """Raise `SourceError` unless the order of processing, or the area of each product, determines which to read."""
    asset = member.product.assets[0]
    other_asset = other_member.product.assets[0]
    if asset.grid != other_asset.grid and not (asset.grid.is_georeferenced and other_asset.grid.is_georeferenced):
        raise _create_duplicate_error(member, other_member, "one of them has no georeferencing to merge them by")
    if {find_processing_level(member.entry), find_processing_level(other_member.entry)} == {"1", "2"}:
        raise _create_duplicate_error(member, other_member, "one is of level 1 and the other of level 2")
    if not has_same_rank:
        return
    overlap_fraction, differs = probe.compare_overlap(asset, other_asset)
    if differs and (overlap_fraction > _MAX_PART_OVERLAP or source.kind != "image"):
        reason = "their pixels differ, and no metadata specifies which was processed last"
        raise _create_duplicate_error(member, other_member, reason)


def _check_adjacency(members: list[DatedProduct]) -> None:
    """Raise `SourceError` if a product touches no other. Such files are different scenes that a wildcard has joined."""
    for member in members:
        grid = member.product.finest_asset.grid
        padded_transform = grid.transform @ Affine.translation(-1, -1)
        padded_grid = replace(grid, transform=padded_transform, height=grid.height + 2, width=grid.width + 2)
        other_members = [other_member for other_member in members if other_member is not member]
        other_grids = [other_member.product.finest_asset.grid for other_member in other_members]
        if grid not in other_grids and not any(find_covered_box(padded_grid, other_grid) for other_grid in other_grids):
            reason = "they do not touch, so they are not parts of one image"
            raise _create_duplicate_error(other_members[0], member, reason)


def _marks_invalid_pixels(asset: RasterAsset) -> bool:
    """Return whether the file itself marks the pixels without data. Otherwise only its quality mask may."""
    return bool(
        asset.nodata[0] is not None or asset.mask_kind or asset.alpha_band_number or asset.dtype.startswith("float")
    )


def _create_duplicate_error(member: DatedProduct, duplicate: DatedProduct, reason: str) -> SourceError:
    file = duplicate.product.assets[0].file
    return SourceError(
        f"{file}: conflicts with {member.product.assets[0].file} in scene {member.entry.scene_id!r} "
        f"({format_date(member.entry.time or 0)}); {reason}. Exclude one, or distinguish them with {{scene}} or "
        "{time} in the template, or with `series_by`.",
        path=file,
    )
