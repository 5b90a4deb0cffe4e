"""Transforms for multispectral imagery that torchvision lacks. Each takes a sample, or a batch on any device."""

import geoload.training  # noqa: F401  (Its error names the extra if torch is missing.)
from geoload.transforms.checked import Lambda
from geoload.transforms.collate import pad_collate
from geoload.transforms.spectral import BandDropout, BandGain, BandNoise, OneHot
from geoload.transforms.tracing import trace

__all__ = ["BandDropout", "BandGain", "BandNoise", "Lambda", "OneHot", "pad_collate", "trace"]
