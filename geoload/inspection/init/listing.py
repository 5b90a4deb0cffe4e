"""The contents of the directory that a config is generated for."""

from collections.abc import Iterable
from dataclasses import dataclass

from geoload.formats.headers import RasterHeader
from geoload.formats.source_file import SourceFile


@dataclass(frozen=True)
class DirectoryListing:
    """The files under `directory`. All paths and keys are relative to it."""

    directory: str
    paths: list[str]  # Files of every type, in natural order.
    raster_files: dict[str, SourceFile]  # The rasters that are readable.
    headers: dict[str, RasterHeader]  # It has the same keys as `raster_files`.

    def get_raster_files(self, paths: Iterable[str]) -> list[SourceFile]:
        return [self.raster_files[path] for path in paths]
