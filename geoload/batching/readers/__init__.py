"""One `FieldReader` for each key of a sample.

To add a key, write its reader in this package and append it in `create_field_readers`. A key whose values follow from
the windows needs only a subclass of `MetadataReader`.
"""

from collections.abc import Collection, Mapping
from typing import Any

from geoload.batching.field_reader import FieldReader
from geoload.batching.fields import PixelField
from geoload.batching.readers.images import ImageReader
from geoload.batching.readers.masks import ClassMaskReader, RegressionTargetReader
from geoload.batching.readers.metadata import (
    OriginReader,
    PointIndexReader,
    PointLabelReader,
    SceneIndexReader,
    SceneLabelReader,
    TimeReader,
    TransformReader,
)
from geoload.model.points import LabeledPoints
from geoload.model.scenes import Scenes


def create_field_readers(
    scenes: Scenes,
    pixel_fields: Mapping[str, PixelField],
    extra_layer_names: Collection[str],
    points: LabeledPoints | None,
) -> list[FieldReader[Any]]:
    """Return the readers of all keys of a sample, in the order of the keys.

    They also run in this order. `image` is the first of `pixel_fields`, since masks depend on its validity.
    `extra_layer_names` lists all layers of the source after the first, whether or not they are read.
    """
    readers: list[FieldReader[Any]] = []
    has_time_key = False
    for key, field in pixel_fields.items():
        match field.backend.layer.kind:
            case "image":
                readers.append(ImageReader(key, field, _get_validity_key(key, extra_layer_names)))
            case "classes":
                readers.append(ClassMaskReader(key, field))
            case "values":
                readers.append(RegressionTargetReader(key, field))
        if field.dates:
            readers.append(TimeReader(f"{key}_time" if has_time_key else "time", field.dates))
            has_time_key = True
    if points and points.labels:
        readers.append(PointLabelReader(points.labels))
    elif scenes.labels:
        readers.append(SceneLabelReader(scenes.labels))
    readers += [SceneIndexReader(), OriginReader(), TransformReader(scenes)]
    if points:
        readers.append(PointIndexReader())
    return readers


def _get_validity_key(image_key: str, layer_names: Collection[str]) -> str | None:
    """Return the key of an image's validity. A layer named `NAME_valid` keeps that key, so `NAME` then has none."""
    if image_key == "image":
        return "valid"
    validity_key = f"{image_key}_valid"
    return None if validity_key in layer_names else validity_key
