"""On real Ray. Every client is a process of its own, because Ray reads its settings on import."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support import in_a_process, oracle, results, succeed

import v2x_fl

pytestmark = pytest.mark.usefixtures("unrendered_reports")

NOWHERE = "http://127.0.0.1:1"
ENVIRONMENT = os.environ | {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # binds to loopback
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(),
    "RAY_worker_niceness": "0",  # or any test beside them starves the workers
    "RAY_USAGE_STATS_ENABLED": "0",
    # Even so, Ray would report that its reports are off, and ask which cloud it is on.
    "RAY_USAGE_STATS_REPORT_URL": NOWHERE,
    "http_proxy": NOWHERE,
    "https_proxy": NOWHERE,
    "no_proxy": "127.0.0.1,localhost",
    "PYTHONPATH": str(Path(__file__).parent),
}
FRAGILE = ["train", "task=regression", "task._target_=ray_plugins.Fragile", "rounds=3"]
FRAGILE += ["vehicles_per_round=9", "executor.threads_per_update=1", "link.power_dbm=-50"]


def free_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        return unused.getsockname()[1]


@pytest.fixture(scope="module")
def cluster():
    """The options for two nodes of one CPU each. `ray start` would not keep both on loopback."""
    oracle("ray")
    code = """if True:
        import sys
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        for _ in range(2):
            cluster.add_node(num_cpus=1, num_gpus=0, include_dashboard=False)
        print(cluster.address, flush=True)
        sys.stdin.read()
        cluster.shutdown()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        environment = ENVIRONMENT | {"RAY_TMPDIR": folder}
        with subprocess.Popen([sys.executable, "-c", code], env=environment, **pipes) as nodes:
            address = nodes.stdout.readline().strip()
            assert address.startswith("127.0.0.1:")
            yield ["executor=ray", f"executor.address={address}"]
            nodes.communicate(timeout=60)


def test_two_nodes_train_and_score_as_threads_do(cluster, smoke_data, tmp_path):
    words = ["run", "experiment=smoke", "device=cpu", "eval_every=2", f"data={smoke_data}"]
    succeed(*words, "executor.threads_per_update=1", f"out={tmp_path}/local")
    in_a_process(*words, *cluster, f"out={tmp_path}/ray", env=ENVIRONMENT)
    assert results(tmp_path / "ray") == results(tmp_path / "local")


def test_two_nodes_label_as_threads_do(cluster, platoon_data, tmp_path):
    words = ["train", "experiment=smoke", "device=cpu", f"data={platoon_data}", "labels=self"]
    words += ["keep_labels=0", "labelling.min_score=0.15", "executor.threads_per_update=1"]
    succeed(*words, f"out={tmp_path}/local")
    in_a_process(*words, *cluster, f"out={tmp_path}/ray", env=ENVIRONMENT)
    assert results(tmp_path / "ray") == results(tmp_path / "local")
    assert v2x_fl.open_run(tmp_path / "ray").labels["pass"].max() > 0


def test_killed_workers_change_nothing(cluster, tmp_path, monkeypatch, caplog):
    def train(*words, deaths=0, status=0):
        for number in range(deaths):
            (tmp_path / f"deaths/{number}").touch()
        said = in_a_process(*FRAGILE, *words, status=status, cwd=tmp_path, env=ENVIRONMENT)
        assert not list(tmp_path.glob("deaths/*"))
        return said

    (tmp_path / "deaths").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(Path(__file__).parent)
    succeed(*FRAGILE, "out=calm")
    train(*cluster, "out=retried", deaths=2)
    assert results(tmp_path / "retried") == results(tmp_path / "calm")
    words = [*cluster, "executor.retries=0", "checkpoint_every_s=0", "out=resumed"]
    assert "could not finish a job" in train(*words, deaths=1, status=1)
    succeed(*FRAGILE, "out=resumed")
    assert "Resuming after round" in caplog.text
    assert results(tmp_path / "resumed") == results(tmp_path / "calm")


def test_both_nodes_work_and_what_they_cannot_do_is_named(cluster, smoke_data, tmp_path):
    code = """if True:
        import json, pathlib, sys, time
        from v2x_fl.errors import UserError
        from v2x_fl.federated.executors import RayExecutor
        from v2x_fl.kitti.folder import open_fleet

        def node(shared):
            import ray
            time.sleep(0.5)
            return ray.get_runtime_context().get_node_id()

        class Edited:  # between leaving here and arriving there
            def __reduce__(self):
                return pathlib.Path.write_text, (folder.path("label_2", "000001"), "")

        def outcome(threads, device="cpu", shared=None, jobs=1):
            try:
                with RayExecutor(address=sys.argv[1]).pool(threads, device) as parallel_map:
                    return len(set(parallel_map(node, shared, [()] * jobs)))
            except UserError as error:
                return str(error)

        (folder,) = open_fleet(pathlib.Path(sys.argv[2]))
        other_data = outcome(1, shared=[Edited(), folder])
        print(json.dumps([outcome(1, jobs=24), outcome(2), outcome(1, "cuda"), other_data]))
    """
    data = shutil.copytree(smoke_data / "vehicle_0", tmp_path / "car")
    command = [sys.executable, "-c", code, cluster[1].partition("=")[2], data]
    printed = subprocess.check_output(command, env=ENVIRONMENT, timeout=200).splitlines()[-1]
    nodes, cpus, gpus, other_data = json.loads(printed)
    assert nodes == 2
    assert "needs 2 CPUs and 0 GPUs on one Ray node" in cpus
    assert "needs 1 CPUs and 1 GPUs on one Ray node" in gpus
    assert "holds other frames" in other_data


def test_a_local_instance_is_on_loopback_and_shares_out_its_gpus():
    """The GPUs are only declared to Ray, and torch's calls are recorded."""
    oracle("ray")
    code = """if True:
        import json, os, torch
        from v2x_fl.federated.executors import RayExecutor
        from v2x_fl.federated.executors.ray import _use_granted_gpu

        def granted(shared):
            import ray
            resources = ray.get_runtime_context().get_assigned_resources()
            return ray.util.get_node_ip_address(), resources

        def chosen(shared):
            import ray
            from unittest.mock import patch
            with patch.object(torch, "cuda") as cuda:
                _use_granted_gpu()
            (granted,) = ray.get_runtime_context().get_accelerator_ids()["GPU"]
            return os.environ["CUDA_VISIBLE_DEVICES"], granted, cuda.set_device.call_args.args[0]

        with RayExecutor().pool(1, "cuda") as parallel_map:
            moves = sorted(set(parallel_map(chosen, None, [()] * 8)))
        with RayExecutor(gpus_per_update=0.25).pool(1, "cuda") as parallel_map:
            print(json.dumps([moves, next(parallel_map(granted, None, [()]))]))
    """
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        gpus = {"RAY_OVERRIDE_RESOURCES": '{"GPU": 2}', "CUDA_VISIBLE_DEVICES": "5,3"}
        environment = ENVIRONMENT | gpus | {"RAY_TMPDIR": folder}
        printed = subprocess.check_output(
            [sys.executable, "-c", code], env=environment, timeout=200
        )
    moves, fraction = json.loads(printed.splitlines()[-1])
    assert moves == [["5,3", "3", 1], ["5,3", "5", 0]]  # a kept worker moves to each GPU
    assert fraction == ["127.0.0.1", {"CPU": 1, "GPU": 0.25}]


def test_an_address_where_nothing_answers_is_refused_at_once(tmp_path):
    oracle("ray")
    words = ["executor=ray", f"executor.address=127.0.0.1:{free_port()}"]
    said = in_a_process("run", *words, status=1, cwd=tmp_path, env=ENVIRONMENT)
    assert "no Ray cluster answers" in said
    assert not list(tmp_path.iterdir())
