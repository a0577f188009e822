"""beamform, rate and reproduce."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat
from support import documented_code, draw_problem, headline, read_csv, succeed

from v2x_fl.cli.main import main
from v2x_fl.wireless.bound import mse_lower_bound
from v2x_fl.wireless.link import RankOne, worst_mse
from v2x_fl.wireless.solvers.refined import best_for_beams

pytestmark = pytest.mark.usefixtures("unrendered_reports")


@pytest.mark.parametrize("solver", ["baseline", "agp_refined", "pam"])
def test_a_design_file_holds_its_own_error(solver, tmp_path):
    problem, alpha = draw_problem(6, 3), np.array([0.5, 0.3, 0.2])
    savemat(tmp_path / "my channels.mat", {"h": problem.h, "g": problem.g, "weights": [5, 3, 2]})
    options = [f"solver={solver}", "link.gamma=4", "link.vehicle_noise_dbm=[-90,-80,-90]"]
    succeed("beamform", f"channels={tmp_path}/my channels.mat", *options, f"out={tmp_path}")
    design = np.load(tmp_path / "design.npz")
    rows = 2 * design["r"][:, None] * problem.g.conj() @ design["F"]
    mse = (np.abs(rows @ problem.h.T * design["t"] - alpha) ** 2).sum(axis=1)
    mse += 1e-12 * ((np.abs(rows) ** 2).sum(axis=1) + [1, 10, 1] * np.abs(design["r"]) ** 2)
    np.testing.assert_allclose(design["mse"], mse)
    assert design["solve_s"] > 0
    if solver == "agp_refined":
        np.testing.assert_allclose(design["F"], np.outer(design["v"], design["w"].conj()))
        assert 0.95 * mse.max() < design["mse_lower_bound"] <= mse.max()
    else:
        assert "mse_lower_bound" not in design


@pytest.mark.parametrize("power_dbm", [-10, 15, 40])
@pytest.mark.parametrize("server_power_dbm", [None, 20])
def test_the_lower_bound_lies_just_under_a_full_search(power_dbm, server_power_dbm):
    """Two antennas leave each beam one free phase. Unequal weights are the hard case."""
    beams, ratios = np.exp(1j * np.outer(np.linspace(0, 2 * np.pi, 180), [0, 1])), []
    for seed in range(5):
        link = {"power_dbm": power_dbm, "server_power_dbm": server_power_dbm}
        problem = draw_problem(2, 3, seed, weights=[7, 2, 1], **link)
        v = max(beams, key=lambda v: np.abs(problem.g.conj() @ v).min())
        least = min(worst_mse(problem, best_for_beams(problem, RankOne(v, w))) for w in beams)
        ratios.append(mse_lower_bound(problem) / least)
    assert 0.5 < min(ratios) <= max(ratios) <= 1


def test_a_file_with_far_more_rows_than_columns_must_be_confirmed(tmp_path, capsys):
    problem = draw_problem(64, 4)
    np.savez(tmp_path / "c.npz", h=problem.h.T, g=problem.g.T)
    command = ["beamform", f"channels={tmp_path}/c.npz", f"out={tmp_path}"]
    for options in ([], ["link.antennas=64"]):
        assert main([*command, *options]) == 1
        assert "transposed" in capsys.readouterr().err
    succeed(*command, "link.antennas=4")
    assert np.load(tmp_path / "design.npz")["t"].shape == (64,)


@pytest.mark.parametrize(
    ("solver", "option", "limit"),
    [
        *((solver, "outer_steps", 100_000) for solver in ("agp", "fixed", "pam", "sdr")),
        *((solver, "inner_steps", 100_000) for solver in ("agp", "pam")),
        *((solver, "steps", 100_000) for solver in ("agp_refined", "joint")),
        ("sdr", "most_iterations", 100_000),
        ("agp_refined", "most_starts", 1000),
        ("joint", "starts", 1000),
    ],
)
def test_a_solvers_work_has_a_stated_limit(solver, option, limit, tmp_path, capsys):
    words = [f"solver={solver}", f"solver.{option}={limit + 1}", f"out={tmp_path}"]
    assert main(["beamform", *words]) == 1
    assert f"less than or equal to {limit}." in capsys.readouterr().err


def test_the_documented_solver_is_compared_on_the_same_draws(tmp_path, monkeypatch):
    code, config = documented_code("solvers.md", "Your own solver")
    (tmp_path / "my_conf/solver").mkdir(parents=True)
    (tmp_path / "my_conf/solver/mine.yaml").write_text(config)
    (tmp_path / "mine.py").write_text(code)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    command = [Path(sys.executable).with_name("v2x-fl"), "beamform", "--config-dir", "my_conf"]
    command += ["solvers=[agp,mine,sdr]", "draws=3", "sweep.antennas=[32,64]", "bound=true"]
    subprocess.run([*command, "out=both"], cwd=tmp_path, check=True)
    succeed("beamform", "draws=3", "link.antennas=64", f"out={tmp_path}/one")
    both, one = (read_csv(tmp_path / name / "comparison.csv") for name in ("both", "one"))
    assert [r["mse"] for r in both if (r["solver"], r["antennas"]) == ("agp", "64")] == [
        r["mse"] for r in one
    ]
    summary = read_csv(tmp_path / "both/summary.csv")
    assert [row["solver"] for row in summary] == ["agp", "mine", "rank-one bound"] * 2
    assert float(summary[4]["gain"]) < 1 < float(summary[5]["gain"])
    assert (tmp_path / "both/comparison.pdf").read_bytes().startswith(b"%PDF")


def test_the_documented_python_call_runs():
    (code,), names = documented_code("solvers.md", "From Python"), {}
    exec(code, names)
    assert names["bound"] <= names["error"] < 1.03 * names["bound"]


def test_rate_gives_the_limit_the_region_and_the_plan(tmp_path):
    source = ["signal_var=1000", "noise_var=1", "devices=8", "dimensions=1e3", "distortion=250"]
    goal = ["accuracy=1", "smoothness=1", "radius=1", "max_rounds=1000"]
    succeed(
        "rate",
        *source,
        *goal,
        "order=[1,0,2,3,4,5,6,7]",
        f"rates=[{'1200,' * 7}1200]",
        f"out={tmp_path}",
    )
    rate = json.loads((tmp_path / "rate.json").read_text())
    assert (rate["sum_rate_bits"], rate["distortion_floor"]) == pytest.approx((9983.07, 125))
    assert rate["device_rate_bits"] == pytest.approx([9983.07 / 8] * 8)
    assert (rate["achievable"], rate["shortfall_bits"]) == (False, pytest.approx(47.884, abs=0.01))
    assert rate["corner_bits"][1] == pytest.approx(500 + 500 * np.log2(501))
    assert rate["rounds"] == 502
    assert rate["cheapest"]["total_bits"] < rate["total_bits"] == 502 * rate["sum_rate_bits"]
    np.savez(tmp_path / "v.npz", signal_var=np.full(1000, 1000), noise_var=np.ones((1000, 8)))
    succeed("rate", f"variances={tmp_path}/v.npz", "distortion=250", f"out={tmp_path}")
    assert json.loads((tmp_path / "rate.json").read_text())["sum_rate_bits"] == pytest.approx(
        9983.07
    )


def test_rate_finds_a_runs_known_variances(tmp_path, capsys):
    """At the optimum a vehicle's step is ε times the mean of 400 products d·n, of variance 0.1."""
    task = ["task=regression", "task.dimensions=200", "task.samples=400", "task.learning_rate=5"]
    succeed("train", *task, "aggregator=digital", "rounds=20", f"out={tmp_path}/run")
    succeed("rate", f"run={tmp_path}/run", f"out={tmp_path}")
    rate = json.loads((tmp_path / "rate.json").read_text())
    first, last = rate["first_tenth"], rate["last_tenth"]
    assert last["noise_var"] == pytest.approx(25 * 0.1 / 400, rel=0.15)
    assert last["signal_var"] < 0.01 * first["signal_var"]
    rounds = read_csv(tmp_path / "rate_by_round.csv")
    assert all(0 < float(row["sum_rate_bits"]) < float(row["sent_bits"]) for row in rounds)
    assert (tmp_path / "rate_by_round.png").exists()
    assert main(["rate", f"run={tmp_path}/run", "distortion=1e-3", f"out={tmp_path}"]) == 1
    assert "Round 1: distortion=0.001 is at or under the floor" in capsys.readouterr().err


@pytest.mark.parametrize("option", ["link.miss_probability=0.2", "aggregator=masked_digital"])
def test_bits_for_a_part_of_the_fleet_or_model_are_not_set_beside_the_limit(option, tmp_path):
    words = "task=regression", "task.vehicles=4", "rounds=6", "aggregator=digital", option
    succeed("train", *words, f"out={tmp_path}/run")
    succeed("rate", f"run={tmp_path}/run", f"out={tmp_path}")
    missed = {r["round"] for r in read_csv(tmp_path / "run/rounds.csv") if r["took_part"] == "0"}
    shown = {r["round"] for r in read_csv(tmp_path / "rate_by_round.csv") if r["sent_bits"]}
    assert shown == (set("123456") - missed if missed else set())


def test_every_figure_is_drawn_from_its_table(smoke_data, tmp_path):
    runs = ["experiment=smoke", "rounds=1", "device=cpu", f"data={smoke_data}"]
    succeed("reproduce", "figure=all", "effort=0.02", *runs, f"out={tmp_path}")
    names = {f"figure{n}.{kind}" for n in range(2, 8) for kind in ("csv", "png", "pdf")}
    assert {path.name for path in tmp_path.glob("figure*")} == names
    tables = {n: read_csv(tmp_path / f"figure{n}.csv") for n in range(2, 8)}
    assert all(float(row["loss"]) < float(row["bound"]) for row in tables[2][:5])
    outer = [float(row["mse"]) for row in tables[3] if (row["loop"], row["draw"]) == ("outer", "1")]
    assert outer[20] < outer[0]
    errors = {row["scheme"]: float(row["mse"] or 0) for row in tables[4]}
    assert errors["Exact average"] < errors["PAM"] < errors["Fixed"] < errors["Baseline"]
    assert {row["antennas"] for row in tables[5]} == {"8", "16", "32", "64"}
    assert {row["vehicle"] for row in tables[6]} == set(headline(tmp_path / "agp"))
    assert [row["ap"] for row in tables[7][4:]] == [
        row["ap"] for row in headline(tmp_path / "fixed").values()
    ]
    assert "WholeModel" in (tmp_path / "agp/config.yaml").read_text()
