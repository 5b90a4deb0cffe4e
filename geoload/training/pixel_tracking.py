"""The tracking of where a step of a transform moves pixels, by passing a mask of pixel indices through it."""

from collections.abc import Callable

import torch

from geoload.utils.types import Shape

type TensorOperation = Callable[[torch.Tensor], torch.Tensor]

PIXEL_INDEX_KEY = "_pixel_index"
_FIRST_INDEX = 1 << 17  # above any `fill`, so that a smaller value marks a pixel that the step exposed
_LOSSLESS_DTYPES = (torch.int32, torch.int64, torch.float32, torch.float64)
_D4_OPERATIONS: tuple[TensorOperation, ...] = (
    lambda planes: planes.flip(-1),
    lambda planes: planes.flip(-2),
    lambda planes: planes.flip(-2, -1),
    lambda planes: planes.mT.contiguous(),
    lambda planes: planes.mT.flip(-1),
    lambda planes: planes.mT.flip(-2),
    lambda planes: planes.mT.flip(-2, -1),
)


def create_pixel_index(shape: Shape, device: torch.device) -> torch.Tensor:
    """Return an int32 (y, x) tensor that numbers the pixels in row-major order, from `_FIRST_INDEX`."""
    height, width = shape
    return torch.arange(_FIRST_INDEX, _FIRST_INDEX + height * width, dtype=torch.int32, device=device).view(shape)


def find_original_pixels(pixel_index: object, shape: Shape) -> torch.Tensor | None:
    """Return a mask that is False where a step exposed a pixel, or None if the step did not preserve `pixel_index`."""
    if not isinstance(pixel_index, torch.Tensor) or pixel_index.shape != shape:
        return None
    if pixel_index.dtype not in _LOSSLESS_DTYPES:
        return None
    is_original = pixel_index.as_subclass(torch.Tensor) >= _FIRST_INDEX
    return is_original if is_original.any() else None


def find_pixel_mapping(pixel_index: torch.Tensor, is_original: torch.Tensor, input_width: int) -> torch.Tensor | None:
    """Return the 3 x 3 matrix from output (x, y, 1) to input (x, y, 1) of a crop, a pad or a D4 operation.

    Return None for any other step, since nearest-neighbor indices do not determine its mapping exactly.
    """
    has_neighbors = is_original[:-1, :-1] & is_original[:-1, 1:] & is_original[1:, :-1]
    if not has_neighbors.any():
        return None
    row, column = divmod(int(has_neighbors.to(torch.uint8).argmax()), has_neighbors.shape[1])
    indices = pixel_index.as_subclass(torch.Tensor).int() - _FIRST_INDEX
    anchor_index = int(indices[row, column])
    column_step = int(indices[row, column + 1]) - anchor_index
    row_step = int(indices[row + 1, column]) - anchor_index
    if input_width == 1 or {abs(column_step), abs(row_step)} != {1, input_width}:
        return None
    row_offsets = torch.arange(indices.shape[0], dtype=torch.int32, device=indices.device)[:, None] - row
    column_offsets = torch.arange(indices.shape[1], dtype=torch.int32, device=indices.device) - column
    expected = anchor_index + row_step * row_offsets + column_step * column_offsets
    if ((indices != expected) & is_original).any():
        return None
    xy_by_step = {1: (1, 0), -1: (-1, 0), input_width: (0, 1), -input_width: (0, -1)}
    matrix = torch.eye(3, dtype=torch.float64)
    matrix[:2, :2] = torch.tensor([xy_by_step[column_step], xy_by_step[row_step]]).T
    input_row, input_column = divmod(anchor_index, input_width)
    input_center = torch.tensor([input_column + 0.5, input_row + 0.5], dtype=torch.float64)
    output_center = torch.tensor([column + 0.5, row + 0.5], dtype=torch.float64)
    matrix[:2, 2] = input_center - matrix[:2, :2] @ output_center
    return matrix


def find_d4_operation(before: torch.Tensor, after: torch.Tensor) -> TensorOperation | None:
    """Return the flip, rotation or transposition that maps `before` to `after`, or None if there is none."""
    if before.ndim != after.ndim or before.ndim < 3 or before.shape[:-2] != after.shape[:-2] or not after.numel():
        return None
    before = before.as_subclass(torch.Tensor)
    after = after.as_subclass(torch.Tensor).detach().to(before.device)
    row_stride = max(1, before.shape[-2] - 1)
    column_stride = max(1, before.shape[-1] - 1)
    corners = before[..., ::row_stride, ::column_stride].flatten(-2)
    starts_with_a_corner = (corners == after[..., 0, :1]).flatten(0, -2).all(dim=0).any()
    # This cheap test spares most steps the comparison of whole images.
    if not starts_with_a_corner or torch.equal(before, after):
        return None
    return next((operation for operation in _D4_OPERATIONS if torch.equal(operation(before), after)), None)


def create_resize_mapping(input_shape: Shape, output_shape: Shape) -> torch.Tensor:
    """Return the 3 x 3 matrix from output (x, y, 1) to input (x, y, 1) of a resize."""
    input_height, input_width = input_shape
    output_height, output_width = output_shape
    scales = [input_width / output_width, input_height / output_height, 1]
    return torch.diag(torch.tensor(scales, dtype=torch.float64))
