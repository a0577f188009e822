"""Training and detection on a second device: an emulated one, and a GPU if there is one."""

import pickle
import warnings
from collections import Counter
from contextlib import contextmanager
from threading import Barrier

import numpy as np
import pytest
import torch
from emulated_gpu import DEVICE, emulated_gpu
from safetensors.torch import load
from support import build, headline, needs_gpu, read_csv, succeed

from v2x_fl.common.compute import CPU, Compute
from v2x_fl.federated import client_states
from v2x_fl.federated.aggregators import Ideal
from v2x_fl.federated.executors import LocalExecutor
from v2x_fl.federated.executors.local import using_threads
from v2x_fl.federated.rounds import Federation
from v2x_fl.kitti.folder import open_fleet
from v2x_fl.tasks.interface import LocalUpdate

NEAR = ["model.x_m=[0,25.6]", "model.y_m=[-6.4,6.4]"]
DETECTORS = {
    "second": ["model=second", "training=paper", *NEAR],
    "second_small": ["model=second_small", *NEAR],
    "pointpillars": ["model=pointpillars", "training=paper", *NEAR],
    "pointpillars_small": ["model=pointpillars_small", *NEAR],
}


@contextmanager
def real_gpu():
    """torch itself reports each wait. The counts are ready after the block."""
    counts = Counter()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield counts
        finally:
            torch.cuda.set_sync_debug_mode("default")
    counts["waits"] = sum("called a synchronizing" in str(own.message) for own in caught)


DEVICES = [
    pytest.param(DEVICE.type, emulated_gpu, id="emulated"),
    pytest.param("cuda", real_gpu, id="cuda", marks=needs_gpu),
]


class Momentum:
    """A task whose optimiser has a state."""

    def __init__(self, task):
        self.samples, self.make_model = task.samples, task.make_model

    def make_optimiser(self, model):
        return torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)

    def train(self, vehicle, model, optimiser, progress, rng):
        sum((own - rng.random()).square().sum() for own in model.parameters()).backward()
        optimiser.step()
        return LocalUpdate(1, 0.0)


def federation_of(data, compute, *overrides):
    task = build("task", "experiment=smoke", "check_data=false", *overrides)
    return Federation(task.open(data / "vehicle_0", compute), Ideal(), 100, 0, compute=compute)


@pytest.mark.parametrize(("device", "counting"), DEVICES)
def test_waits_and_copies_are_counted(device, counting):
    with counting() as counts:
        x = torch.arange(4.0).to(device)
        assert x[x > x.new_tensor([1.5])].sum().item() == 5
        assert x.cpu().tolist() == [0, 1, 2, 3]
        with pytest.raises(RuntimeError, match="two devices"):
            x + torch.ones(4)
    assert counts["waits"] == 5


@pytest.mark.parametrize(("device", "counting"), DEVICES)
@pytest.mark.parametrize("detector", DETECTORS)
def test_a_step_waits_eight_times_at_most_and_learns_as_on_the_cpu(
    detector, device, counting, smoke_data, monkeypatch
):
    options = *DETECTORS[detector], "training.steps=1", "training.learning_rate=1e-5"
    on_cpu, on_device = (
        federation_of(smoke_data, compute, *options)
        for compute in (CPU, Compute(device, "float32"))
    )
    on_cpu.run_round(), on_cpu.run_round()
    with counting():
        on_device.run_round()  # which also copies the constants
    with counting() as whole:
        on_device.run_round()
    losses = ([row["loss"] for row in own.log] for own in (on_cpu, on_device))
    np.testing.assert_allclose(*losses, rtol=0.02)

    monkeypatch.setattr(on_device.task, "train", lambda *_: LocalUpdate(1, 0.0))
    with counting() as update:
        on_device.run_round()
    assert update["waits"] <= 2
    assert update["copies"] <= 10
    assert whole["waits"] - update["waits"] <= 8


@pytest.mark.parametrize(("device", "counting"), DEVICES)
@pytest.mark.parametrize("detector", DETECTORS)
def test_detections_are_those_of_the_cpu(detector, device, counting, smoke_data):
    options = "model.min_score=0", "training.learning_rate=1e-4"
    (federation := federation_of(smoke_data, CPU, *DETECTORS[detector], *options)).run_round()
    (model,), scan = federation.models(), open_fleet(smoke_data)[0].scan("000002")
    with counting():
        twin = Compute(device, "float32").copy_of(model)
        found, _ = twin.detect(scan), twin.detect(scan[:0])
    expected = model.detect(scan)
    np.testing.assert_allclose(found.scores[:3], expected.scores[:3], rtol=1e-3)
    np.testing.assert_allclose(found.boxes[0], expected.boxes[0], atol=0.01)


@pytest.mark.parametrize(("device", "counting"), DEVICES)
def test_optimisers_stay_on_the_device_while_they_fit(device, counting, monkeypatch):
    waits, states = [], []
    for room_bytes in (1 << 30, 0):
        monkeypatch.setattr(client_states, "_MOST_ON_DEVICE_BYTES", room_bytes)
        task = Momentum(build("task", "task=regression").open(None, CPU))
        with counting():
            federation = Federation(task, Ideal(), 3, 0, compute=Compute(device, "float32"))
            federation.run_round()
        with counting() as counts:
            federation.run_round()
        with counting():
            states.append(pickle.loads(pickle.dumps(federation.client_states[1])))
        waits.append(counts["waits"])
    assert waits[1] - waits[0] == len(task.samples)
    assert states[0] == states[1]
    assert len(load(states[0])) > 1


@needs_gpu
def test_vehicles_have_their_own_streams():
    together = Barrier(2)

    def stream(_):
        together.wait(30)
        return torch.cuda.current_stream()

    with using_threads(2), LocalExecutor().pool(1, "cuda") as parallel_map:
        streams = list(parallel_map(stream, None, [(), ()]))
    assert len({*streams, torch.cuda.current_stream()}) == 3


@needs_gpu
@pytest.mark.parametrize("options", [[], ["local_norm=true", "algorithm=fedprox"]])
def test_a_run_trains_carries_on_and_is_scored_on_a_gpu(options, smoke_data, tmp_path):
    command = ["run", "experiment=smoke", f"data={smoke_data}", "precision=float32", *options]
    for device in ("cpu", "cuda"):
        for rounds in (2, 3):
            succeed(*command, f"rounds={rounds}", f"device={device}", f"out={tmp_path / device}")
    on_cpu, on_gpu = (
        np.mean([float(row["loss"]) for row in read_csv(tmp_path / device / "rounds.csv")[-4:]])
        for device in ("cpu", "cuda")
    )
    assert on_gpu == pytest.approx(on_cpu, rel=0.1)
    assert list(headline(tmp_path / "cuda")) == list(headline(tmp_path / "cpu"))
