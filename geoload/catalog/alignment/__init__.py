"""Alignment of the products of each layer with the grid of each scene."""
