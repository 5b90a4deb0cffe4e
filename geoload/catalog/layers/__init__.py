"""Construction of each layer's products and decode options from its raster or vector files."""
