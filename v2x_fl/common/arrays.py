"""Array types, and the decorator for compiled loops over them."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.floating[Any]]
ComplexArray = NDArray[np.complexfloating[Any, Any]]
IntArray = NDArray[np.integer[Any]]
BoolArray = NDArray[np.bool_]


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first use. Kernels release the GIL, so vehicles run in parallel as threads."""
    return numba.njit(cache=True, nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
