"""The state that the server holds for each dataset."""

import functools
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

from geoload.model.tiling import Tiling
from geoload.tileset.export.virtual_store import VirtualStore
from geoload.tileset.tileset import TileSet
from geoload.utils.hashing import hash_json
from geoload.utils.resources import count_usable_cores
from geoload_service.error_responses import redact_directories
from geoload_service.limits import DEFAULT_LIMITS, ServiceLimits

_MIN_REQUEST_THREAD_COUNT = 8
_MIN_SEND_THREAD_COUNT = 2
_CACHED_TILING_COUNT = 4  # Creating a tiling takes 40 ms for 500,000 scenes.


class DatasetHandle:
    """An open dataset with its description, versions and thread pools.

    Each dataset has separate pools, so that requests that wait for its tiles do not delay another dataset.
    """

    def __init__(self, tileset: TileSet, limits: ServiceLimits = DEFAULT_LIMITS) -> None:
        self.tileset = tileset
        self.limits = limits
        description = tileset.describe_dataset()
        notes = [redact_directories(note) for note in description.notes]
        format_1_versions = tileset.versions.get_format_1_versions()
        self.description = description.model_copy(update={"notes": notes, "format_1_versions": format_1_versions})
        # The statistics reveal most edits that preserve a file's size, modification time and inode.
        statistics = [layer.stats.model_dump() for layer in description.layers.values()]
        self.content_version = hash_json(tileset.versions.get_content_version(), statistics)
        self.etag_seed = hash_json(version("geoload"), self.description.model_dump())
        core_count = count_usable_cores()
        self.request_executor = ThreadPoolExecutor(max(_MIN_REQUEST_THREAD_COUNT, core_count), "dataset")
        # Batches are sent from a separate pool, so that a single tile never queues behind them. More than one thread
        # for each core would starve the event loop.
        self.send_executor = ThreadPoolExecutor(max(_MIN_SEND_THREAD_COUNT, core_count), "sender")
        self.request_count = 0  # Counts the requests in `request_executor`. Only the event loop changes it.
        self.get_tiling = functools.lru_cache(_CACHED_TILING_COUNT)(functools.partial(Tiling, tileset.scenes))
        self._virtual_store: VirtualStore | None = None
        self._virtual_store_lock = threading.Lock()

    @property
    def virtual_store(self) -> VirtualStore:
        """The dataset as a Zarr group, created on first use."""
        with self._virtual_store_lock:
            if self._virtual_store is None:
                self._virtual_store = VirtualStore(self.tileset, self.description)
            return self._virtual_store
