"""Helpers that the tests share."""

import csv
import importlib
import json
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hydra.utils import instantiate
from omegaconf import open_dict

from v2x_fl.cli.main import main
from v2x_fl.pipeline.config import Request
from v2x_fl.wireless.channels import Rayleigh, Scene
from v2x_fl.wireless.link import Link

REAL_DATA = Path(os.environ.get("V2X_FL_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))

SMOKE = ["experiment=smoke", "device=cpu"]
# A quarter of the points. Most tests only need a run, and its time goes with them.
THIN_SCANS = ["scenario.lidar.channels=32", "scenario.lidar.azimuth_step_deg=0.4"]

needs_gpu = pytest.mark.skipif("not __import__('torch').cuda.is_available()", reason="no GPU")


def real(name):
    """Other people's files, which the repository does not hold."""
    if not (REAL_DATA / name).exists():
        pytest.skip(f"no {name} in $V2X_FL_TEST_DATA")
    return REAL_DATA / name


def oracle(module):
    """An optional library to compare with. CI must have them all."""
    if os.environ.get("CI"):
        return importlib.import_module(module)
    return pytest.importorskip(module, exc_type=ImportError)


def build(key, *overrides):
    """What conf/ makes of one top-level key."""
    return instantiate(_composed(overrides)[key], _convert_="all")


@cache
def _composed(overrides):
    config = Request("run", overrides).compose()
    with open_dict(config):
        del config.training.proximal_mu  # the options turn it into an algorithm
    return config


def succeed(*words):
    assert main([str(word) for word in words]) == 0


def in_a_process(*words, status=0, **options):
    """The installed command. Returns what it wrote to stderr."""
    command = [Path(sys.executable).with_name("v2x-fl"), *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=400, **options)
    assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stderr
    return done.stderr


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def results(run):
    """All that must repeat, bit for bit."""
    files = {
        path.relative_to(run): path.read_bytes()
        for path in run.rglob("*")
        if path.is_file()
        and path.name not in ("config.yaml", "rounds.csv", "report.html", "run.json")
        and "checkpoints" not in path.parts
    }
    return files, [row | {"train_s": ""} for row in read_csv(run / "rounds.csv")]


def state(folder, frame_id):
    return json.loads(folder.path("state", frame_id).read_text())


def headline(folder):
    wanted = {
        "class": "Car",
        "metric": "3d",
        "iou": "0.5",
        "difficulty": "all",
        "recall_points": "40",
    }
    return {
        row["vehicle"]: row for row in read_csv(folder / "ap.csv") if wanted.items() <= row.items()
    }


def random_boxes(rng, count, spread_m=3.0):
    centres, sizes = rng.uniform(-spread_m, spread_m, (count, 3)), rng.uniform(0.5, 5, (count, 3))
    return np.column_stack([centres, sizes, rng.uniform(-np.pi, np.pi, count)])


def draw_problem(antennas, vehicles, seed=0, weights=None, spread_db=0, **link):
    channel = Rayleigh(spread_db=spread_db)
    h, g, _, _ = channel(Scene(1, vehicles, antennas), np.random.default_rng(seed))
    return Link(antennas=antennas, **link).problem(h, g, weights)


def documented_code(page, heading):
    """The code blocks under one heading of a page of the docs."""
    text = (Path(__file__).parents[1] / "docs" / page).read_text(encoding="utf-8")
    section = text.split(f"## {heading}\n")[1].split("\n## ")[0]
    return [block.partition("\n")[2] for block in section.split("```")[1::2]]


def program(name):
    """A program to test with. CI must have them all."""
    if not (path := shutil.which(name)) and not os.environ.get("CI"):
        pytest.skip(f"no {name} on the PATH")
    return path or name
