# BigEarthNet: optical and radar patches with several labels each.
# `python -m examples.bigearthnet_table FOLDER scenes.csv` writes the table from the patches' JSON files.
name: bigearthnet
scenes: scenes.csv
layers:
  image:
    files: "S2/{scene}/{scene}_{band}.tif"
    preset: sentinel-2-l2a
    offset: 0      # made before processing baseline 04.00
    quality: none  # the patches have no SCL
  radar:
    files: "S1/{s1}/{s1}_{band}.tif"  # in dB
    bands: [VV, VH]
