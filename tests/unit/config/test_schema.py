"""The pydantic schemas agree with the dataclasses to which they convert."""

from dataclasses import MISSING, fields

import pytest

from geoload.config.model import Area, Config, LayerConfig, Quality
from geoload.config.schema import AreaSchema, ConfigSchema, LayerSchema, QualitySchema


@pytest.mark.parametrize(
    ("schema", "model"),
    [(ConfigSchema, Config), (LayerSchema, LayerConfig), (QualitySchema, Quality), (AreaSchema, Area)],
)
def test_schema_has_the_keys_and_defaults_of_its_dataclass(schema, model):
    """A source without a config file gets the defaults of the dataclass, and a config file those of the schema."""
    expected = {
        field.name: field.default if field.default_factory is MISSING else field.default_factory()
        for field in fields(model)
        if field.name != "explicit_keys"
    }
    actual = {name: MISSING if field.is_required() else field.default for name, field in schema.model_fields.items()}
    assert actual == expected


def test_nested_schemas_convert_to_dataclasses():
    layer = {"files": "*.tif", "quality": {"band": "SCL", "drop": "3"}}
    document = {"layers": {"image": layer}, "split": {"train": "1", "val": {"area": "val.gpkg"}}}
    expected_layer = LayerConfig(
        files=["*.tif"], quality=Quality(band="SCL", drop=[3.0]), explicit_keys=frozenset({"files", "quality"})
    )
    expected = Config(layers={"image": expected_layer}, split={"train": "1", "val": Area("val.gpkg")})
    assert ConfigSchema.model_validate(document).to_config() == expected
