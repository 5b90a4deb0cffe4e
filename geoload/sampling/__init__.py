"""Samplers, the order of an epoch, and its partition among ranks. This package does not import torch."""
