"""Split a kernel over the threads that torch has been given."""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from typing import Any

import numba
import torch

from v2x_fl.common.arrays import kernel

MOST_PARTS = 16
# prange counts unsigned, which would compile each kernel a second time.
signed: Callable[[int], int] = numba.int64
_one_at_a_time = threading.Lock()


def parallel_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function with Numba, so that its `prange` loops run on several threads."""
    return numba.njit(cache=True, nogil=True, parallel=True)(function)


def part_count() -> int:
    """How many threads a kernel is split over: torch's number, up to MOST_PARTS."""
    return min(torch.get_num_threads(), MOST_PARTS, numba.config.NUMBA_NUM_THREADS)


@kernel
def share(part: int, parts: int, count: int) -> tuple[int, int]:
    """The first of `count` things that this part takes, and the end."""
    return count * part // parts, count * (part + 1) // parts


def in_parts(serial: Callable[..., None], parallel: Callable[..., None], *arguments: Any) -> None:
    """Run a kernel on `part_count()` threads.

    `serial` takes (part, parts, *arguments), and `parallel` calls it for each part.
    """
    if (parts := part_count()) == 1:
        return serial(0, 1, *arguments)
    with _one_at_a_time if _threading_layer() == "workqueue" else nullcontext():  # not re-entrant
        numba.set_num_threads(parts)
        return parallel(parts, arguments)


@cache
def _threading_layer() -> str:
    """OpenMP first: torch's idle threads spin, and any other pool would fight them for cores."""
    threads = torch.get_num_threads()
    numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]
    numba.get_num_threads()  # starts the layer, which resets torch's count
    torch.set_num_threads(threads)
    return numba.threading_layer()
