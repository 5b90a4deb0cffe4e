"""Writing vector files for tests."""

import numpy as np
import pyogrio
import shapely


def write_features(path, geometries, crs="EPSG:32633", **columns):
    """Write shapely `geometries` in the format of the suffix of `path`, with one attribute for each keyword."""
    fields = [np.array(values) for values in columns.values()]
    fields = [field.astype(object) if field.dtype.kind == "U" else field for field in fields]
    pyogrio.raw.write(path, shapely.to_wkb(geometries), fields, list(columns), crs=crs, geometry_type="Unknown")
    return path
