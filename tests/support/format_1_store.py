"""Conversion of a store to format 1, which has no tags and no file checksums."""

import json
import shutil

MAGIC = b"GEOLOAD\x02"


def convert_to_format_1(store):
    root = json.loads((store / "zarr.json").read_text())
    attributes = root["attributes"]["geoload"]
    attributes.update(format=1, recipe=attributes["recipe"][::-1])
    attributes.pop("file_checksums", None)
    for directory in list(store.glob("*_shard_id")):
        shutil.rmtree(directory)
        del root["consolidated_metadata"]["metadata"][directory.name]
    (store / "zarr.json").write_text(json.dumps(root))
    for path in store.glob("*/c.*"):
        content = path.read_bytes()
        if content.startswith(MAGIC):
            path.unlink()
            path.write_bytes(content.replace(content[:32], bytes(32)))
