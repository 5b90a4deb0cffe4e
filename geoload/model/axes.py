"""Axis names, and the check that an array passes when it enters from a file, a service or a caller."""

from collections.abc import Iterable, Mapping

from geoload.errors import LayoutError

TILE_AXES = ("tile", "band", "y", "x")
WINDOW_AXES = ("window", "band", "y", "x")


def check_axes(
    context: object,
    names: Iterable[object],
    shape: Iterable[int],
    expected: Mapping[str, int],
    hint: str,
    path: object = None,
) -> None:
    """Raise `LayoutError` unless `names` and `shape` equal the keys and values of `expected`, in order.

    The message starts with `context`, which names the array, and ends with `hint`.
    """
    actual_names = tuple(names)
    actual_shape = tuple(shape)
    expected_names = tuple(expected)
    expected_shape = tuple(expected.values())
    if actual_names != expected_names or actual_shape != expected_shape:
        raise LayoutError(
            f"{context}: has axes {actual_names} of shape {actual_shape}, "
            f"expected {expected_names} of shape {expected_shape}. {hint}",
            path=path,
        )
