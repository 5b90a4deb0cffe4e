"""The area that a sampler places windows in."""

from dataclasses import dataclass

from geoload.batching.field_reader import BatchRequest
from geoload.batching.pixel_plan import PixelPlan
from geoload.batching.sample_reader import SampleReader
from geoload.model.points import LabeledPoints
from geoload.model.regions import Regions
from geoload.model.scenes import Scenes
from geoload.model.splits import Split
from geoload.model.windows import Windows
from geoload.utils.types import Array, IntArray, Shape


@dataclass(frozen=True)
class SamplingDomain:
    """The scenes or the split in which windows of `size` may lie, and the reader of their pixels."""

    scenes: Scenes
    split: Split | None
    size: Shape
    reader: SampleReader
    points: LabeledPoints | None = None  # These are the result of `Sampler.read_points`.

    @property
    def regions(self) -> Regions:
        """The regions of the split, or one region for each scene if there is no split."""
        return self.split.regions if self.split else Regions.from_scenes(self.scenes)

    @property
    def description(self) -> str:
        """The phrase that error messages use for this domain."""
        return f"the split {self.split.name!r}" if self.split else "the data"

    def create_windows(self, regions: Regions, origins: IntArray) -> Windows:
        """Return one window in each of `regions`, at its (row, column) in `origins` and clipped to the region."""
        clip_boxes = regions.boxes if self.split else None
        return Windows.from_origins(regions.scenes, origins, self.size, clip_boxes)

    def read_valid_mask(self, windows: Windows) -> Array:
        """Return a boolean (window, y, x) array that is True where `image` has data in any band on any date."""
        return PixelPlan(self.reader.image_fields["image"], BatchRequest(windows)).read_valid_mask()

    def read_pixel_validity(self, windows: Windows, pixels: IntArray) -> Array:
        """Return, for each window, whether `image` has data at its (row, column) in `pixels`."""
        pixel_windows = Windows.from_origins(
            windows.scene_indices, windows.origins + pixels, (1, 1), windows.clip_boxes
        )
        return self.read_valid_mask(pixel_windows)[:, 0, 0]
