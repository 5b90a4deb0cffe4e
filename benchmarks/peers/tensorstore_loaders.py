"""Peers that read Zarr arrays with TensorStore."""

from functools import partial

from torch.utils.data import DataLoader, Dataset

from benchmarks.peers.collation import NormalizingLoader
from benchmarks.peers.npy_maps import NpyCropDataset


def create_tensorstore_crop_loader(workload, chunk_size, **options):
    """Return random crops of uncompressed scenes."""
    return NormalizingLoader(workload, partial(DataLoader, _CropDataset(workload, chunk_size)), **options)


def create_tensorstore_tile_loader(workload, compression, **options):
    """Return shuffled tiles, each of which is one compressed chunk."""
    dataset = _TileDataset(workload, compression)
    return NormalizingLoader(workload, partial(DataLoader, dataset, shuffle=True), **options)


class _CropDataset(NpyCropDataset):
    def __init__(self, workload, chunk_size):
        super().__init__(workload)
        self._chunk_size = chunk_size

    def __getitems__(self, indices):
        return _read_concurrently(super().__getitems__(indices))

    def _open_scene(self, scene_index):
        return _open_array(self._workload, f"{self._chunk_size}-{scene_index}")


class _TileDataset(Dataset):
    def __init__(self, workload, compression):
        self._workload = workload
        self._compression = compression
        self._tiles = None

    def __len__(self):
        return self._workload.sample_count

    def __getitems__(self, indices):
        if self._tiles is None:
            self._tiles = _open_array(self._workload, self._compression)
        return _read_concurrently([self._tiles[index] for index in indices])


def _open_array(workload, name):
    import tensorstore

    spec = workload.get_tensorstore_spec(name) | {"context": {"file_io_mode": {"mode": "memmap"}}}
    return tensorstore.open(spec, read=True).result()


def _read_concurrently(views):
    futures = [view.read() for view in views]
    return [future.result() for future in futures]
