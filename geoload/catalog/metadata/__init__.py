"""The bands, scale, offset and nodata of each file, from its header and its product's metadata."""
