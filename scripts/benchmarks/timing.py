import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

COMMAND = Path(sys.executable).with_name("v2x-fl")


def median_s(work, repeats=5):
    """After one call that may compile."""
    work()
    times_s = []
    for _ in range(repeats):
        start_s = time.perf_counter()
        work()
        times_s.append(time.perf_counter() - start_s)
    return statistics.median(times_s)


class Child(NamedTuple):
    last_line: str
    wall_s: float
    peak_gb: float  # of its largest process


def run(*words, kernels=None):
    """`kernels` is the folder of Numba's cache. An empty one makes a cold start."""
    environment = os.environ | ({"NUMBA_CACHE_DIR": str(kernels)} if kernels else {})
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    start_s = time.perf_counter()
    with subprocess.Popen([str(word) for word in words], env=environment, **pipes) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(output)
    return Child(output.splitlines()[-1], time.perf_counter() - start_s, usage.ru_maxrss * 1024e-9)


def row(*cells):
    print(
        "| " + " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells) + " |",
        flush=True,
    )


def heading(*cells):
    row(*cells)
    print("|---" * len(cells) + "|")
