"""The checks of `geoload check` that need a layer's source files, and so do not apply to a store or a service."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from affine import Affine

from geoload.catalog.model import LayerFrames
from geoload.inspection.check_report import LayerContext
from geoload.raster.frame import Frame
from geoload.raster.grid_geometry import compute_relative_transform, is_pixel_aligned
from geoload.utils.formatting import format_list

_MIN_COVERED_FRACTION = 0.9
_PIXEL_SIZE_TOLERANCE = 1e-3


def check_label_alignment(context: LayerContext, layer_frames: LayerFrames) -> None:
    """Report each label file that belongs to one scene only, and is shifted against it or covers too little of it."""
    use_counts = Counter(
        asset.file for frame in layer_frames.frames for product in frame.products for asset in product.assets
    )
    for frame_id, frame in zip(context.backend.frames.ids, layer_frames.frames, strict=True):
        if len(frame.products) != 1 or not frame.products[0].assets:
            continue
        if use_counts[frame.products[0].assets[0].file] == 1:
            context.report.faults.extend(_find_alignment_errors(frame_id, frame))


def check_unused_masks(context: LayerContext, layer_frames: LayerFrames) -> None:
    """Note an alpha band or a `quality` rule that masks no pixel of the layer."""
    counts = context.counts
    if not counts.is_readable.all() or (counts.valid_pixel_counts != counts.pixel_counts).any():
        return
    assets = (asset for frame in layer_frames.frames for product in frame.products for asset in product.assets)
    alpha_band_numbers = {asset.alpha_band_number for asset in assets} - {None}
    if alpha_band_numbers:
        context.add_note(
            f"band {format_list(alpha_band_numbers)} of the files is a constant alpha band. It holds no data, whatever "
            "the file names suggest, so it is not a channel."
        )
    decode_options = layer_frames.decode_options
    if decode_options.drop_values or decode_options.drop_bits:
        context.add_note("`quality` drops no pixel. Unless the sky is clear, check whether `drop` should be `bits`.")


def _find_alignment_errors(frame_id: str, frame: Frame) -> Iterator[str]:
    """Yield the error, if there is one, of a frame that has one product.

    Labels with the image's shape and pixel size were drawn on its grid, so any shift is an error.
    """
    asset = frame.products[0].assets[0]
    covered_box = frame.product_boxes[0]
    frame_box = frame.grid.box
    transform = compute_relative_transform(frame.grid, asset.grid)
    if transform is not None and _is_translation(transform) and asset.grid.box == frame_box:
        is_shifted = covered_box != frame_box or not is_pixel_aligned(transform)
        if is_shifted:
            row_shift = -transform.f + 0  # Adding 0 converts -0.0 to 0.0.
            column_shift = -transform.c + 0
            yield (
                f"{asset.file}: is misaligned with scene {frame_id!r}, by {row_shift:.3g} rows and "
                f"{column_shift:.3g} columns. If it was drawn on that image, copy the georeferencing."
            )
    elif covered_box.area < _MIN_COVERED_FRACTION * frame_box.area:
        yield (
            f"{asset.file}: covers only {covered_box.area / frame_box.area:.0%} of scene {frame_id!r}, so it may be "
            "misaligned. Check its size and georeferencing, or pad it with an ignored value."
        )


def _is_translation(transform: Affine) -> bool:
    linear_part = (transform.a, transform.b, transform.d, transform.e)
    return np.allclose(linear_part, (1, 0, 0, 1), atol=_PIXEL_SIZE_TOLERANCE)
