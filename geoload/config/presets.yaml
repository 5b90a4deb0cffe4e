# What products do not say in their files. A config's own keys, STAC fields and the files' tags all come first.
#
# band_sets: for one file a band. The set that best fits the files is read, in its order.
# stack: the names of a stacked file's bands, for a product that always has one order.
# scale, offset: by band or glob. `offset_from` finds the offset of the other bands scene by scene.
# saturated: a value that is missing in addition to nodata, whatever the files' tags say.
# common_names: for STAC assets, a band of the product that has the same scale, offset and nodata.
# quality: required, unless the config has its own `quality`.

sentinel-2-l1c:
  band_sets: [[B01, B02, B03, B04, B05, B06, B07, B08, B8A, B09, B10, B11, B12]]
  scale: {"*": 0.0001, "QA*": 1}
  offset: {"QA*": 0}
  offset_from: sentinel-2
  nodata: {"*": 0, "QA*": null}
  saturated: {"*": 65535, "QA*": null}

sentinel-2-l2a:
  band_sets: [[B01, B02, B03, B04, B05, B06, B07, B08, B8A, B09, B11, B12]]
  scale: {"*": 0.0001, AOT: 0.001, WVP: 0.001, SCL: 1, "QA*": 1}
  offset: {AOT: 0, WVP: 0, SCL: 0, "QA*": 0}
  offset_from: sentinel-2
  nodata: {"*": 0, "QA*": null}
  saturated: {"*": 65535, "QA*": null}
  quality: {band: SCL, drop: [0, 1, 3, 8, 9, 10]}  # no data, defective, shadow, cloud twice, cirrus

sentinel-1:
  band_sets: [[VV, VH], [HH, HV], [VV], [HH]]
  nodata: {"*": 0}

landsat-c2-l2:
  band_sets:
    - [SR_B1, SR_B2, SR_B3, SR_B4, SR_B5, SR_B6, SR_B7, ST_B10]  # Landsat 8 and 9
    - [SR_B1, SR_B2, SR_B3, SR_B4, SR_B5, SR_B6, SR_B7]
    - [SR_B1, SR_B2, SR_B3, SR_B4, SR_B5, SR_B7, ST_B6]  # Landsat 4, 5 and 7
    - [SR_B1, SR_B2, SR_B3, SR_B4, SR_B5, SR_B7]
  common_names:
    {coastal: SR_B1, blue: SR_B2, green: SR_B3, red: SR_B4, nir08: SR_B5, swir16: SR_B6, swir22: SR_B7,
     lwir11: ST_B10, lwir: ST_B6}
  scale: {"SR_B*": 2.75e-5, "ST_B*": 0.00341802}
  offset: {"SR_B*": -0.2, "ST_B*": 149.0}
  nodata: {"S?_B*": 0}
  quality: {band: QA_PIXEL, bits: [0, 1, 2, 3, 4]}  # fill, dilated cloud, cirrus, cloud, shadow

hls:
  band_sets:
    - [B01, B02, B03, B04, B05, B06, B07, B08, B8A, B09, B10, B11, B12]  # S30
    - [B01, B02, B03, B04, B05, B06, B07, B09, B10, B11]  # L30
  scale: {"*": 0.0001}
  variants:  # where a file's name holds this text
    .L30.: {B10: 0.01, B11: 0.01}  # thermal, in degrees Celsius
  nodata: {"*": -9999}
  quality: {band: Fmask, bits: [1, 2, 3]}  # cloud, beside cloud or shadow, shadow

naip:
  stack: [R, G, B, NIR]  # naming all four keeps near infrared as data where it is tagged alpha
