"""Run the vehicles' work in threads of this process."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import torch

from v2x_fl.common.blas import one_blas_thread
from v2x_fl.common.compute import Compute
from v2x_fl.common.jobs import Jobs, Map, Work
from v2x_fl.common.settings import Device, PositiveCount, Precision, Settings
from v2x_fl.errors import UserError
from v2x_fl.federated.executors.interface import in_turn, prefetched


class LocalExecutor(Settings):
    """The executor that runs vehicles in threads of this process.

    A core for each vehicle is faster than all cores on each in turn.

    Attributes:
        threads_per_update: of one vehicle's work. None shares the cores out.
    """

    threads_per_update: PositiveCount | None = None

    def choose(self, device: Device, precision: Precision) -> Compute:
        """Resolve `auto` by this machine's GPU and CPU."""
        return Compute.choose(device, precision)

    def threads(self, vehicles: int) -> int:
        """`threads_per_update`, or else each vehicle's share of torch's threads."""
        return self.threads_per_update or max(torch.get_num_threads() // vehicles, 1)

    @contextmanager
    def pool(self, threads: int, device: str = "cpu") -> Iterator[Map]:
        """A map over as many workers of this many threads as the cores hold."""
        cores = torch.get_num_threads()
        workers = max(cores // threads, 1)
        pool = ThreadPoolExecutor(workers, initializer=_own_stream if device == "cuda" else None)

        def side_by_side(work: Work, shared: Any, jobs: Jobs) -> Iterator[Any]:
            started = (pool.submit(work, shared, *job) for job in jobs)
            return map(Future.result, prefetched(started, workers))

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


def _own_stream() -> None:
    """On the default stream, a vehicle that waits for the GPU would wait for all the others."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())  # for whatever the task has put there
    torch.cuda.set_stream(stream)


@contextmanager
def using_threads(threads: int) -> Iterator[None]:
    """Give torch this many threads, and BLAS one, within a `with` block."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)  # new threads inherit it
    try:
        with one_blas_thread():
            yield
    finally:
        torch.set_num_threads(before)
