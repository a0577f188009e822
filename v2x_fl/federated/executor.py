"""Run the vehicles' work side by side."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import torch

from v2x_fl.blas import one_blas_thread
from v2x_fl.errors import UserError
from v2x_fl.settings import PositiveCount, Settings

Map = Callable[[Callable[[Any], Any], Sequence[Any]], Iterator[Any]]


class LocalExecutor(Settings):
    """Threads of one process. A core for each vehicle is faster than all cores on each in turn."""

    threads_per_update: PositiveCount | None  # None shares the cores out

    def threads(self, vehicles: int) -> int:
        return self.threads_per_update or max(torch.get_num_threads() // vehicles, 1)

    @contextmanager
    def pool(self, threads: int) -> Iterator[Map]:
        cores = torch.get_num_threads()
        torch.set_num_threads(threads)  # new threads inherit it
        pool = ThreadPoolExecutor(workers := max(cores // threads, 1))
        try:
            with one_blas_thread():
                # A lone worker would start a second OpenMP team, which slows both by a third.
                yield pool.map if workers > 1 else map
        except torch.OutOfMemoryError:
            raise UserError(
                f"The GPU ran out of memory with up to {workers} vehicles at once. Raise "
                f"executor.threads_per_update, as far as {cores}, or lower training.batch_size."
            ) from None
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(cores)
