# A static STAC collection of Planet's imagery after Hurricane Harvey.
name: harvey
layers:
  image:
    stac: collection.json
    assets: ["visual|mosaic"]
    bands: [R, G, B]
    nodata: 0  # the black collars are not tagged
