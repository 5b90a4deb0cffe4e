"""Assembling batches on a CUDA device.

The threads of a stream copy raw pixels to the device (`staging`) or find them there (`tile_cache`), and launch one
Triton `kernel` for each layer (`readers`). `output` orders that work with the training loop's. Under Triton's
interpreter, all of it also runs with the CPU as the device.
"""
