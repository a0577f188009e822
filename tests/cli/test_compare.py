"""Curves of a score against an option or a cost, and the command that runs a whole study."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import t as student
from support import succeed

import v2x_fl
from v2x_fl.cli.main import main
from v2x_fl.federated.aggregators import TopK
from v2x_fl.pipeline.commands import options_for
from v2x_fl.pipeline.compare import _jobs
from v2x_fl.pipeline.config import Request
from v2x_fl.pipeline.config.sources import OUR_CONFIGS
from v2x_fl.runs.compare import Outcome, differing_keys
from v2x_fl.runs.curves import join, swept_key

STUDY = """
options: task=regression task.vehicles=2 link.antennas=4 rounds=3
x: link.power_dbm
sweep: [link.power_dbm=-20, link.power_dbm=0]
schemes:
  ideal: [aggregator=ideal]
  cotaf: aggregator=cotaf
  wild: [payload=model task.learning_rate=1e9]
"""


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    (folder / "conf/study").mkdir(parents=True)
    (folder / "conf/study/small.yaml").write_text(STUDY)
    options = {"config_dir": folder / "conf", "study": "small", "out": folder / "out"}
    return options, v2x_fl.compare(seeds=[1, 2], aggregator=TopK(share=0.5), **options)


def runs_of(study, pattern):
    return [v2x_fl.open_run(path) for path in sorted(study[0]["out"].glob(pattern))]


def test_each_scheme_and_your_own_get_a_curve_with_a_band(study):
    curves = study[1].curves
    assert curves.curve.tolist() == ["ideal", "cotaf", "cotaf", "yours", "yours"]
    np.testing.assert_array_equal(curves.x, [np.nan, -20, 0, -20, 0])
    weak = [r for r in runs_of(study, "yours-*") if r.record.setting("link.power_dbm") == -20]
    assert [run.record.setting("aggregator.share") for run in weak] == [0.5, 0.5]
    losses = [run.scores.fleet_loss.mean() for run in weak]
    assert curves["mean"][3] == pytest.approx(np.mean(losses))
    assert curves.interval[3] == pytest.approx(student.ppf(0.975, 1) * np.ptp(losses) / 2)
    assert [curves.lowest[3], curves.highest[3]] == pytest.approx(sorted(losses))
    assert "blew up: wild" in (study[0]["out"] / "table.tex").read_text()


def test_the_command_keeps_finished_runs(study, tmp_path, capsys):
    out = shutil.copytree(study[0]["out"], tmp_path / "out")
    before = {path: path.stat().st_mtime_ns for path in out.glob("*/rounds.csv")}
    words = ["study=small", "schemes=[cotaf]", "seeds=[2]", "study.x=joules", f"out={out}"]
    succeed("compare", "--config-dir", study[0]["config_dir"], *words)
    assert "scheme=cotaf, link.power_dbm=0" in capsys.readouterr().out
    assert before == {path: path.stat().st_mtime_ns for path in out.glob("*/rounds.csv")}


@pytest.mark.parametrize("x", ["airtime_s", "joules", "bytes", "snr_db"])
def test_a_cost_is_summed_over_the_run_and_counts_the_server_once(x, study, tmp_path):
    runs = runs_of(study, "cotaf-*-seed1")
    curves = v2x_fl.write_report(runs=runs, x=x, out=tmp_path).curves
    totals = []
    for rounds in (run.rounds for run in runs):
        fleet, server = rounds.sum(numeric_only=True), rounds.sum(numeric_only=True) / 2
        totals.append(
            {
                "airtime_s": server.airtime_s,
                "joules": fleet.drawn_j + server.server_drawn_j,
                "bytes": (fleet.uplink_bits + server.downlink_bits) / 8,
                "snr_db": rounds.best_snr_db.mean(),
            }[x]
        )
    assert curves.curve.nunique() == 1
    np.testing.assert_allclose(curves.x, sorted(totals))
    assert x != "snr_db" or np.ptp(totals) == pytest.approx(20)
    assert ("are no bytes" in (tmp_path / "table.tex").read_text()) == (x == "bytes")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["schemes=[cotaff]"], "no scheme cotaff"),
        (["seed=1"], "seeds="),
        (["rounds=3"], "study.sweep="),
        (["link.powr_dbm=3"], "no option link.powr_dbm"),
        (["study.sweep=['rounds=2']"], "alone would take [60] and update [10]"),
        (["schemes=[ideal]", "study.sweep=['rounds=2']"], "study.sweep would do nothing"),
        (["schemes=[]"], "nothing to run"),
        (['study.options="a=\'"'], "cannot be read"),
    ],
)
def test_a_bad_study_is_refused_before_any_run(words, message, tmp_path, capsys):
    assert main(["compare", *words, f"out={tmp_path}/out"]) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.glob("out/*/"))


def test_schemes_that_train_by_epochs_are_held_to_the_same_rounds(tmp_path, capsys):
    schemes = "{alone:['aggregator=none rounds=2'],ideal:['aggregator=ideal rounds=3']}"
    words = "study.options='training.steps=null'", f"study.schemes={schemes}"
    assert main(["compare", *words, "schemes=[alone,ideal]", "seeds=[1]", f"out={tmp_path}"]) == 1
    assert "alone would take [2] and ideal [3]" in capsys.readouterr().err


def test_an_x_that_no_run_has_is_refused(study, tmp_path):
    with pytest.raises(v2x_fl.UserError, match=r"No run has x=airtime\..*airtime_s"):
        v2x_fl.write_report(runs=runs_of(study, "cotaf-*"), x="airtime", out=tmp_path)


def test_schemes_with_points_of_their_own_are_run_on_each_swept_task():
    sweep = "study.sweep=['task.dirichlet_alpha=0.05','task.dirichlet_alpha=1']"
    jobs = _jobs(options_for(Request("compare", ["schemes=[alone,cotaf]", "seeds=[1]", sweep])))
    assert [(job.scheme, job.run.task.dirichlet_alpha) for job in jobs] == [
        (scheme, alpha) for scheme in ("alone", "cotaf") for alpha in (0.05, 1)
    ]


@pytest.mark.parametrize("name", [path.stem for path in (OUR_CONFIGS / "study").iterdir()])
def test_every_run_of_our_studies_can_be_built(name, monkeypatch):
    monkeypatch.setattr("v2x_fl.pipeline.compare.run_options", lambda request: request)
    jobs = list(_jobs(options_for(Request("compare", [f"study={name}", "seeds=[1]"]))))
    given = [dict(word.split("=") for word in job.run.words) for job in jobs]
    steps = "task.steps" if name == "mnist" else "training.steps"
    assert len({int(own["rounds"]) * int(own[steps]) for own in given}) == 1
    for request in {job.scheme: job.run for job in jobs}.values():
        assert options_for(Request("run", request.words)).seed == 1


def outcomes(**columns):
    rows = pd.DataFrame(columns, dtype=object).rename(columns=lambda key: key.replace("__", "."))
    settings = [{k: v for k, v in row.items() if v is not ...} for row in rows.to_dict("records")]
    return [Outcome(Path(), 0, own, ("", None), "", "", {}, {}, {}, (), False) for own in settings]


@pytest.mark.parametrize(
    ("columns", "x", "labels"),
    [
        ({"rounds": [2, 4, 8], "steps": [40, 20, 10], "local": [1, 1, 2]}, "rounds", ["base"]),
        ({"vehicles": [4, 8], "data": ["a", "b"]}, "vehicles", ["base"]),
        ({"dbm": [1, 2, 3, 4], "beta": [0, 0.8, 0, 0.8]}, "dbm", ["beta=0", "beta=0.8"]),
        ({"dbm": [1, 2, 3, 1, 2, 3], "n": [8, 8, 8, 9, 9, 9]}, "dbm", ["n=8", "n=9"]),
        (
            {
                "aggregator": ["a", "a", "b", "b"],
                "dbm": [1, 2, 3, 4],
                "aggregator__k": [1, 1, 2, 2],
            },
            "dbm",
            ["aggregator=a", "aggregator=b"],
        ),
        ({"aggregator": ["a", "b", "c"], "aggregator__k": [1, 2, ...]}, None, []),
    ],
)
def test_options_that_only_follow_the_swept_one_do_not_split_a_curve(columns, x, labels):
    runs = outcomes(**columns)
    assert swept_key(runs, keys := differing_keys(runs)) == x
    for along in (x, "airtime_s") if x else ():
        assert list(join(runs, keys, along)) == labels
