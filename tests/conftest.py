import fcntl
import gc
import os
import sys
import tempfile
from pathlib import Path

import pytest
from support import SMOKE, THIN_SCANS, succeed

# CARLA's client caches a server's files, by default in the home folder. It reads this on import.
_CARLA_CACHE = tempfile.TemporaryDirectory()
os.environ["CARLA_CACHE_DIR"] = _CARLA_CACHE.name

# Flower reads these on import, and would else call home.
os.environ |= {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}

_PAST_3_12 = sys.version_info >= (3, 13)
collect_ignore_glob = (
    ["data_tools/test_carla*.py", "federated/test_flower.py"] if _PAST_3_12 else []
)


def pytest_collection_finish():
    """Each full collection would walk all that torch and Matplotlib have imported."""
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_runtest_setup(item):
    if _PAST_3_12 and item.get_closest_marker("python312"):
        pytest.skip("scripts/check_package runs it, on Python 3.12")


@pytest.fixture(scope="session")
def smoke_run(tmp_path_factory):
    """A finished run with its data. Tests must not change it."""
    out = tmp_path_factory.mktemp("smoke")
    with Path(__file__).open() as lock:  # so that one worker compiles the kernels, and not both
        fcntl.flock(lock, fcntl.LOCK_EX)
        succeed("run", *SMOKE, *THIN_SCANS, f"out={out}")
    return out


@pytest.fixture(scope="session")
def smoke_data(smoke_run):
    return smoke_run / "data"


@pytest.fixture(scope="session")
def platoon_data(tmp_path_factory):
    """Two vehicles, of which one sees the other. Tests must not change it."""
    out = tmp_path_factory.mktemp("platoon")
    succeed("collect", "experiment=smoke", "scenario=platoon", "scenario.vehicles=2", f"out={out}")
    return out


@pytest.fixture(scope="module")
def unrendered_reports(smoke_run):
    """Reports' figures are built but not rendered, which would be half of a small run's time.

    The shared run comes first, so that its report is whole.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("v2x_fl.report.page.encoded", lambda figure, kind: b"")
        yield


@pytest.fixture
def one_thread():
    """spconv's sums are wrong on a CPU with more."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
