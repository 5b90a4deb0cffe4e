"""Readers and writers of single raster and vector files. `geoload.raster` puts what they read onto a grid."""
