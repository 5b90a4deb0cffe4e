"""The public Zarr v3 format in which tiles are stored. docs/reference/store-format.md specifies it."""

FORMAT_VERSION = 2  # New stores are written in this format.
READABLE_FORMAT_VERSIONS = (1, 2)
PACK_FORMAT_VERSION = 1  # The names of the cache's packs hash this number.
ROOT_KEY = "zarr.json"  # The root group's metadata. It is written last, so it marks a store as complete.
