# A Landsat 7 image, and a coarser elevation model that joins it by footprint.
name: olinda
layers:
  image:
    files: L7_ETMs.tif
    bands: [B1, B2, B3, B4, B5, B7]
  dem:
    files: olinda_dem_utm25s.tif
    bands: [elevation]
