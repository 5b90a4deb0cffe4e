# EuroSAT: 13-band chips in class folders.
name: eurosat
layers:
  image:
    files: "{label}/{scene}.tif"
    bands: [B01, B02, B03, B04, B05, B06, B07, B08, B09, B10, B11, B12, B8A]  # B8A is stored last
    scale: 0.0001
