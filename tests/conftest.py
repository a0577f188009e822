import os
import tempfile

import pytest
from support import succeed

# CARLA's client caches a server's files, by default in the home folder. It reads this on import.
_CARLA_CACHE = tempfile.TemporaryDirectory()
os.environ["CARLA_CACHE_DIR"] = _CARLA_CACHE.name


@pytest.fixture(scope="session")
def smoke_run(tmp_path_factory):
    """A finished run with its data. Tests must not change it."""
    out = tmp_path_factory.mktemp("smoke")
    succeed("run", "experiment=smoke", "device=cpu", f"out={out}")
    return out


@pytest.fixture(scope="session")
def smoke_data(smoke_run):
    return smoke_run / "data"


@pytest.fixture
def one_thread():
    """spconv's sums are wrong on a CPU with more."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
