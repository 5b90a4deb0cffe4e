"""Datasets and streams for PyTorch. Every other package that needs torch imports this one first."""

from geoload.utils.extras import require_extra

with require_extra("torch", "Training and predicting"):
    import torch  # noqa: F401
