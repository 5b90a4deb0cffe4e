"""Resampling, rasterizing and composing files onto the grid of a scene. `geoload.formats` reads the single files."""
