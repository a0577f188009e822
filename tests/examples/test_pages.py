"""The docs' own code runs, and the site is whole and loads nothing from other hosts."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import documented_code, oracle, succeed

import v2x_fl

pytestmark = pytest.mark.usefixtures("unrendered_reports")

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_python_page_trains_compares_and_draws():
    names = {}
    for heading in ("Train and score", "Frames and boxes"):
        exec(*documented_code("python.md", heading), names)
    assert list(names["report"].summary["settings"]) == ["aggregator=none", "aggregator=aircomp"]
    assert names["boxes_world"].shape == names["frame"].boxes.shape
    assert Path("fleet.png").read_bytes().startswith(b"\x89PNG")
    # The README's call is the same, so it finds this run finished.
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    exec(readme.split("```python\n")[1].split("```")[0], again := {})
    assert again["run"].headline.equals(names["run"].headline)


def test_the_documented_algorithm_plugs_in_both_ways(monkeypatch):
    code, config = documented_code("extending.md", "Plugging one in")
    Path("cautious.py").write_text(code, encoding="utf-8")
    Path("my_conf/algorithm").mkdir(parents=True)
    Path("my_conf/algorithm/cautious.yaml").write_text(config, encoding="utf-8")
    monkeypatch.syspath_prepend(Path.cwd())
    import cautious

    assert cautious.report.summary["difference"][1] > 0  # smaller steps leave a higher loss
    words = "task=regression", "rounds=5", "algorithm=cautious", "algorithm.step=0.2"
    succeed("train", "--config-dir", "my_conf", *words, "out=yaml")
    assert v2x_fl.open_run("yaml").scores.equals(cautious.mine.scores)


def test_the_documented_experiment_sets_its_options():
    (config,) = documented_code("troubleshooting.md", "Your own YAML files")
    Path("my_conf/experiment").mkdir(parents=True)
    Path("my_conf/experiment/weak.yaml").write_text(config, encoding="utf-8")
    record = v2x_fl.train(config_dir="my_conf", experiment="weak", task="regression").record
    assert (record.rounds, record.setting("link.power_dbm")) == (3, -50)
    assert (record.setting("solver.most_starts"), record.setting("training.steps")) == (16, 2)


def test_a_run_repeats_with_one_change_on_its_own_frames(smoke_run):
    stored = "--config-dir", smoke_run, "--config-name", "config"
    succeed("train", *stored, "rounds=1", f"data={smoke_run}/data", "out=new")
    old, new = (v2x_fl.open_run(path).record for path in (smoke_run, "new"))
    assert (new.settings, new.fingerprint) == (old.settings | {"rounds": 1}, old.fingerprint)


def test_the_documented_vehicle_file_is_obeyed(smoke_data):
    (stated,) = documented_code("data.md", "Your own KITTI folders")
    Path("car").mkdir()
    Path("car/training").symlink_to(smoke_data / "vehicle_0/training")
    Path("car/vehicle.json").write_text(stated, encoding="utf-8")
    assert v2x_fl.open_dataset("car").frames("car")[0].sensor_height_m == 2.1


def test_the_site_has_every_export_and_loads_nothing_from_other_hosts(tmp_path):
    oracle("mkdocstrings")
    build = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    reference = (tmp_path / "reference/v2x_fl.html").read_text(encoding="utf-8")
    assert set(v2x_fl.__all__) <= set(re.findall(r'<h2 id="[\w.]+\.(\w+)"', reference))
    for page in tmp_path.rglob("*.html"):
        text = page.read_text(encoding="utf-8")
        assert not re.findall(r'<(?!a\b)[^>]*(?:src|href)="(?:\w+:)?//[^"]*', text), page
