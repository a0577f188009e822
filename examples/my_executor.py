"""An executor of your own: one update at a time in the calling thread, as a debugger needs."""

from contextlib import contextmanager

import torch

import v2x_fl
from v2x_fl.common import Compute


class InTurn:
    def choose(self, device, precision):
        """Resolve `auto` by what the workers have."""
        return Compute.choose(device, precision)

    def threads(self, vehicles):
        """For each update. Results repeat bit for bit only at the same number."""
        return 1

    @contextmanager
    def pool(self, threads, device="cpu"):
        """Yield a function that gives work(shared, *job) for each job, in order."""
        before = torch.get_num_threads()
        torch.set_num_threads(threads)
        try:
            yield lambda work, shared, jobs: (work(shared, *job) for job in jobs)
        finally:
            torch.set_num_threads(before)


if __name__ == "__main__":
    run = v2x_fl.train(task="regression", rounds=5, executor=InTurn, out="executor")
    print(run.scores)
