"""The Sen1Floods11 sample, as the examples and other libraries' trainers use it."""


def write_flood_config(copy_shipped_config):
    """Return the shipped config, with the single sample chip divided into training and validation blocks."""
    return copy_shipped_config("sen1floods11", "layers:", "split: {train: 0.7, val: 0.3, block: 128}\nlayers:")
