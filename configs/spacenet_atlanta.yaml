# SpaceNet 4: imagery with building footprints.
name: spacenet
layers:
  image:
    files: "*_PS-RGBNIR_{scene}_clipped.tif"
    bands: [R, G, B]  # the fourth band is alpha
  mask:
    files: "*_geojson_buildings_{scene}.geojson"
    classes: [ground, building]
    burn: 1
