"""Applying a trained model to scenes, and writing its output as maps."""

import geoload.training  # noqa: F401  # If torch is missing, this raises the error that names the extra.
