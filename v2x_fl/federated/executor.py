"""Run the vehicles' work side by side."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol, TypeVar, runtime_checkable

import torch

from v2x_fl.blas import one_blas_thread
from v2x_fl.compute import Compute, Device, Precision
from v2x_fl.errors import UserError
from v2x_fl.settings import PositiveCount, Settings

Work = Callable[..., Any]
Jobs = Iterable[tuple[Any, ...]]
# Gives work(shared, *job) for each job, in order. Jobs are drawn only as workers come free.
Map = Callable[[Work, Any, Jobs], Iterator[Any]]
_Pending = TypeVar("_Pending")


@runtime_checkable
class Executor(Protocol):
    def choose(self, device: Device, precision: Precision) -> Compute:
        """By what the workers have."""
        ...

    def threads(self, vehicles: int) -> int:
        """For each update."""
        ...

    def pool(self, threads: int, device: str = "cpu") -> AbstractContextManager[Map]: ...


class LocalExecutor(Settings):
    """Threads of one process. A core for each vehicle is faster than all cores on each in turn."""

    threads_per_update: PositiveCount | None = None  # None shares the cores out

    def choose(self, device: Device, precision: Precision) -> Compute:
        return Compute.choose(device, precision)

    def threads(self, vehicles: int) -> int:
        return self.threads_per_update or max(torch.get_num_threads() // vehicles, 1)

    @contextmanager
    def pool(self, threads: int, device: str = "cpu") -> Iterator[Map]:
        cores = torch.get_num_threads()
        pool = ThreadPoolExecutor(workers := max(cores // threads, 1))

        def side_by_side(work: Work, shared: Any, jobs: Jobs) -> Iterator[Any]:
            started = (pool.submit(work, shared, *job) for job in jobs)
            return map(Future.result, kept_ahead(started, workers))

        try:
            with using_threads(threads):
                # A lone worker would start a second OpenMP team, which slows both by a third.
                yield side_by_side if workers > 1 else in_turn
        except torch.OutOfMemoryError:
            raise UserError(
                f"The GPU ran out of memory with up to {workers} vehicles at once. Raise "
                f"executor.threads_per_update, as far as {cores}, or lower training.batch_size."
            ) from None
        finally:
            pool.shutdown(cancel_futures=True)


def in_turn(work: Work, shared: Any, jobs: Jobs) -> Iterator[Any]:
    return (work(shared, *job) for job in jobs)


def kept_ahead(started: Iterator[_Pending], workers: int) -> Iterator[_Pending]:
    """Start enough jobs that no worker waits, but not all: each holds a vehicle's whole state."""
    waiting: deque[_Pending] = deque()
    for job in started:
        waiting.append(job)
        if len(waiting) >= 2 * workers:
            yield waiting.popleft()
    while waiting:
        yield waiting.popleft()


@contextmanager
def using_threads(threads: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)  # new threads inherit it
    try:
        with one_blas_thread():
            yield
    finally:
        torch.set_num_threads(before)
