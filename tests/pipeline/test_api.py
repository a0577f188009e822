"""The library as a notebook uses it."""

import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from support import SMOKE, THIN_SCANS, read_csv, results

import v2x_fl
from v2x_fl.federated import Aggregation, Algorithm
from v2x_fl.federated.aggregators import AirComp, Float32
from v2x_fl.geometry import count_inside
from v2x_fl.tasks import LocalUpdate
from v2x_fl.wireless import Link

pytestmark = pytest.mark.usefixtures("unrendered_reports")

SMALL = ["task=regression", "task.vehicles=4", "rounds=3"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_run_from_another_thread_is_silent_and_is_the_commands(smoke_run, capfd):
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(v2x_fl.run, *SMOKE, *THIN_SCANS, out="a,b=1").result()
    assert capfd.readouterr().out == ""
    assert handlers == [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    assert results(run.path) == results(smoke_run)
    assert run.rounds.loss.tolist() == pytest.approx(
        [float(row["loss"]) for row in read_csv(smoke_run / "rounds.csv")]
    )
    assert run.ap.objects.tolist() == [int(r["objects"]) for r in read_csv(smoke_run / "ap.csv")]
    assert list(run.headline.index) == list(run.record.vehicles)


def test_the_library_leaves_malloc_and_a_programs_own_hydra_alone():
    program = """
import ctypes, hydra, sys, v2x_fl
from hydra.core.global_hydra import GlobalHydra
class Spy(ctypes.CDLL):
    def __getattr__(self, name):
        assert name != "mallopt"
        return super().__getattr__(name)
ctypes.CDLL = Spy
with hydra.initialize(version_base=None):
    own = GlobalHydra.instance().hydra
    v2x_fl.train("task=regression", rounds=1, out="a")
    assert GlobalHydra.instance().hydra is own
assert "torch._dynamo" not in sys.modules  # which takes seconds
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_options_aggregators_and_tables_need_no_torch():
    program = """
import sys, numpy as np, v2x_fl
from v2x_fl.federated import Round, Segment
from v2x_fl.federated.aggregators import AirComp
models = np.float32([[1, 2], [3, 4]])
layout = [Segment("w", "parameter", slice(0, 2))]
context = Round(1, 0, "ab", np.array([0.5, 0.5]), layout, {}, np.zeros(2, np.float32))
assert np.allclose(AirComp()(models, context).models, [2, 3], atol=0.01)
for word in ("rounds=1e9", "training.batch_size=99999", "model.voxel_m=[0.001,0.001,0.2]"):
    try: v2x_fl.run(word)
    except v2x_fl.UserError: pass
for task in ("mnist", "regression"):
    try: v2x_fl.train("task.steps=1e9", task=task)
    except v2x_fl.UserError: pass
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("stub", sorted(Path(v2x_fl.__file__).parent.rglob("__init__.pyi")))
def test_every_exported_name_is_real(stub):
    parts = stub.parent.relative_to(Path(v2x_fl.__file__).parents[1]).parts
    package = import_module(".".join(parts))
    assert all(getattr(package, name) is not None for name in package.__all__)
    assert sorted(eval(stub.read_text().partition("__all__ =")[2])) == sorted(package.__all__)


def test_a_nested_dict_keeps_its_other_keys():
    words = *SMALL, "link=one_design"
    by_dict = v2x_fl.train(*words, link={"circuits": {"chain_w": 1}}, out="a")
    by_word = v2x_fl.train(*words, "link.circuits.chain_w=1", out="b")
    assert by_dict.record.settings == by_word.record.settings
    assert len(by_dict.record.setting("link.circuits")) > 1


def test_a_tick_is_one_instant_in_one_world():
    ticks = list(v2x_fl.collect("experiment=smoke", scenario="platoon", out="a").ticks("val"))
    assert [sorted(tick) for tick in ticks] == [[f"vehicle_{k}" for k in range(4)]] * 6
    shared = 0
    for tick in ticks:
        centres = [frame.world_from_lidar.apply(frame.boxes[:, :3]) for frame in tick.values()]
        for k, own in enumerate(centres[1:], start=1):
            apart_m = np.linalg.norm(np.concatenate(centres[:k])[:, None] - own, axis=2).min(axis=0)
            shared += (apart_m < 0.05).sum()
    assert shared > 10  # objects that two vehicles see lie in one place
    frame = ticks[0]["vehicle_0"]
    assert count_inside(frame.boxes, frame.points).max() > 100
    assert np.asarray(frame.world_from_lidar).shape == (4, 4)
    outlines = v2x_fl.draw_frame(frame, frame.boxes[:2], Figure().subplots()).collections[1:]
    assert [len(lines.get_segments()) for lines in outlines] == [len(frame.boxes), 2]
    assert len(v2x_fl.draw_tick(ticks[0], axes=Figure().subplots()).lines) == 4


@pytest.mark.parametrize("training", [True, False])
def test_detect_leaves_the_training_mode_alone(training, smoke_run):
    run = v2x_fl.open_run(smoke_run)
    detector = run.detector("vehicle_0").train(training)
    detector.backbone_2d.eval()
    modes = [module.training for module in detector.modules()]
    points = run.dataset().frames("vehicle_0")[0].points
    boxes = detector.detect(points).boxes
    assert [module.training for module in detector.modules()] == modes
    np.testing.assert_array_equal(boxes, detector.eval().detect(points).boxes)


def test_a_model_file_with_zeroed_bytes_is_refused(smoke_run):
    path = Path(shutil.copy(smoke_run / "models/vehicle_0.safetensors", "model.safetensors"))
    np.memmap(path, np.uint8)[-5000:-4000] = 0
    with pytest.raises(v2x_fl.UserError, match="checksum"):
        v2x_fl.load_detector(path)


class Momentum(Algorithm):
    beta: float = 0.5

    def server_step(self, update, state):
        state["velocity"] = self.beta * state.get("velocity", 0) + update
        return state["velocity"]


class Line(v2x_fl.Settings):
    """Two vehicles that each pull one weight towards their own target."""

    fault: str = ""

    def open(self, data, compute):
        return {"": ScoredLine, "unscored": LineTask}.get(self.fault, ScoredLine)(self.fault)


class LineTask:
    def __init__(self, fault):
        self.fault, self.targets = fault, {"near": 1.0, "far": 3.0}
        self.samples = dict.fromkeys(self.targets, 1)
        self.fingerprint = dict.fromkeys(self.targets, "fixed")

    def make_model(self):
        model = torch.nn.Linear(1, 1, bias=False)
        torch.nn.init.zeros_(model.weight)
        return model

    def make_optimiser(self, model):
        return torch.optim.SGD(model.parameters(), 0.25)

    def train(self, vehicle, model, optimiser, progress, rng):
        for _ in range(2):
            optimiser.zero_grad()
            (loss := (model.weight.sum() - self.targets[vehicle]) ** 2 / 2).backward()
            optimiser.step()
        return LocalUpdate(1, loss.item())

    def save(self, model, path):
        path.write_text(str(1 / (self.fault != "save")))


class ScoredLine(LineTask):
    def score(self, model, vehicle):
        name = "loss" if self.fault == "name" else "weight"
        return {name: model.weight.sum().detach(), "target": self.targets[vehicle]}


def line(*words, **options):
    return v2x_fl.train("aggregator=ideal", *words, task=Line, **options)


def test_algorithms_follow_their_equations_and_resume():
    gain, weight, velocity = 1 - 0.75**2, 0.0, 0.0  # two steps close this share of the gap to 2
    for _ in range(4):
        velocity = 0.9 * velocity + gain * (2 - weight)
        weight += velocity
    line("algorithm.beta=0.9", algorithm=Momentum, rounds=2, out="a")
    assert v2x_fl.train(resume="a", rounds=4).scores.weight.tolist() == pytest.approx([weight] * 2)
    # The second step of FedProx is also pulled back, by rate × μ × the first.
    pulled = line("algorithm=fedprox", "algorithm.mu=2", rounds=1, out="b").scores
    assert pulled.weight.tolist() == pytest.approx([2 * gain - 0.25 * 2 * 0.5] * 2)


def test_a_vehicle_that_heard_nothing_takes_no_server_step():
    runs = [
        v2x_fl.train("link.miss_probability=1", task=Line, algorithm=own, rounds=3, out=f"a{k}")
        for k, own in enumerate(("fedavg", Momentum))
    ]
    assert runs[0].scores.equals(runs[1].scores)


def test_a_tasks_own_metric_reaches_the_comparison():
    runs = [line(rounds=1, out="a"), line(algorithm=Momentum(beta=0.9), rounds=2, out="b")]
    report = v2x_fl.write_report(runs=runs, out="both")
    assert report.summary["mean"].tolist() == [run.scores.weight.mean() for run in runs]
    assert report.caption.startswith("weight")
    assert v2x_fl.write_report(runs=runs, metric="target", out="both").summary["mean"][0] == 2


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["task.fault=unscored", "eval_every=1"], "eval_every would do nothing"),
        (["task.fault=save"], r"save\(model, path\) fails, so nothing was trained"),
        *(
            ([word], f"{word.partition('=')[0]} would do nothing")
            for word in (
                "training.learning_rate=1",
                "model=second",
                "region.y_m=[-1,1]",
                "precision=bfloat16",
                "dataset.sensor_height_m=2",
            )
        ),
    ],
)
def test_a_task_is_refused_what_it_would_ignore_or_lose(words, cause):
    with pytest.raises(v2x_fl.UserError, match=cause):
        line(*words, out="a")
    assert not Path("a").exists()


def test_a_score_may_not_replace_a_column():
    with pytest.raises(v2x_fl.UserError, match="loss is a column"):
        line("task.fault=name", rounds=1, out="a")
    assert not Path("a").exists()


class Halves(v2x_fl.Settings):
    """Aggregates each half of the fleet alone, and passes none of the costs on."""

    inner: AirComp | Float32 = AirComp()

    def __call__(self, models, context):
        halves = np.split(np.arange(len(models)), 2)
        parts = [self.inner(models[rows], context.subset(rows)).models for rows in halves]
        return Aggregation(np.concatenate(parts))


def test_a_wrapping_aggregator_takes_the_links_options_and_is_billed(caplog):
    words = [*SMALL, "link.power_dbm=0", "channel.path_loss_db=[60,60,60,120]"]
    whole = v2x_fl.train(*words, aggregator=Float32, out="a").rounds
    halves = v2x_fl.train(*words, aggregator=Halves(inner=Float32()), out="b").rounds
    assert "does nothing" not in caplog.text
    assert set(halves.uplink_bits) == set(whole.uplink_bits) == {320}
    assert set(halves.downlink_bits) == {2 * 320}
    energy_j = halves.groupby("vehicle").energy_j.mean()
    assert energy_j["vehicle_3"] > 3 * energy_j["vehicle_1"]  # it keeps its own path loss
    v2x_fl.train(*SMALL, "aggregator=ideal", "link.power_dbm=0", out="c")
    assert "link.power_dbm does nothing" in caplog.text


def test_subsets_keep_their_own_state_and_draws_through_a_checkpoint():
    words = ["task=regression", "task.vehicles=4", "link.power_dbm=-10"]
    straight = v2x_fl.train(*words, aggregator=Halves, rounds=4, out="a").scores.fleet_loss
    v2x_fl.train(*words, aggregator=Halves, rounds=2, out="b")
    assert v2x_fl.train(resume="b", rounds=4).scores.fleet_loss.equals(straight)
    assert abs(straight.iloc[0] - straight.iloc[1]) < 0.1 * abs(straight.iloc[0] - straight.iloc[2])


def test_words_act_on_a_component_that_is_given_as_an_object():
    record = v2x_fl.train(*SMALL, "link.antennas=8", link=Link(power_dbm=-3), out="a").record
    assert (record.setting("link.antennas"), record.setting("link.power_dbm")) == (8, -3)
    for options in ({"solver": lambda problem, rng: None}, {"link": {"antenas": 3}}, {"roundz": 1}):
        with pytest.raises(v2x_fl.UserError, match=r"cannot be recorded|antenas|no option roundz"):
            v2x_fl.train(*SMALL, out="b", **options)


def test_an_edit_to_a_notebooks_code_is_noticed_and_a_loop_over_seeds_is_none():
    program = """
import numpy as np, torch, v2x_fl
from v2x_fl.federated import Algorithm
CELL = '''
GAINS, TABLE = {"step": 1.0}, np.ones(3)
class Mine(Algorithm):
    seed: int
    @torch.no_grad()
    def server_step(self, update, state, *, gain=2.0):
        return 0.5 * gain * GAINS["step"] * TABLE[0] * update + 0 * self.seed
'''
def train(old="", new="", out="a", seed=0):
    exec(CELL.replace(old, new), globals())
    return v2x_fl.train("task=regression", rounds=1, algorithm=Mine, seed=seed, out=out)
runs = []
for seed in range(2):
    runs.append(train(out=f"seed_{seed}", seed=seed))
assert v2x_fl.write_report(runs=runs, out="both").summary.seeds.tolist() == [2]
train(), train()
for edit in [("1.0", "0.1"), ("ones", "zeros"), ("2.0", "3.0"), ("0.5 *", "0.5 +")]:
    try: train(*edit)
    except v2x_fl.UserError as error: print("sources.__main__.Mine" in str(error))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.split() == ["True"] * 4, done.stderr


class Misspelt(Algorithm):
    def serverstep(self, update, state):
        return -update


def forgetful(models, context, link_round, superpose):
    return superpose(models)


def test_a_users_slips_are_named(smoke_run):
    cut = shutil.copytree(smoke_run, "cut", ignore=shutil.ignore_patterns("data", "checkpoints"))
    Path("cut/ap.csv").write_text("".join(Path("cut/ap.csv").read_text().splitlines(True)[:89]))
    for call, cause in (
        (lambda: v2x_fl.train(*SMALL, algorithm=Misspelt), "overrides neither"),
        (lambda: v2x_fl.train(*SMALL, payload=forgetful), r"superpose\(models\)\.parameters"),
        (lambda: v2x_fl.train(*SMALL, rounds=2), "rounds is given twice"),
        (lambda: v2x_fl.load_detector(smoke_run), "is no file"),
        (lambda: v2x_fl.open_dataset(smoke_run / "data").frames("vehicle_0", "test"), "no split"),
        (lambda: v2x_fl.open_run(cut).headline, "cut off"),
    ):
        with pytest.raises(v2x_fl.UserError, match=cause):
            call()


def test_a_detector_whose_code_has_changed_leaves_the_runs_scores_alone(smoke_data, monkeypatch):
    Path("own_second.py").write_text(
        "from v2x_fl.detector import SecondConfig\nclass Own(SecondConfig): pass\n"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    words = ["experiment=smoke", "rounds=1", "model._target_=own_second.Own"]
    v2x_fl.train(*words, data=smoke_data / "vehicle_0", out="a")
    run = v2x_fl.run(*words, data=smoke_data / "vehicle_0", out="a")
    assert v2x_fl.evaluate(run=run).path == run.path
    Path("own_second.py").write_text(Path("own_second.py").read_text() + "# edited")
    assert v2x_fl.evaluate(run=run).path.parent == run.path / "evaluations"


@pytest.mark.parametrize("scheme", ["aggregator=cotaf", "payload=masked", "payload=update"])
def test_a_scheme_with_its_own_receiver_and_downlink_says_so(scheme, caplog):
    v2x_fl.train(*SMALL, scheme, "link.receiver=mmse", "link.downlink=analog", out="a")
    for key in ("link.receiver", "link.downlink"):
        assert (f"{key} does nothing" in caplog.text) == (scheme != "payload=update")
