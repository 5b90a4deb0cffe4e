"""Fast, checked loading of N-band GeoTIFFs into PyTorch.

`open` turns a source into a `TileSet`, `TileDataset` samples windows from it, and `TileStream` yields them as batches.
`predict` writes a model's output as maps. Every deliberate error derives from `GeoloadError`.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from geoload.errors import (
    ArgumentError,
    ConfigError,
    GeoloadError,
    GeoloadWarning,
    LayoutError,
    SourceError,
    StorageError,
)

if TYPE_CHECKING:
    from geoload.prediction.predict import predict
    from geoload.sampling.random_affine import RandomAffine
    from geoload.sampling.samplers import BalancedCrops, GridTiles, PointCrops, RandomCrops
    from geoload.tileset.opening import open
    from geoload.tileset.tileset import TileSet
    from geoload.training.dataset import TileDataset
    from geoload.training.stream import TileStream
    from geoload.training.tensors import to_tensor

__all__ = [
    "ArgumentError",
    "BalancedCrops",
    "ConfigError",
    "GeoloadError",
    "GeoloadWarning",
    "GridTiles",
    "LayoutError",
    "PointCrops",
    "RandomAffine",
    "RandomCrops",
    "SourceError",
    "StorageError",
    "TileDataset",
    "TileSet",
    "TileStream",
    "open",
    "predict",
    "to_tensor",
]

# These are imported on first use, so that the tiler and the server never import torch.
_MODULE_BY_NAME = {
    "open": "geoload.tileset.opening",
    "predict": "geoload.prediction.predict",
    "TileSet": "geoload.tileset.tileset",
    "TileDataset": "geoload.training.dataset",
    "GridTiles": "geoload.sampling.samplers",
    "RandomAffine": "geoload.sampling.random_affine",
    "RandomCrops": "geoload.sampling.samplers",
    "BalancedCrops": "geoload.sampling.samplers",
    "PointCrops": "geoload.sampling.samplers",
    "TileStream": "geoload.training.stream",
    "to_tensor": "geoload.training.tensors",
}
_TORCH_EXTRA_NAMES = _MODULE_BY_NAME.keys() - {"open", "TileSet"}
_LAZY_SUBMODULES = ("transforms", "lightning")


def __dir__() -> list[str]:
    """Return the public names. Those of the `torch` extra are omitted without torch, because `help` imports each."""
    if find_spec("torch") is None:
        return [name for name in __all__ if name not in _TORCH_EXTRA_NAMES]
    return list(__all__)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _LAZY_SUBMODULES:
            return import_module(f"geoload.{name}")
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module 'geoload' has no attribute {name!r}")
        module = import_module(_MODULE_BY_NAME[name])
        return globals().setdefault(name, getattr(module, name))
