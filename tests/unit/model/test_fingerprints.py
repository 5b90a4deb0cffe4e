"""Every field of a class that determines pixels is part of its fingerprint."""

from dataclasses import fields

import pytest

from geoload.formats.asset import RasterAsset, VectorAsset
from geoload.model.grid import Grid
from geoload.raster.frame import DecodeOptions, Frame, Product, RasterizeOptions
from geoload.splits.rules import SplitRules

UNHASHED_FIELDS = {
    RasterAsset: set(),
    VectorAsset: set(),
    RasterizeOptions: set(),
    DecodeOptions: set(),
    Grid: {"control_points"},  # They are not resampled, and the file's version covers them.
    Product: {"scale", "offset", "time"},  # `Frame` and the layer's fingerprint hash them where they apply.
    # The first two are hashed through `find_products`. `block_shape` only plans reads.
    Frame: {"products", "product_boxes", "block_shape"},
    SplitRules: {"source_directory", "has_named_splits"},  # They follow from the paths, or only shape other fields.
}


@pytest.mark.parametrize("dataclass", UNHASHED_FIELDS)
def test_fingerprint_reads_every_field(dataclass):
    field_names = {field.name for field in fields(dataclass)}
    referenced_names = set(dataclass.get_fingerprint.__code__.co_names)
    assert field_names - referenced_names <= UNHASHED_FIELDS[dataclass]
