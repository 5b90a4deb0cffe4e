"""Type aliases for arrays, shapes and paths."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type IntArray = NDArray[np.int64]
type FloatArray = NDArray[np.float64]
type Shape = tuple[int, int]  # height, width
PathLike = str | os.PathLike[str]  # This is no `type` statement, so that `help` shows its members.
