"""The partition of scenes into training, validation and test splits that share no geographic area.

`rules` reads what a config declares, and `partition.compute_splits` turns the rules into regions.
"""
