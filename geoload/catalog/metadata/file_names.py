"""Recognition of the words for bands, quality masks and labels in file names."""

import math
import re
from collections.abc import Mapping

from geoload.catalog.metadata.headers import OpenedFile
from geoload.errors import SourceError
from geoload.formats.headers import RasterHeader

QUALITY_WORDS = r"SCL|QA_PIXEL|Fmask|CMASK|cloud_?mask"
BAND_WORDS = r"(?:S[RT]_)?B[0-9]{1,2}A?|band_?[0-9]{1,2}|[VH]{2}|red|green|blue|nir[0-9]*|rededge[0-9]?|swir[0-9]*"
LABEL_WORD = re.compile(
    r"(?<![a-z])(?:(?:label|mask|annotation|target|ground_?truth)[a-z]*|gts?(?![a-z]))", re.IGNORECASE
)
_BAND_WORD = re.compile(rf"(?<![^/_.-])(?:{BAND_WORDS}|{QUALITY_WORDS})(?![^/_.-])", re.IGNORECASE)
_RESOLUTION = re.compile(r"(?<=[R_])[126]0m\b")
_INIT_HINT = "Run `geoload init` on the directory to write a config."


def split_at_band(path: str) -> tuple[str, str, str] | None:
    """Return the text before the last band name in `path`, that name, and the text after it. None if it has none.

    A Sentinel-2 resolution such as `10m` is replaced with `*m`, since it differs between the bands of one scene.
    """
    matches = list(_BAND_WORD.finditer(path))
    if not matches:
        return None
    match = matches[-1]
    return _RESOLUTION.sub("*m", path[: match.start()]), match[0], _RESOLUTION.sub("*m", path[match.end() :])


def check_files_are_scenes(file_by_scene: Mapping[str, OpenedFile[RasterHeader]]) -> None:
    """Raise `SourceError` if files that would each be a scene are evidently the bands or the labels of one scene."""
    scene_by_band_pattern: dict[tuple[str, str], str] = {}
    scenes_by_grid: dict[object, dict[bool, str]] = {}  # The inner key is whether the id contains a label word.
    for scene_id, (file, header) in file_by_scene.items():
        parts = split_at_band(scene_id) if header.band_count == 1 else None
        if parts:
            prefix, _, suffix = parts
            first_scene_id = scene_by_band_pattern.setdefault((prefix, suffix), scene_id)
            first_file, first_header = file_by_scene[first_scene_id]
            if first_scene_id != scene_id and _have_same_origin(header, first_header):
                raise SourceError(
                    f"{file}: looks like another band of the scene in {first_file}, and without a template each "
                    f"file is a whole scene. {_INIT_HINT} If these really are scenes, name their one band in `bands`.",
                    path=file,
                )
        scene_by_is_label = scenes_by_grid.setdefault((header.crs, *header.transform, *header.shape), {})
        scene_by_is_label[LABEL_WORD.search(scene_id) is not None] = scene_id
        if len(scene_by_is_label) > 1:
            label_file = file_by_scene[scene_by_is_label[True]].file
            image_file = file_by_scene[scene_by_is_label[False]].file
            raise SourceError(
                f"{label_file}: looks like the labels of {image_file}, and without a template each file is a whole "
                f"scene. {_INIT_HINT} If both really are scenes, name their bands in `bands`.",
                path=label_file,
            )


def _have_same_origin(header: RasterHeader, other_header: RasterHeader) -> bool:
    """Return whether the top left corners are within one pixel of the coarser file."""
    pixel_width, _, x, _, _, y, *_ = header.transform
    other_pixel_width, _, other_x, _, _, other_y, *_ = other_header.transform
    return math.dist((x, y), (other_x, other_y)) <= max(abs(pixel_width), abs(other_pixel_width))
