"""The enumerations of the data model.

They are plain assignments, because `typing.get_args`, Typer and the OpenAPI schema must see the literal values.
"""

from typing import Literal

Compression = Literal["none", "lz4", "zstd"]
ValueFormat = Literal["packed", "float32", "float16"]  # "packed" is the stored spelling for raw values.
NormalizationMode = Literal["zscore", "minmax", "percentile", "none", "raw"]
LayerKind = Literal["image", "classes", "values"]
LabelKind = Literal["single", "multi", "regression"]
Resampling = Literal["nearest", "bilinear", "cubic", "lanczos", "average", "mode"]
