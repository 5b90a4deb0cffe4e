"""geoload as a loader, in the form that `benchmarks.harness.loaders` measures."""

from unittest.mock import patch

from torch.utils.data import DataLoader

import geoload
from benchmarks.harness.loaders import LoaderSpec
from benchmarks.harness.workload import BATCH_SIZE, CROPS_PER_EPOCH

PIXEL_KERNELS = ("tile_addresses.assemble_windows", "labels._copy_labeled_pixels", "validity._write_valid_mask")


class GeoloadLoader:
    """A `TileStream`, or the stock `DataLoader` if `worker_count` is given.

    `skip_kernels` disables the loops over pixels, which do not hold the GIL, to measure the limit that Python sets.
    `dataset_options` override those of the workload.
    """

    def __init__(
        self, workload, source=None, random_crops=False, worker_count=None, skip_kernels=False, **dataset_options
    ):
        sampler = geoload.RandomCrops(CROPS_PER_EPOCH // BATCH_SIZE * workload.batch_size) if random_crops else None
        dataset_options = workload.dataset_options | dataset_options
        dataset = geoload.TileDataset(source or workload.source, sampler=sampler, **dataset_options)
        options = {"batch_size": workload.batch_size, "shuffle": True}
        if worker_count is None:
            self._loader = geoload.TileStream(dataset, threads=1 if skip_kernels else None, **options)
        else:
            self._loader = DataLoader(dataset, num_workers=worker_count, persistent_workers=worker_count > 0, **options)
        if skip_kernels:
            for name in PIXEL_KERNELS:
                patch(f"geoload.kernels.{name}", lambda *arguments: None).start()

    def __iter__(self):
        return (batch["image"] for batch in self._loader)


def create_geoload_spec(**options):
    """Return the spec of a `GeoloadLoader` with the default allocator settings, as users run it."""
    return LoaderSpec(GeoloadLoader, options, has_tuned_allocator=False)
