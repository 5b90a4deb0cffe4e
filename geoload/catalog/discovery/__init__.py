"""Discovery of the files of each layer, and of the scene, band and date of each file."""
