"""`RandomAffine`, the public description of random zoom and rotation."""

from dataclasses import dataclass
from numbers import Real

from geoload.errors import ArgumentError

MIN_SCALE = 0.125  # The kernels filter with a radius of at most 8 pixels.
MAX_SCALE = 16
MAX_DEGREES = 180


@dataclass(frozen=True, kw_only=True)
class RandomAffine:
    """Random zoom, rotation and flips for `TileDataset(augment=...)`, applied while pixels are copied into the batch.

    A sample is zoomed and rotated about the center of its window. What that exposes is the neighboring ground of the
    same scene and split, and beyond that padding. Images are interpolated bilinearly over their valid pixels, with
    antialiasing when zooming out. Labels and validity come from the nearest pixel. The sample's `transform` maps the
    delivered pixels to the ground.

    Args:
        scale: The lowest and highest zoom, from 0.125 to 16. It is drawn log-uniformly, and above 1 it enlarges.
        degrees: The largest rotation in either direction, from 0 to 180.
        flips: Whether to flip the rows and the columns, each with a probability of one half.

    Raises:
        ArgumentError: If an argument is outside its range.

    Example:
        >>> augment = geoload.RandomAffine(scale=(0.5, 2), degrees=180, flips=True)
        >>> dataset = geoload.TileDataset("imagery/", size=256, sampler=geoload.RandomCrops(10_000), augment=augment)
    """

    scale: tuple[float, float] = (1, 1)
    degrees: float = 0
    flips: bool = False

    def __post_init__(self) -> None:
        """Validate the arguments, and store `scale` as a tuple.

        Raises:
            ArgumentError: If an argument is outside its range.
        """
        is_pair = isinstance(self.scale, tuple | list) and len(self.scale) == 2 and all(map(_is_number, self.scale))
        if not is_pair or not MIN_SCALE <= self.scale[0] <= self.scale[1] <= MAX_SCALE:
            raise ArgumentError(
                f"RandomAffine got scale={self.scale!r}. Pass (lowest, highest) with {MIN_SCALE} <= lowest <= highest "
                f"<= {MAX_SCALE}, such as (0.5, 2)."
            )
        if not _is_number(self.degrees) or not 0 <= self.degrees <= MAX_DEGREES:
            raise ArgumentError(
                f"RandomAffine got degrees={self.degrees!r}. Pass one number from 0 to {MAX_DEGREES}, which is the "
                "largest rotation in either direction."
            )
        if not isinstance(self.flips, bool):
            raise ArgumentError(f"RandomAffine got flips={self.flips!r}. Pass True or False.")
        object.__setattr__(self, "scale", tuple(self.scale))


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
