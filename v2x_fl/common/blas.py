"""Keep NumPy's and SciPy's linear algebra on one core."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  # loads SciPy's own BLAS, which Numba's kernels call too
from threadpoolctl import ThreadpoolController


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Also a decorator. On our small matrices their thread pools only spin beside each other."""
    with _libraries().limit(limits=1):
        yield


@cache
def _libraries() -> Any:
    return ThreadpoolController().select(user_api="blas")
