"""Export of splits as the list files that a config can reference."""

import csv
from pathlib import Path
from urllib.parse import quote

from geoload.errors import ArgumentError, StorageError
from geoload.model.scenes import Scenes
from geoload.model.splits import Splits
from geoload.splits.whole_scenes import is_whole_scene
from geoload.utils.disk import translate_write_errors


def write_split_lists(scenes: Scenes, splits: Splits, output_directory: Path) -> dict[str, Path]:
    """Write a CSV file of scene ids for each split that is not empty, and return the paths by split."""
    regions = splits.regions
    if not is_whole_scene(regions, scenes).all():
        raise ArgumentError(
            "The splits divide scenes into blocks, and a list names whole scenes. To keep the blocks that checkpoints "
            "of format 1 used, set `split: {format: 1}` in a config. A store of format 1 keeps them too."
        )
    split_indices = sorted(set(splits.split_indices.tolist()))
    paths = {index: output_directory / f"{quote(splits.names[index], safe='')}.csv" for index in split_indices}
    for path in paths.values():
        if path.exists():
            raise StorageError(
                f"{path}: exists, and may be the only record of a split. Pass another directory to -o.", path=path
            )
    with translate_write_errors(output_directory, "Pass a writable directory to -o."):
        output_directory.mkdir(parents=True, exist_ok=True)
        for index, path in paths.items():
            scene_indices = regions.scenes[splits.split_indices == index].tolist()
            _write_list(path, [scenes.ids[scene] for scene in scene_indices])
    return {splits.names[index]: path for index, path in paths.items()}


def _write_list(path: Path, scene_ids: list[str]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_ALL, lineterminator="\n")
        writer.writerow(["scene"])
        writer.writerows([scene_id] for scene_id in scene_ids)
