"""Scene keys, whose hashes order the scenes when fractions divide them.

An id that comes from a path starts below the directory common to all files, so one new file can change every id. A key
starts below the directory that the user named, so it depends on no other file.
"""

from collections.abc import Iterable, Mapping

from geoload.catalog.discovery.entries import FileEntry, convert_path_to_id


def compute_key_prefixes(entries: Iterable[FileEntry]) -> dict[str, str]:
    """Return the key prefix that replaces each id prefix. The result is empty if every key equals its id."""
    directory_pairs = {
        (entry.id_directory, entry.named_directory) for entry in entries if entry.id_directory is not None
    }
    prefixes = {}
    for id_directory, named_directory in sorted(directory_pairs):
        if f"{id_directory}/".startswith(f"{named_directory}/"):
            prefixes[""] = convert_path_to_id(f"{id_directory}/", named_directory)
        else:
            prefixes[convert_path_to_id(f"{named_directory}/", id_directory)] = ""
    if prefixes == {"": ""}:
        return {}
    return prefixes


def compute_keys(ids: list[str], prefixes: Mapping[str, str]) -> list[str]:
    """Return each id with its longest prefix among `prefixes` replaced."""
    if not prefixes:
        return ids
    return [_replace_prefix(scene_id, prefixes) for scene_id in ids]


def _replace_prefix(scene_id: str, prefixes: Mapping[str, str]) -> str:
    length = scene_id.rfind("/") + 1
    while length and scene_id[:length] not in prefixes:
        length = scene_id.rfind("/", 0, length - 1) + 1
    return prefixes.get(scene_id[:length], "") + scene_id[length:]
