"""The input and the result of an opener."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

from geoload.backends.layer_backend import LayerBackend
from geoload.cache.directory import Cache
from geoload.catalog.diagnostics import Diagnostics
from geoload.errors import AmbiguousSourceError
from geoload.filesystems.remote_options import RemoteOptions
from geoload.model.scenes import Scenes
from geoload.model.splits import SplitConflict, Splits
from geoload.splits.rules import SplitRules
from geoload.utils.progress import ProgressCallback

if TYPE_CHECKING:
    from geoload.model.dataset_description import Description, SplitDescription


@dataclass(frozen=True, kw_only=True)
class OpenContext:
    """The arguments of `geoload.open` other than the source, and the collector of its errors and warnings."""

    cache: Cache
    options: RemoteOptions
    progress: ProgressCallback
    diagnostics: Diagnostics


def _create_default_split_details() -> "SplitDescription":
    from geoload.model.dataset_description import SplitDescription  # Source files do not need pydantic.

    return SplitDescription(format=SplitRules().format)


@dataclass(frozen=True, kw_only=True)
class OpenedDataset:
    """The parts of a dataset from which `geoload.open` builds a `TileSet`.

    Attributes:
        name: The name of the dataset.
        version: A string that changes whenever a pixel, a name or a setting does. Cached results and checkpoints are
            keyed by it.
        scenes: The scenes that all layers share.
        backends: The backend of each layer, by layer name. The first layer is the `image` of a sample.
        split_loader: A picklable function that returns the splits, or None for the default fractions.
        declares_splits: Whether the dataset's author chose the splits.
        split_details: What is known about the splits besides their regions.
        notes: Choices that were made for the user.
        format_1_versions: The versions that checkpoints of format 1 recorded for this data.
    """

    name: str
    version: str
    scenes: Scenes
    backends: dict[str, LayerBackend]
    split_loader: Callable[[], Splits] | None = None
    declares_splits: bool = False
    split_details: "SplitDescription" = field(default_factory=_create_default_split_details)
    notes: list[str] = field(default_factory=list)
    format_1_versions: list[str] = field(default_factory=list)

    @classmethod
    def from_description(
        cls,
        description: "Description",
        scenes: Scenes,
        backends: dict[str, LayerBackend],
        split_loader: Callable[[], Splits] | None,
    ) -> Self:
        """Return the dataset that a store or a service describes with `description`."""
        return cls(
            name=description.name,
            version=description.version,
            scenes=scenes,
            backends=backends,
            split_loader=split_loader,
            declares_splits=description.declares_splits,
            split_details=description.split_details,
            notes=description.notes,
            format_1_versions=description.format_1_versions,
        )


def report_split_conflict(conflict: SplitConflict | None, path: str, diagnostics: Diagnostics) -> None:
    """Report `conflict`, if there is one, as an error in the config key that resolves it."""
    if conflict is not None:
        diagnostics.report_error(AmbiguousSourceError(conflict.message, ("split", conflict.key), path=path))
