"""The assignment of file groups to the layers of a generated config, and the way in which each joins the scenes."""

import re
from typing import NamedTuple

from geoload.backends.statistics.untagged_fill import ELEVATION_NAME_PATTERN
from geoload.catalog.discovery.files import OTHER_RASTER_SUFFIXES
from geoload.catalog.discovery.template import PathTemplate
from geoload.catalog.metadata.file_names import LABEL_WORD
from geoload.catalog.tables.scene_table import read_scene_table
from geoload.errors import GeoloadError
from geoload.formats.headers import RasterHeader
from geoload.formats.source_file import SourceFile
from geoload.formats.suffixes import RASTER_FORMAT_NAMES, VECTOR_SUFFIXES
from geoload.inspection.init.config_template import NO_EXAMPLE, ConfigEntry, ConfigTemplate
from geoload.inspection.init.file_groups import FileGroup, get_directory_name, group_files, has_class_directories
from geoload.inspection.init.image_keys import create_quality_entry, guess_image_entries
from geoload.inspection.init.label_keys import guess_raster_label_entries, guess_vector_label_entries
from geoload.inspection.init.listing import DirectoryListing
from geoload.inspection.init.path_templates import SceneNaming, infer_template, iter_scene_namings
from geoload.utils.formatting import format_list

_MAX_TESTED_UNUSED_PATH_COUNT = 100
_MAX_LISTED_PATH_COUNT = 4
_RESERVED_NAME_PATTERN = re.compile("valid|scene|time|image|origin|trans")  # These begin the keys of a sample.


class _Pairing(NamedTuple):
    """The scene naming of the image group, and that of each other group, or None if it joins by footprint."""

    image_naming: SceneNaming | None
    extra_namings: list[SceneNaming | None]


class _PairingScore(NamedTuple):
    """The criteria that rank a pairing, in order of importance."""

    paired_group_count: int
    excludes_unused_files: bool
    digit_count: int  # With one scene, any word may be its id, and the one with more digits is the better one.


def add_layers(template: ConfigTemplate, listing: DirectoryListing) -> None:
    """Add a layer for each group of files, a scene table if there is one, and notes about the unused files."""
    vector_paths = [
        path for path in listing.paths if path.lower().endswith(VECTOR_SUFFIXES) and not path.endswith(".json")
    ]
    image_group, *extra_groups = group_files(listing.headers, vector_paths)
    extra_groups = _select_extra_groups(extra_groups)
    used_paths = {path for group in (image_group, *extra_groups) for path in group.paths}
    unused_paths = sorted({*listing.headers, *vector_paths} - used_paths)
    excluded_paths = [] if image_group.bands else unused_paths[:_MAX_TESTED_UNUSED_PATH_COUNT]
    pairing = _pair_groups(image_group, extra_groups, excluded_paths)

    _add_image_layer(template, listing, image_group, pairing.image_naming, extra_groups)
    for group, naming in zip(extra_groups, pairing.extra_namings, strict=True):
        _add_extra_group(template, listing, group, naming)
    if "mask2" in template.layers:
        _require_target_decision(template)
    _note_unused_files(template, listing, unused_paths)
    _add_scene_table(template, listing, len(image_group.scene_patterns))


def _select_extra_groups(groups: list[FileGroup]) -> list[FileGroup]:
    """Drop all quality groups but the first cloud mask, and put the most likely labels, which become `mask`, first."""
    cloud_masks = (group for group in groups if group.role == "quality" and "cloud" in group.first_path.lower())
    cloud_mask = next(cloud_masks, None)
    selected_groups = [group for group in groups if group.role != "quality" or group is cloud_mask]
    return sorted(selected_groups, key=lambda group: not LABEL_WORD.search(group.first_path))


def _pair_groups(image_group: FileGroup, extra_groups: list[FileGroup], excluded_paths: list[str]) -> _Pairing:
    """Return the scene naming that most groups share, preferring one whose template matches no excluded path."""
    scene_patterns = image_group.scene_patterns
    candidates_by_group = [list(iter_scene_namings(group.scene_patterns)) for group in extra_groups]
    best_pairing = _Pairing(None, [None] * len(extra_groups))
    best_score = _PairingScore(-1, False, 0)
    for image_naming in iter_scene_namings(scene_patterns):
        scene_keys = _get_scene_keys(image_naming)
        digit_count = sum(map(str.isdigit, min(scene_keys)))
        is_single_scene = len(scene_keys) == 1
        extra_namings: list[SceneNaming | None] = [None] * len(extra_groups)
        if digit_count or not is_single_scene:
            extra_namings = [_find_matching_naming(scene_keys, candidates) for candidates in candidates_by_group]
        paired_count = sum(naming is not None for naming in extra_namings)
        excludes_unused_files = True
        if excluded_paths:
            path_template = PathTemplate(infer_template(scene_patterns, image_naming))
            excludes_unused_files = not any(map(path_template.match_path, excluded_paths))
        score = _PairingScore(
            paired_count, excludes_unused_files, digit_count if is_single_scene and paired_count else 0
        )
        if score > best_score:
            best_score = score
            best_pairing = _Pairing(image_naming, extra_namings)
    if len(image_group.paths) == 1 and best_score.paired_group_count < 1:  # A single file needs no fields.
        return best_pairing._replace(image_naming=None)
    return best_pairing


def _get_scene_keys(naming: SceneNaming) -> set[str]:
    return {str(field_values) for field_values in naming.values()}


def _find_matching_naming(scene_keys: set[str], candidates: list[SceneNaming]) -> SceneNaming | None:
    """Return the first candidate that shares over half of the scenes of the smaller of the two groups."""
    for naming in candidates:
        shared_count = len(scene_keys & _get_scene_keys(naming))
        if 2 * shared_count > min(len(scene_keys), len(naming)):
            return naming
    return None


def _add_image_layer(
    template: ConfigTemplate,
    listing: DirectoryListing,
    group: FileGroup,
    naming: SceneNaming | None,
    extra_groups: list[FileGroup],
) -> None:
    """Add the layer `image`, with `{label}` in its template if its directories are the only labels."""
    extra_roles = {extra_group.role for extra_group in extra_groups}
    files = infer_template(group.scene_patterns, naming)
    if extra_roles.isdisjoint({"label", "vector"}) and has_class_directories(group, listing.headers):
        *parent_components, _, filename = files.split("/")
        files = "/".join([*parent_components, "{label}", filename])
        reason = "each directory is a class; if not, write * for {label}"
        class_names = sorted({get_directory_name(pattern) for pattern in group.scene_patterns})
        if not all(map(str.isdigit, class_names)):
            classes_entry = ConfigEntry("classes", class_names, "their order gives the class ids, also in other data")
            template.top_level_entries.append(classes_entry)
    else:
        reason = _describe_scene_files(has_band_files=bool(group.bands), has_dates="{time" in files)
    image_entries = guess_image_entries(group, listing, has_quality_files="quality" in extra_roles)
    template.layers["image"] = [ConfigEntry("files", files, reason), *image_entries]


def _describe_scene_files(has_band_files: bool, has_dates: bool) -> str:
    axes = []
    if has_band_files:
        axes.append("band")
    if has_dates:
        axes.append("date")
    return f"each scene has one file for each {' and '.join(axes)}" if axes else "each scene is one file"


def _add_extra_group(
    template: ConfigTemplate, listing: DirectoryListing, group: FileGroup, naming: SceneNaming | None
) -> None:
    """Add `group` as the cloud mask of `image`, as a label layer, or as another image layer."""
    files = infer_template(group.scene_patterns, naming)
    if group.role == "quality":
        quality_entry = create_quality_entry({"files": files}, files, listing.get_raster_files(group.paths))
        _replace_entry(template.layers["image"], quality_entry)
        return
    if group.role == "vector":
        name = _get_unused_name(template, "mask")
        vector_files = [SourceFile.from_address(f"{listing.directory}/{path}") for path in group.paths]
        entries = guess_vector_label_entries(vector_files)
    elif group.role == "label" or (naming and _may_hold_classes(group, listing.headers[group.first_path])):
        name = _get_unused_name(template, "mask")
        entries = guess_raster_label_entries(listing.get_raster_files(group.paths))
        if name != "mask" and all(entry.key != "kind" for entry in entries):  # Only `mask` defaults to classes.
            entries.insert(0, ConfigEntry("kind", "classes"))
    else:
        name = _get_unused_name(template, _guess_layer_name(group, listing.headers[next(iter(group.paths))]))
        entries = guess_image_entries(group, listing, has_quality_files=False)
    join_reason = "joined to scenes by name" if naming else "joined to scenes by footprint"
    template.layers[name] = [ConfigEntry("files", files, join_reason), *entries]


def _replace_entry(entries: list[ConfigEntry], new_entry: ConfigEntry) -> None:
    """Append `new_entry`, and remove any entry that has the same key."""
    entries[:] = [entry for entry in entries if entry.key != new_entry.key]
    entries.append(new_entry)


def _may_hold_classes(group: FileGroup, header: RasterHeader) -> bool:
    return not group.bands and header.band_count == 1 and header.dtype in ("uint8", "int8")


def _guess_layer_name(group: FileGroup, header: RasterHeader) -> str:
    """Return `radar`, `dem`, the first usable word that all paths of `group` contain, or else `extra`."""
    if {"VV", "HH"} & {*group.bands, *header.descriptions}:
        return "radar"
    if ELEVATION_NAME_PATTERN.search(group.first_path):
        return "dem"
    words = re.findall("[a-z][a-z0-9]{0,30}", group.first_path.lower())[:-1]  # The last word is the file suffix.
    for word in words:
        is_usable = not _RESERVED_NAME_PATTERN.match(word) and not LABEL_WORD.search(word)
        if is_usable and all(word in path.lower() for path in group.paths):
            return str(word)
    return "extra"


def _get_unused_name(template: ConfigTemplate, base_name: str) -> str:
    """Return `base_name`, with a number from 2 appended if a layer already has that name."""
    name = base_name
    suffix = 2
    while name in template.layers:
        name = f"{base_name}{suffix}"
        suffix += 1
    return name


def _require_target_decision(template: ConfigTemplate) -> None:
    """Make the `kind` of `mask` undecided, so that the user confirms which label layer is the target."""
    entries = template.layers["mask"]
    kind = next((entry.value for entry in entries if entry.key == "kind"), "classes")
    reason = "several layers look like labels, and `mask` is the target: rename the layers if needed, and give its kind"
    _replace_entry(entries, ConfigEntry("kind", kind, reason, is_undecided=True))


def _note_unused_files(template: ConfigTemplate, listing: DirectoryListing, unused_paths: list[str]) -> None:
    if unused_paths:
        names = format_list(unused_paths, _MAX_LISTED_PATH_COUNT)
        template.notes.append(f"These files are in no layer: {names}. Add a layer if you need them.")
    unsupported_paths = [
        path for path in listing.paths if path.lower().endswith(OTHER_RASTER_SUFFIXES) and ".SAFE/" not in path
    ]
    if unsupported_paths:
        names = format_list(unsupported_paths, _MAX_LISTED_PATH_COUNT)
        template.notes.append(f"These are not {RASTER_FORMAT_NAMES}: {names}. `gdal_translate` converts them.")


def _add_scene_table(template: ConfigTemplate, listing: DirectoryListing, scene_count: int) -> None:
    """Add `scenes` for the first CSV file. Make it undecided if that is unusable, or if the labels are in JSON."""
    entries = template.top_level_entries
    csv_path = next((path for path in listing.paths if path.lower().endswith(".csv")), None)
    if csv_path is None:
        json_label_count = sum(path.endswith(".json") and "label" in path.lower() for path in listing.paths)
        if json_label_count >= scene_count:
            reason = "labels in JSON files are not read: name a CSV with the columns `scene` and `label`, or write null"
            entries.append(ConfigEntry("scenes", NO_EXAMPLE, reason, is_undecided=True))
        return
    # `scenes` is relative to the config, and not to `root`.
    root_prefix = next((f"{entry.value}/" for entry in entries if entry.key == "root"), "")
    path = root_prefix + csv_path
    try:
        read_scene_table(f"{listing.directory}/{csv_path}")
    except GeoloadError:
        reason = f"if {path} has a row for each scene, call their column `scene` and name it here; if not, write null"
        entries.append(ConfigEntry("scenes", NO_EXAMPLE, reason, is_undecided=True))
    else:
        entries.append(ConfigEntry("scenes", path, "this table has a `scene` column"))
