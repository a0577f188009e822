"""`model=second` on a GPU, beside a stock SECOND on spconv. It needs spconv's CUDA build.

The network rows do the same work in every form: voxels from a scan on the host, the layers and,
in training, a square loss and fused AdamW. The last rows are all that `train` and `detect` do.
"""

import gc
import runpy
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from support import REAL_DATA, build

from benchmarks.detector import FRAMES, STOCK
from benchmarks.timing import heading, row
from v2x_fl.common.compute import Compute
from v2x_fl.common.memory import reuse_freed_memory
from v2x_fl.federated.executors.local import using_threads
from v2x_fl.kitti.folder import open_fleet

MAX_VOXELS, REPEATS = 16_000, 10


def main(scratch):
    if not torch.cuda.is_available():
        print("There is no GPU.")
        return
    reuse_freed_memory()
    print(torch.cuda.get_device_name(), end="\n\n")
    heading("scans", "code", "train ms", "infer ms", "peak GB")
    with using_threads(4):
        for data in filter(
            lambda own: own.exists(), (REAL_DATA / "kitti", REAL_DATA / "carla_fleet")
        ):
            compare(data.name, open_fleet(data)[0])


def compare(name, folder):
    scans = [folder.labelled_points(i, folder.scan(i)) for i in folder.ids("all")[-FRAMES:]]
    # A barely trained model scores little, so NMS is given all 4,096 candidates instead.
    options = f"model.max_voxels_test={MAX_VOXELS}", "model.min_score=0", "training.split=all"
    compute = Compute.choose("cuda", "bfloat16")
    settings = build("task", "experiment=paper", "training.steps=20", *options)
    task = settings.open(folder.root, compute)
    model, layered = (compute.copy_of(task.make_model()) for _ in range(2))
    layered.config = model.config.model_copy(update={"sparse_backend": "torch"})
    forms = {"stock": stock(False), "stock, float16": stock(True)} if STOCK.exists() else {}
    for form, network, dtype in (
        ("ours", model, torch.bfloat16),
        ("ours, float32", model, torch.float32),
        ("ours, without graphs", layered, torch.bfloat16),
    ):
        forms[form] = network, lambda scan, network=network, dtype=dtype: network([scan], dtype)
    for form, (network, forward) in forms.items():
        torch.backends.cudnn.allow_tf32 = "float32" not in form  # as each runs by default
        row(name, form, *with_peak_gb(network_ms, network, forward, scans))
    for form, network in (("whole step", model), ("whole step, without graphs", layered)):
        row(name, form, *with_peak_gb(whole_step_ms, task, network, scans))


def with_peak_gb(timed, *arguments):
    """In a new thread, so that the row before leaves no graphs. Theirs is reserved memory."""
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    with ThreadPoolExecutor(1) as thread:
        return *thread.submit(timed, *arguments).result(), torch.cuda.max_memory_reserved() / 1e9


def whole_step_ms(task, model, scans):
    optimiser, rng = task.make_optimiser(model), np.random.default_rng(77)
    (vehicle,) = task.samples
    train_ms = median_ms(lambda _: task.train(vehicle, model, optimiser, (0, 0), rng), [0]) / 20
    model.eval()
    return train_ms, median_ms(lambda scan: model.detect(scan, torch.bfloat16), scans)


def stock(halved):
    """`halved` gives it what speeds ours up: 16-bit products, and maps with channels last."""
    code = runpy.run_path(str(STOCK))
    model, bounds_m = code["StockSecond"]().cuda(), [0, -40, -3, 70.4, 40, 1]
    voxelise = code["PointToVoxel"]([0.05, 0.05, 0.1], bounds_m, 4, MAX_VOXELS, 5, torch.device(0))
    for part in list(model.children())[1:] if halved else ():
        part.to(memory_format=torch.channels_last)

    def forward(scan):
        voxels, cells, counts = voxelise(torch.from_numpy(scan).cuda())
        with torch.autocast("cuda", torch.float16, enabled=halved):
            return model(voxels.sum(1) / counts[:, None], torch.nn.functional.pad(cells, (1, 0)))

    return model, forward


def network_ms(model, forward, scans):
    optimiser = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)

    def train(scan):
        sum(output.float().square().mean() for output in forward(scan)).backward()
        optimiser.step()
        optimiser.zero_grad()

    model.train()
    train_ms = median_ms(train, scans)
    model.eval()
    with torch.no_grad():
        return train_ms, median_ms(forward, scans)


def median_ms(work, inputs):
    """After one pass, in which the libraries choose their kernels."""
    times_s = []
    for own in inputs * (1 + REPEATS):
        start_s = time.perf_counter()
        work(own)
        torch.cuda.synchronize()
        times_s.append(time.perf_counter() - start_s)
    return 1e3 * statistics.median(times_s[len(inputs) :])
