"""The checks of `geoload check` on the values of a label layer."""

from geoload.inspection.check_report import LayerContext
from geoload.inspection.image_checks import check_untagged_fill
from geoload.utils.formatting import format_list

# Among few classes, the maximum of a dtype is a fill value, or the foreground of a mask drawn as 0 and 255.
_DTYPE_MAXIMUMS = (255, 65535)
_MIN_DENSE_CLASS_COUNT = 128


def check_label_values(context: LayerContext) -> None:
    """Report labels that are empty, have a single class, or have class ids that a loss function cannot take."""
    counts = context.counts
    if not counts.is_readable.all():
        return
    is_unlabeled_frame = counts.valid_pixel_counts == 0
    if is_unlabeled_frame.all():
        context.add_error("no pixel is labeled. Check `ignore`, `nodata` and the labels' georeferencing.")
    elif is_unlabeled_frame.any():
        context.add_note(f"no pixel is labeled in {context.format_frames(is_unlabeled_frame)}.")

    class_ids = sorted(counts.class_counts)
    if len(class_ids) == 1:
        context.add_error(
            f"all labels are of one class, {class_ids[0]}. Check `nodata` and the labels' georeferencing."
        )
    class_names = context.layer.classes
    if class_names is not None:
        absent_names = [name for class_id, name in enumerate(class_names) if class_id not in counts.class_counts]
        if absent_names:
            context.add_note(f"no pixel is of the classes {format_list(absent_names)}.")
    elif class_ids:
        _check_unnamed_class_ids(context, class_ids)
    if context.layer.kind == "values":
        check_untagged_fill(context)


def _check_unnamed_class_ids(context: LayerContext, class_ids: list[int]) -> None:
    """Report the sorted `class_ids` that are probably fill values, or else note gaps between them."""
    fill_values = [class_id for class_id in class_ids if class_id < 0]
    if class_ids[-1] in _DTYPE_MAXIMUMS and len(class_ids) < _MIN_DENSE_CLASS_COUNT:
        fill_values.append(class_ids[-1])
    if fill_values:
        context.add_error(
            f"has the classes {format_list(class_ids)}, and a loss expects 0 to N - 1. "
            f"Put {format_list(fill_values)} in `ignore`, or number the classes with `classes`."
        )
    elif class_ids != list(range(len(class_ids))):
        context.add_note(f"its classes, {format_list(class_ids)}, have gaps. `classes` numbers them from 0.")
