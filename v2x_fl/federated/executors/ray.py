"""Run the vehicles' work as Ray tasks, on an instance of our own or on a cluster."""

import logging
import os
import pickle
import secrets
import signal
import socket
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from typing import Annotated, Any

import torch
from pydantic import Field

from v2x_fl.common.compute import Compute
from v2x_fl.common.extras import require
from v2x_fl.common.jobs import Jobs, Map, Work
from v2x_fl.common.memory import REUSING_ENVIRONMENT
from v2x_fl.common.settings import Count, Device, Positive, PositiveCount, Precision, Settings
from v2x_fl.errors import UserError
from v2x_fl.federated.executors.interface import prefetched
from v2x_fl.federated.executors.local import using_threads

_CONNECT_S = 5
# Even with its reports off, Ray asks the clouds' metadata addresses where it runs.
_WITHOUT_HTTP = {"http_proxy": "http://127.0.0.1:1", "no_proxy": "127.0.0.1,localhost"}
# CUDA reads which GPUs are visible only once, so a kept worker would stay on its first.
_SEES_ALL_GPUS = {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}
_shared_by_key: dict[str, Any] = {}  # on a worker: what its jobs share, by key


class RayExecutor(Settings):
    """The executor that runs vehicles as Ray tasks, on this machine or on a cluster.

    Ray starts at first use, and lasts as long as the process, so a sweep's jobs share it.

    Attributes:
        address: a cluster's HOST:PORT. None starts an instance on this machine.
        threads_per_update: of one vehicle's work. None shares the CPUs out.
        gpus_per_update: the share of a GPU that one vehicle takes, where the device is cuda.
        retries: of a job whose worker died.
    """

    address: str | None = None
    threads_per_update: PositiveCount | None = None
    gpus_per_update: Annotated[Positive, Field(le=1)] = 1.0
    retries: Count = 3

    def choose(self, device: Device, precision: Precision) -> Compute:
        """Resolve `auto` on a worker, which has a GPU if any node does."""
        if device == "auto":
            device = "cuda" if any("GPU" in node for node in self._nodes()) else "cpu"
        with self.pool(self.threads_per_update or 1, device) as parallel_map:
            return next(parallel_map(Compute.choose, device, [(precision,)]))

    def threads(self, vehicles: int) -> int:
        """`threads_per_update`, or else each vehicle's share of the CPUs, within one node."""
        cpus = [int(node.get("CPU", 0)) for node in self._nodes()]
        return self.threads_per_update or max(min(sum(cpus) // vehicles, max(cpus)), 1)

    @contextmanager
    def pool(self, threads: int, device: str = "cpu") -> Iterator[Map]:
        """A map over Ray tasks of this many CPUs. What its jobs share is sent only once."""
        ray, gpus = _connected(self.address), self.gpus_per_update * (device == "cuda")
        # A worker that is kept (max_calls=0) keeps its compiled kernels and the shared part.
        kept = {"max_calls": 0} | ({"runtime_env": {"env_vars": _SEES_ALL_GPUS}} if gpus else {})
        task = ray.remote(num_cpus=threads, num_gpus=gpus, max_retries=self.retries, **kept)
        remote, workers = task(_run), self._workers(threads, gpus)
        sent: dict[int, tuple[Any, str, Any]] = {}

        def start(work: Work, shared: Any, job: tuple[Any, ...]) -> Any:
            if id(shared) not in sent:
                sent.clear()  # jobs under way hold what they need
                sent[id(shared)] = shared, uuid.uuid4().hex, ray.put(ray.cloudpickle.dumps(shared))
            _, key, stored = sent[id(shared)]
            # As bytes, because the arrays that Ray itself hands over are read-only.
            call = ray.cloudpickle.dumps((work, job))
            return remote.remote(_version(), threads, key, stored, call)

        def on_workers(work: Work, shared: Any, jobs: Jobs) -> Iterator[Any]:
            started = (start(work, shared, job) for job in jobs)
            return (_result(ray, job) for job in prefetched(started, workers))

        # After an error the jobs under way are left to end: cancelling one just then crashes Ray.
        yield on_workers

    def _nodes(self) -> list[dict[str, float]]:
        return [node["Resources"] for node in _connected(self.address).nodes() if node["Alive"]]

    def _workers(self, threads: int, gpus: float) -> int:
        """Ray itself would wait for ever for a node that is large enough."""
        nodes = [(node.get("CPU", 0), node.get("GPU", 0)) for node in self._nodes()]
        fits = [min(c // threads, g * (1 / gpus // 1) if gpus else c) for c, g in nodes]
        if not any(fits):
            raise UserError(
                f"An update needs {threads} CPUs and {gpus:g} GPUs on one Ray node, and the nodes "
                f"have (CPUs, GPUs) of {sorted(set(nodes))}. Start a larger node or, for a new "
                "run, change executor.threads_per_update or device."
            )
        return int(sum(fits))


def _run(sender_version: str, threads: int, key: str, shared: bytes, call: bytes) -> Any:
    """On a worker."""
    try:
        if sender_version != _version():
            raise UserError(f"v2x-fl is {_version()}. Install {sender_version} on every node.")
        _use_granted_gpu()
        if key not in _shared_by_key:
            _shared_by_key.clear()
            _shared_by_key[key] = pickle.loads(shared)
        work, job = pickle.loads(call)
        with using_threads(threads):
            return work(_shared_by_key[key], *job)
    except torch.OutOfMemoryError:
        fault = "the GPU is full. Raise executor.gpus_per_update, or lower training.batch_size."
    except (OSError, ImportError) as error:
        fault = f"{error}. Every node needs the data at the same path, and your plug-ins."
    except UserError as error:
        fault = str(error)
    raise UserError(f"On the Ray node {socket.gethostname()}: {fault}")


def _use_granted_gpu() -> None:
    """Ray names it as CUDA_VISIBLE_DEVICES does, and torch by its place in that list."""
    granted = require("ray", "ray").get_runtime_context().get_accelerator_ids().get("GPU")
    if granted and torch.cuda.is_available():
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        index = visible.split(",").index(granted[0]) if visible else int(granted[0])
        if index != torch.cuda.current_device():
            torch.cuda.empty_cache()  # the last GPU's memory is now another job's
            torch.cuda.set_device(index)


def _result(ray: Any, started: Any) -> Any:
    try:
        return ray.get(started)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, UserError):
            raise error.cause from None
        raise
    except ray.exceptions.RayError as error:
        raise UserError(
            f"Ray could not finish a job, even with executor.retries: {error}\n"
            "Run the same command again to carry on."
        ) from None


@cache
def _version() -> str:
    return version("v2x-fl")


@cache
def _connected(address: str | None) -> Any:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if address is None:
        # Read on import. The first binds Ray to loopback, and the token keeps other users out.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex())
    ray = require("ray", "ray")
    if ray.is_initialized():
        raise UserError("Ray is connected already. One process takes one executor.address.")
    options: dict[str, Any] = {"logging_level": logging.WARNING}
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        if address is None:
            with _environment(_WITHOUT_HTTP | REUSING_ENVIRONMENT):
                cpus = torch.get_num_threads()  # cores, as the local executor counts them
                ray.init("local", num_cpus=cpus, include_dashboard=False, **options)
        else:
            host, colon, port = address.removeprefix("ray://").rpartition(":")
            if colon:  # Ray would try for many minutes
                socket.create_connection((host.strip("[]"), int(port)), _CONNECT_S).close()
            ray.init(address, **options)
    except (OSError, ValueError, OverflowError) as error:
        raise UserError(
            f"executor.address={address}: no Ray cluster answers ({error}). Give the HOST:PORT "
            "that `ray start --head` printed, or null for an instance on this machine."
        ) from None
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, on_sigterm)  # Ray's own would skip the command's clean-up
    return ray


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    """For the processes that are started meanwhile."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for key in variables:
            del os.environ[key]
            os.environ.update({key: before[key]} if key in before else {})
