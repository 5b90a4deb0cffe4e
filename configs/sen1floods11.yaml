# Sen1Floods11: optical and radar chips with water masks.
name: sen1floods11
layers:
  image:
    files: "S2/{scene}_S2Hand.tif"  # the files name their own bands
    scale: 0.0001
  radar:
    files: "S1/{scene}_S1Hand.tif"  # in dB
  mask:
    files: "Labels/{scene}_LabelHand.tif"
    classes: [land, water]
    ignore: [-1]
