import gzip
import json
import struct

import numpy as np
import pytest
from support import build, read_csv, succeed

from v2x_fl.cli.main import main
from v2x_fl.common.compute import CPU
from v2x_fl.errors import UserError
from v2x_fl.federated.loss_bound import excess_loss_bound
from v2x_fl.federated.rounds import Federation
from v2x_fl.tasks.digits import bundled_digits, read_idx_folder
from v2x_fl.tasks.mnist import Mnist
from v2x_fl.tasks.mnist_task import skewed
from v2x_fl.tasks.regression import Regression

pytestmark = pytest.mark.usefixtures("unrendered_reports")


def test_regression_reaches_the_least_squares_loss(tmp_path, capsys):
    succeed("run", "task=regression", "rounds=40", "task.vehicles=3", f"out={tmp_path}")
    last = read_csv(tmp_path / "rounds.csv")[-1]
    assert 0 < float(last["excess_loss"]) < 1e-5
    assert float(last["fleet_loss"]) == pytest.approx(0.5, abs=0.1)
    assert (tmp_path / "report.html").exists()
    assert main(["evaluate", f"run={tmp_path}"]) == 1
    assert "trained no detector" in capsys.readouterr().err


def test_a_diverging_run_names_its_round(tmp_path, capsys):
    options = ["task.learning_rate=100", "payload=model", "link.server_power_dbm=30"]
    assert main(["train", "task=regression", *options, f"out={tmp_path}"]) == 1
    assert "model has blown up" in capsys.readouterr().err
    assert "nan" not in (tmp_path / "rounds.csv").read_text()


def test_the_bound_is_the_theorems_sum():
    # κ = 1 − 0.1 × 40/(2 × 4) = 0.5, and A = 2 × 4 × (3 + 1)/80 = 0.4.
    constants = {"convexity": 0.1, "smoothness": 4, "samples": 40, "vehicles": 2}
    bounds = excess_loss_bound([1, 10], initial_excess=8, **constants)
    np.testing.assert_allclose(bounds, [4 + 0.4, 2 + 0.4 * (0.5 + 10)])


@pytest.mark.parametrize("solver", ["baseline", "agp"])
def test_the_loss_keeps_under_the_bound_at_the_realised_error(solver):
    task, errors, excesses = Regression().open(None, CPU), [], []
    link = build("aggregator", "payload=model", f"solver={solver}", "link.antennas=8")

    def watched(models, context):
        result = link(models, context)
        errors.append(((result.models - context.weights @ models) ** 2).sum(axis=1).max())
        return result

    federation = Federation(task, watched, 30, seed=0)
    for done in range(31):
        excesses.append(max(task.score(m)["excess_loss"] for m in federation.models()))
        if done < 30:
            federation.run_round()
    constants = {"convexity": task.convexity, "smoothness": task.smoothness, "samples": 1000}
    bounds = excess_loss_bound(errors, initial_excess=excesses[0], vehicles=10, **constants)
    assert (excesses[1:] <= bounds).all()
    assert excesses[-1] > 0.01


def test_the_cnn_learns_real_digits(tmp_path):
    options = ["task.vehicles=2", "task.samples=150", "task.steps=5", "task.learning_rate=0.5"]
    succeed("train", "task=mnist", "rounds=25", *options, f"out={tmp_path}")
    assert float(read_csv(tmp_path / "rounds.csv")[-1]["test_error"]) < 0.35


def test_idx_files_give_the_same_digits_plain_or_gzipped(tmp_path):
    digits = bundled_digits().take(np.arange(0, 5000, 100))
    images = struct.pack(">4i", 2051, 50, 28, 28) + digits.images.tobytes()
    labels = struct.pack(">2i", 2049, 50) + digits.labels.tobytes()
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
    (tmp_path / "train-labels.idx1-ubyte").write_bytes(labels)
    np.testing.assert_equal(read_idx_folder(tmp_path), (digits, None))
    assert digits.labels.tolist() == np.repeat(range(10), 5).tolist()
    assert sum(Mnist(samples=4, test_samples=10).open(tmp_path, CPU).samples.values()) == 40
    (tmp_path / "t10k-labels-idx1-ubyte").write_bytes(labels)
    for content, cause in ((images[:-5], "cut off"), (b"", "cut off"), (labels, "not an IDX")):
        (tmp_path / "t10k-images-idx3-ubyte").write_bytes(content)
        with pytest.raises(UserError, match=cause):
            read_idx_folder(tmp_path)


def test_a_sampled_run_has_a_report_and_bits_for_the_sampled_alone(tmp_path):
    run, options = tmp_path / "run", ["task=regression", "rounds=1", "task.dimensions=500"]
    succeed("run", *options, "vehicles_per_round=4", f"out={run}")
    succeed("rate", f"run={run}", f"out={tmp_path}/rate")
    sampled = np.array([row["frames"] != "0" for row in read_csv(run / "rounds.csv")])
    bits = np.array(json.loads((tmp_path / "rate/rate.json").read_text())["device_rate_bits"])
    assert sampled.sum() == 4
    np.testing.assert_array_equal(bits > 0, sampled)


def test_vehicles_that_never_train_alone_are_counted(tmp_path, capsys):
    words = ["train", "task=regression", "rounds=1", "vehicles_per_round=3"]
    succeed(*words, f"out={tmp_path}/together")
    assert "never sampled" not in capsys.readouterr().err
    succeed(*words, "aggregator=none", f"out={tmp_path}/alone")
    assert "7 vehicles are never sampled" in capsys.readouterr().err


@pytest.mark.parametrize("alpha", [0.1, 1.0])
def test_label_skew_is_as_concentrated_as_its_dirichlet(alpha):
    labels, rng = np.arange(200_000) % 10, np.random.default_rng(0)
    dealt = skewed(labels, Mnist(vehicles=400, samples=100, dirichlet_alpha=alpha), rng)
    assert len(set(dealt.tolist())) == 40_000
    counts = np.array([np.bincount(own, minlength=10) for own in labels[dealt].reshape(400, 100)])
    # Two of a vehicle's digits are alike with the probability (α + 1) / (10 α + 1).
    alike = (counts * (counts - 1)).sum(axis=1).mean() / (100 * 99)
    assert alike == pytest.approx((alpha + 1) / (10 * alpha + 1), rel=0.06)


def test_label_skew_can_deal_out_every_digit_and_reaches_the_task():
    settings = Mnist(vehicles=4, samples=25, dirichlet_alpha=1e-3, test_samples=10)
    dealt = skewed(np.arange(100) % 10, settings, np.random.default_rng(0))
    assert sorted(dealt) == list(range(100))
    plain = settings.model_copy(update={"dirichlet_alpha": None})
    assert settings.open(None, CPU).fingerprint != plain.open(None, CPU).fingerprint
