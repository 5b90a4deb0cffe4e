"""Write the `scenes` table of BigEarthNet from the JSON files of its radar patches.

Usage: python -m examples.bigearthnet_table DIRECTORY TABLE.csv
"""

import csv
import json
import sys
from pathlib import Path


def write_table(dataset_directory: Path, output_path: Path) -> None:
    """Write a row for each optical patch, with its radar patch and its labels. `output_path` must not exist."""
    with output_path.open("x", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["scene", "s1", "label"])
        for path in sorted(dataset_directory.glob("S1/*/*_labels_metadata.json")):
            metadata = json.loads(path.read_bytes())
            writer.writerow([metadata["corresponding_s2_patch"], path.parent.name, ";".join(metadata["labels"])])


if __name__ == "__main__":
    write_table(Path(sys.argv[1]), Path(sys.argv[2]))
