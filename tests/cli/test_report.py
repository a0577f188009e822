"""report and view."""

import base64
import json
import os
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageColor
from scipy.stats import ttest_rel
from support import headline, oracle, program, read_csv, succeed

from v2x_fl.cli.main import main
from v2x_fl.report.lost_ap import lost_ap_tables
from v2x_fl.report.scenes import fleet_colour
from v2x_fl.runs.compare import differing_keys, read_outcomes

HOSTILE = "<img src=x onerror=document.title=7*6> $a_$ & 50%"


class Parsed(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.sources, self.texts = [], []
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.sources += [value for key, value in attrs if key in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture(scope="module")
def named_run(smoke_data, tmp_path_factory):
    """Scored as it trains, on data whose folder has a hostile name."""
    folder = tmp_path_factory.mktemp("named")
    data = shutil.copytree(smoke_data / "vehicle_0", folder / HOSTILE)
    options = [
        "rounds=3",
        "eval_every=2",
        "model.min_score=0",
        "model.nms_candidates=300",
        "device=cpu",
    ]
    succeed("run", "experiment=smoke", *options, f"data={data}", f"out={folder}/run")
    return folder / "run"


def test_a_runs_page_stands_alone_and_has_every_part(smoke_run):
    page = Parsed((smoke_run / "report.html").read_text())
    for part in (
        "Average precision",
        "Precision against recall",
        "By round",
        "Detections against the truth",
        "The fleet from above",
        "Config",
        "vehicle_3",
    ):
        assert part in page.texts
    assert headline(smoke_run)["vehicle_3"]["objects"] in page.texts
    assert len(page.sources) == 4
    for source in page.sources:
        picture = base64.b64decode(source.removeprefix("data:image/svg+xml;base64,")).decode()
        assert all(link.startswith(("#", "data:")) for link in re.findall(r'href="(.{5})', picture))


def test_eval_every_ends_on_the_ap_that_evaluate_gives(named_run):
    aps = [row["ap"] for row in read_csv(named_run / "rounds.csv")]
    assert (aps[0], bool(aps[1]), aps[2]) == ("", True, headline(named_run)[HOSTILE]["ap"])


def test_chromium_draws_the_page_and_keeps_a_name_as_text(named_run, tmp_path):
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync dump-dom" + " no-sandbox" * (os.geteuid() == 0)
    command = [program("chromium"), *(f"--{flag}" for flag in flags.split())]
    command += [f"--user-data-dir={tmp_path}", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command += [f"--screenshot={tmp_path}/page.png", "--window-size=1100,5000"]
    shown = subprocess.run(
        [*command, (named_run / "report.html").as_uri()], capture_output=True, text=True, timeout=90
    )
    page = Parsed(shown.stdout)
    assert HOSTILE in page.texts
    assert "<title>Run run</title>" in shown.stdout
    assert all(source.startswith("data:") for source in page.sources)
    pixels = np.array(Image.open(tmp_path / "page.png").convert("RGB"), int)
    assert (np.abs(pixels - [0xD5, 0x5E, 0]).max(axis=2) < 30).sum() > 200  # the true boxes


def scored_like(smoke_run, out, seed, ap, **link):
    """A run's files, with other settings and another AP."""
    out.mkdir(parents=True)
    record = json.loads((smoke_run / "run.json").read_text()) | {"data": str(smoke_run / "data")}
    record["settings"]["seed"], record["sources"] = seed, {"mine": "as written"}
    record["settings"]["link"] |= link
    record["vehicles"] = ["a", "=b"]
    (out / "run.json").write_text(json.dumps(record))
    (out / "rounds.csv").write_text(
        f"round,vehicle,ap\n1,a,{ap / 2}\n1,'=b,{ap / 2}\n2,a,{ap}\n2,'=b,{ap}\n"
    )
    rows = "".join(f"{v},Car,3d,0.5,all,40,{ap + d},99\n" for v, d in (("a", 1), ("'=b", -1)))
    rows += "".join(f"{v},Car,3d,0.7,all,40,{ap / 4},99\n" for v in ("a", "'=b"))
    (out / "ap.csv").write_text(
        f"vehicle,class,metric,iou,difficulty,recall_points,ap,objects\n{rows}"
    )


def test_a_comparison_pairs_seeds_as_a_paired_t_test_does(smoke_run, tmp_path, capsys):
    base, weak = {1: 80.0, 2: 85.0, 3: 83.0}, {3: 79.0, 1: 77.5, 2: 80.0, 9: 10.0}
    for seed, ap in base.items():
        scored_like(smoke_run, tmp_path / f"a, (é)/{seed}", seed, ap)
    for number, (seed, ap) in enumerate(weak.items()):
        scored_like(smoke_run, tmp_path / f"weak x=1/{number}", seed, ap, power_dbm=-50)
    succeed("report", f"runs=['{tmp_path}/a, (é)', {tmp_path}/weak x=1]", f"out={tmp_path}/out")
    first, second = read_csv(tmp_path / "out/summary.csv")
    low, high = ttest_rel([weak[seed] for seed in base], list(base.values())).confidence_interval()
    assert (second["settings"], second["seeds"], second["pairs"]) == (
        "link.power_dbm=-50",
        "4",
        "3",
    )
    assert float(second["difference"]) == pytest.approx((low + high) / 2)
    assert float(second["difference_interval"]) == pytest.approx((high - low) / 2)
    assert (float(first["mean"]), first["difference"]) == (pytest.approx(248 / 3), "")
    tidy = read_csv(tmp_path / "out/runs.csv")
    assert (len(tidy), tidy[-1]["link.power_dbm"], tidy[-1]["vehicle"]) == (14, "-50", "'=b")
    assert r"link.power\_dbm=-50 & 4 & 61.6 $\pm$" in (tmp_path / "out/table.tex").read_text()
    assert {path.name for path in (tmp_path / "out").glob("*.pdf")} == {
        "comparison.pdf",
        "by_round.pdf",
    }
    curves = [(row["metric"], float(row["mean"])) for row in read_csv(tmp_path / "out/curves.csv")]
    assert curves[1::2] == [("ap", pytest.approx(248 / 3)), ("ap:0.7", pytest.approx(62 / 3))]
    succeed("report", f"runs={tmp_path}/a, (é)", "metric=ap:0.7:3d", f"out={tmp_path}/strict")
    assert float(read_csv(tmp_path / "strict/summary.csv")[0]["mean"]) == pytest.approx(62 / 3)
    assert main(["report", f"runs={tmp_path}/a, (é)", "metric=ap:0.9", f"out={tmp_path}/no"]) == 1
    assert "has no 0.9" in capsys.readouterr().err
    (tmp_path / "table.tex").write_text("mine")
    assert main(["report", f"runs={tmp_path}/weak x=1", f"out={tmp_path}"]) == 1
    assert (tmp_path / "table.tex").read_text() == "mine"
    scored_like(smoke_run, tmp_path / "twin", 1, 5.0)
    assert (
        main(["report", f"runs=['{tmp_path}/a, (é)',{tmp_path}/twin]", f"out={tmp_path}/out"]) == 1
    )
    assert "same settings and seed" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "key"),
    [
        (lambda record: record["sources"].update(mine="edited"), "sources.mine"),
        (lambda record: record["collected"]["scenario"].update(seed=7), "scenario.seed"),
        (lambda record: record["scans"]["val"].update(vehicle_0=1), "data"),
    ],
)
def test_other_code_or_data_is_no_mere_seed(change, key, smoke_run, tmp_path):
    for seed in (0, 1):
        scored_like(smoke_run, tmp_path / str(seed), seed, 50.0)
    record = json.loads((tmp_path / "1/run.json").read_text())
    change(record)
    (tmp_path / "1/run.json").write_text(json.dumps(record))
    assert differing_keys(read_outcomes([tmp_path / "0", tmp_path / "1"])) == [key]


def test_an_option_that_is_stored_only_when_set_shows_beside_another(smoke_run, tmp_path):
    scored_like(smoke_run, tmp_path / "0", 0, 50.0)
    scored_like(smoke_run, tmp_path / "1", 0, 40.0, power_dbm=-40)
    record = json.loads((tmp_path / "1/run.json").read_text())
    record["collected"]["scenario"]["optics"] = {"weather": "fog"}
    record["settings"]["keep_labels"] = 2
    record["settings"]["dataset"]["sensor_height_m"] = 2
    record["settings"]["solver"] = {"_component_": "other", "its_own": 1}
    (tmp_path / "1/run.json").write_text(json.dumps(record))
    assert set(differing_keys(read_outcomes([tmp_path / "0", tmp_path / "1"]))) == {
        *("link.power_dbm", "scenario.optics.weather", "keep_labels"),
        *("dataset.sensor_height_m", "solver"),
    }


def test_a_gain_is_the_mean_of_all_vehicles_though_one_has_nothing_in_a_band(tmp_path):
    rows = ["vehicle,class,iou,group,kind,count,out_of,mean,unit,gain"]
    rows += [f"{v},Car,0.5,missed,{band},1,2,,,6" for v, band in ("an", "af", "bn")]
    (tmp_path / "errors.csv").write_text("\n".join([*rows, ""]))
    assert [row["gain at 0.5"] for row in lost_ap_tables(tmp_path)["Car"]] == ["+6.0", "+3.0"]


def test_view_saves_a_picture_without_a_display(smoke_run, tmp_path, monkeypatch, capsys):
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    succeed("view", f"run={smoke_run}", "vehicle=vehicle_2", "frame=000010", f"out={tmp_path}")
    assert np.array(Image.open(tmp_path / "vehicle_2-000010.png")).std() > 10
    assert main(["view", f"run={smoke_run}", "frame=0"]) == 1
    assert "no such val frame" in capsys.readouterr().err


def test_view_saves_the_fleets_drive_with_each_vehicle_in_its_colour(smoke_run, tmp_path):
    succeed("view", f"run={smoke_run}", "gif=true", "png=true", f"out={tmp_path}")
    assert (tmp_path / "fleet-000008.png").exists()
    with Image.open(tmp_path / "fleet.gif") as animation:
        assert animation.n_frames == 6
        animation.seek(5)
        counts = {colour: n for n, colour in animation.convert("RGB").getcolors()}
    assert all(counts[ImageColor.getrgb(fleet_colour(k))] > 200 for k in range(4))


def test_the_window_steps_through_frames(smoke_run, tmp_path):
    oracle("open3d")
    server = subprocess.Popen(
        [program("Xvfb"), "-displayfd", "1", "-nolisten", "tcp"], stdout=subprocess.PIPE, text=True
    )
    env = os.environ | {
        "DISPLAY": f":{server.stdout.readline().strip()}",
        "XDG_SESSION_TYPE": "x11",
    }
    command = [
        "timeout",
        "90",
        Path(sys.executable).with_name("v2x-fl"),
        "view",
        f"run={smoke_run}",
    ]
    viewer = subprocess.Popen(
        [*command, f"out={tmp_path}"], env=env, stdout=subprocess.PIPE, text=True
    )

    def answer(key):
        subprocess.run(
            [program("xdotool"), "mousemove", "300", "300", "key", key], env=env, check=True
        )
        return viewer.stdout.readline()

    try:
        assert any(line.startswith("1/24 vehicle_0 000008") for line in viewer.stdout)
        assert answer("Right").startswith("2/24 vehicle_0 000009")
        assert answer("Up").startswith("16/24 vehicle_2 000011")
        assert answer("s").startswith("Saved")
        assert answer("space").startswith("17/24")
        assert viewer.stdout.readline().startswith("18/24")
        answer("q")
        assert viewer.wait() == 0
    finally:
        for process in (viewer, server):
            process.terminate()
            process.communicate()
    pixels = np.array(Image.open(tmp_path / "vehicle_2-000011-3d.png"), int)
    assert (np.abs(pixels - [0xD5, 0x5E, 0]).max(axis=2) < 30).sum() > 100


def test_tensorboard_gets_the_columns_of_rounds_csv(tmp_path):
    events = oracle("tensorboard.backend.event_processing.event_accumulator")
    succeed("train", "task=regression", "rounds=3", "tensorboard=true", f"out={tmp_path}")
    logged = (
        events.EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("loss/vehicle_1")
    )
    losses = [float(row["loss"]) for row in read_csv(tmp_path / "rounds.csv")[1::10]]
    assert [event.value for event in logged] == pytest.approx(losses)


def test_a_comparison_that_fails_keeps_the_last_and_one_that_works_leaves_none_stale(tmp_path):
    words = ["train", "--multirun", "task=regression", "rounds=2", "seed=0,1"]
    succeed(*words, "eval_every=1", f"out={tmp_path}/curves")
    succeed(*words, f"out={tmp_path}/plain")
    succeed("report", f"runs={tmp_path}/curves", f"out={(out := tmp_path / 'out')}")
    before = {path: path.read_bytes() for path in out.iterdir()}
    assert main(["report", f"runs=[{tmp_path}/curves,{tmp_path}/plain]", f"out={out}"]) == 1
    assert {path: path.read_bytes() for path in out.iterdir()} == before
    succeed("report", f"runs={tmp_path}/plain", f"out={out}")
    assert {path.name for path in before.keys() - out.iterdir()} == {"by_round.pdf", "by_round.png"}
