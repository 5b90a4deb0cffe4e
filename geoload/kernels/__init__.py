"""The loops that touch every pixel, compiled by Numba and run without the GIL.

A kernel allocates nothing and checks no bounds. Its Python wrapper validates the arguments and provides all memory.
"""
