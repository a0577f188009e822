"""What the rounds need of a way to run the vehicles' work side by side."""

from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from v2x_fl.common.jobs import Jobs, Map, Work
from v2x_fl.common.settings import Device, Precision

if TYPE_CHECKING:
    from v2x_fl.common.compute import Compute


@runtime_checkable
class Executor(Protocol):
    """Where local updates and evaluations run."""

    def choose(self, device: Device, precision: Precision) -> "Compute":
        """Resolve `auto` by what the workers have."""
        ...

    def threads(self, vehicles: int) -> int:
        """How many threads each update gets, when this many vehicles train in a round."""
        ...

    def pool(self, threads: int, device: str = "cpu") -> AbstractContextManager[Map]:
        """Workers with this many threads each, as a map over jobs."""
        ...


def in_turn(work: Work, shared: Any, jobs: Jobs) -> Iterator[Any]:
    """The `Map` that runs its jobs one after another, in the calling thread."""
    return (work(shared, *job) for job in jobs)


def prefetched[Pending](started: Iterator[Pending], workers: int) -> Iterator[Pending]:
    """Yield jobs in order, with up to twice as many started as there are workers.

    No worker then waits, and memory stays bounded, though each job holds a vehicle's whole state.
    """
    waiting: deque[Pending] = deque()
    for job in started:
        waiting.append(job)
        if len(waiting) >= 2 * workers:
            yield waiting.popleft()
    while waiting:
        yield waiting.popleft()
