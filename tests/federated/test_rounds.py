import shutil
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
import torch
from support import build
from torch import nn

from v2x_fl.common.seeding import generator
from v2x_fl.errors import DamagedError, UserError
from v2x_fl.federated import client_states
from v2x_fl.federated.interface import Aggregation
from v2x_fl.federated.parameters import to_vector
from v2x_fl.federated.rounds import Federation
from v2x_fl.runs.checkpoints import load_checkpoint, load_newest, save_checkpoint, save_in_turn
from v2x_fl.tasks.interface import LocalUpdate


@dataclass
class Regression:
    """A task that is not detection. Vehicle k takes k + 1 steps a round."""

    samples: dict = field(default_factory=lambda: {"a": 10, "b": 30, "c": 60})

    def make_model(self):
        return nn.Sequential(
            nn.Linear(3, 200), nn.BatchNorm1d(200, momentum=1.0), nn.Linear(200, 1)
        )

    def make_optimiser(self, model):
        return torch.optim.Adam(model.parameters(), 0.003)

    def train(self, vehicle, model, optimiser, progress, rng):
        for _ in range(list(self.samples).index(vehicle) + 1):
            x = torch.from_numpy(rng.standard_normal((32, 3), np.float32))
            loss = (model.train()(x)[:, 0] - x.sum(dim=1)).square().mean()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        return LocalUpdate(32, loss.item())


def play(aggregator, rounds=1, **options):
    federation = Federation(Regression(), aggregator, rounds, seed=0, **options)
    for _ in range(rounds):
        federation.run_round()
    return federation


def models(federation):
    return np.stack([to_vector(model, federation.layout) for model in federation.models()])


def aggregator(*overrides):
    return build("aggregator", *overrides)


def test_ideal_gives_everyone_the_weighted_mean_with_its_statistics():
    alone, ideal = play(aggregator("aggregator=none")), play(aggregator("aggregator=ideal"))
    for number, model in enumerate(ideal.models()):
        for name, tensor in model.state_dict().items():
            a, b, c = (other.state_dict()[name] for other in alone.models())
            if name.endswith("num_batches_tracked"):
                assert tensor.item() == number + 1  # counters stay at home
            else:
                assert not torch.equal(a, c)
                torch.testing.assert_close(tensor, 0.1 * a + 0.3 * b + 0.6 * c)


def test_local_rounds_are_neither_aggregated_nor_billed():
    federation = play(aggregator("aggregator=cotaf"), rounds=3, local_rounds=1)
    assert [row["round"] for row in federation.log[::3] if "airtime_s" in row] == [1, 2]
    assert len({model[:600].tobytes() for model in models(federation)}) == 3
    with pytest.raises(UserError, match="none of the 2 rounds"):
        play(aggregator(), rounds=2, local_rounds=2)


def test_over_the_air_each_vehicle_gets_its_own_near_copy():
    sent, target = (
        models(play(aggregator("aggregator=none"))),
        models(play(aggregator("aggregator=ideal"))),
    )
    federation = play(aggregator("payload=model"))
    received = models(federation)
    mse = ((received - target) ** 2).mean(axis=1) / (sent**2).mean()
    np.testing.assert_allclose([row["mse_realised"] for row in federation.log], mse, rtol=0.01)
    np.testing.assert_allclose([row["mse_predicted"] for row in federation.log], mse, rtol=0.15)
    assert 1e-9 < mse.max() < 1e-7
    assert not np.array_equal(received[0], received[1])


def test_every_round_has_new_channels_and_the_fleet_learns():
    log = play(aggregator(), rounds=30).log
    assert len({row["mse_predicted"] for row in log}) == 90
    assert np.mean([row["loss"] for row in log[-15:]]) < 0.1 * log[0]["loss"]


def test_noise_never_makes_a_variance_negative():
    noisy, negatives = aggregator("link.power_dbm=-55", "payload=model"), []

    def watched(sent, context):
        result = noisy(sent, context)
        (span,) = (segment.span for segment in context.layout if segment.kind == "variance")
        negatives.append((result.models[:, span] < 0).sum())
        return result

    for model in play(watched, rounds=3).models():
        assert (model[1].running_var > 0).all()
        assert model.eval()(torch.ones(1, 3)).isfinite().all()
    assert negatives[-1] > 10


def test_a_ruined_model_stops_the_run_and_names_the_round():
    with pytest.raises(UserError, match="Round 2: a's model has blown up after aggregation"):
        play(
            lambda sent, context: Aggregation(sent * (np.nan if context.index == 2 else 1)),
            rounds=3,
        )


def test_a_checkpoint_resumes_bit_for_bit_with_the_aggregators_state(tmp_path):
    def smoothed(sent, context):
        context.state["mean"] = 0.5 * (context.state.get("mean", sent[0]) + sent.mean(axis=0))
        return aggregator("link.power_dbm=-50")(np.tile(context.state["mean"], (3, 1)), context)

    save_checkpoint(play(smoothed, rounds=2), tmp_path / "checkpoint")
    resumed = Federation(Regression(), smoothed, 3, seed=0)
    load_checkpoint(resumed, tmp_path / "checkpoint")
    resumed.run_round()
    np.testing.assert_array_equal(models(resumed), models(play(smoothed, rounds=3)))
    assert [row["round"] for row in resumed.log] == [1, 1, 1, 2, 2, 2, 3, 3, 3]
    np.testing.assert_array_equal(resumed.variances.rows, play(smoothed, rounds=3).variances.rows)


def test_local_norms_stay_with_their_vehicles():
    alone, ideal = (play(aggregator(f"aggregator={name}")) for name in ("none", "ideal"))
    for number, model in enumerate(play(aggregator("aggregator=ideal"), local_norm=True).models()):
        for layer, source in enumerate((ideal, alone, ideal)):
            expected = list(source.models())[number][layer]
            torch.testing.assert_close(model[layer].state_dict(), expected.state_dict())


@pytest.mark.parametrize(
    ("options", "tolerance"), [("aggregator=float32", 0), ("link.power_dbm=60", 1e-5)]
)
def test_a_perfect_link_gives_the_exact_average(options, tolerance):
    ideal, sent = play(aggregator("aggregator=ideal")), play(aggregator(options))
    np.testing.assert_allclose(models(sent), models(ideal), rtol=0, atol=tolerance)


def test_updates_learn_where_whole_models_cannot():
    losses = {
        payload: play(aggregator(f"payload={payload}", "link.power_dbm=-52"), rounds=40).log[-9:]
        for payload in ("update", "model")
    }
    update, model = (np.mean([row["loss"] for row in rows]) for rows in losses.values())
    assert update < 0.1 * model


@pytest.mark.parametrize("scheme", ["payload=update", "payload=model", "aggregator=digital"])
@pytest.mark.parametrize(
    "fault",
    [
        "link.power_dbm=-300",
        "link.server_power_dbm=-300",
        "link.vehicle_noise_dbm=100",
        "channel.path_loss_db=[0,150,300]",
        "channel.correlation=0 link.phase_bits=1 channel.spread_db=60",
        "link.miss_probability=1",
        "link.miss_probability=0.6 solver=baseline link.antennas=1",
    ],
)
def test_the_worst_links_leave_finite_models_and_costs(scheme, fault):
    federation = play(aggregator(scheme, *fault.split()), rounds=4)
    assert np.isfinite(models(federation)).all()
    assert all((model[1].running_var > 0).all() for model in federation.models())
    cells = [cell for row in federation.log for cell in row.values() if isinstance(cell, float)]
    assert np.isfinite(cells).all()


@dataclass
class Decaying(Regression):
    """Its optimiser has moments in another memory layout, and a rate that depends on the last."""

    decay: float = 0.5

    def make_model(self):
        layers = nn.Conv2d(3, 4, 2, bias=False), nn.BatchNorm2d(4)
        return nn.Sequential(*layers).to(memory_format=torch.channels_last)

    def make_optimiser(self, model):
        return torch.optim.Adam(model.parameters(), 0.1, fused=True)

    def train(self, vehicle, model, optimiser, progress, rng):
        x = torch.from_numpy(rng.standard_normal((8, 3, 2, 2), np.float32))
        (model(x).flatten(1) - x[:, 0].flatten(1)).square().mean().backward()
        optimiser.step()
        optimiser.zero_grad()
        optimiser.param_groups[0]["lr"] *= self.decay
        return LocalUpdate(8, 0.0)


@pytest.mark.parametrize("in_memory_bytes", [1, 1 << 20])
def test_a_vehicle_learns_as_if_it_were_never_packed_away(in_memory_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(client_states, "_MOST_IN_MEMORY_BYTES", in_memory_bytes)
    task, alone = Decaying(), aggregator("aggregator=none")
    federation = Federation(task, alone, 4, seed=0, local_norm=True, folder=tmp_path)
    plain = list(federation.models())
    for _ in range(4):
        federation.run_round()
    for number, (model, kept) in enumerate(zip(plain, federation.models(), strict=True)):
        optimiser = task.make_optimiser(model)
        for index in range(1, 5):
            task.train("", model, optimiser, None, generator(0, "local update", index, number))
        torch.testing.assert_close(kept.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "make",
    [
        lambda parameters: torch.optim.Adam(parameters, torch.tensor(0.1)),
        lambda parameters: torch.optim.SGD(parameters, np.float32(0.125), momentum=0.9),
        lambda parameters: torch.optim.LBFGS(parameters, 0.1, max_iter=2),
    ],
)
def test_any_optimisers_state_is_kept(make):
    class Own(Regression):
        def make_model(self):
            return nn.Linear(3, 1)

        def make_optimiser(self, model):
            return make(model.parameters())

        def train(self, vehicle, model, optimiser, progress, rng):
            def loss():
                optimiser.zero_grad()
                (value := (model(torch.eye(3) + 1) - 5).square().mean()).backward()
                return value.item()

            optimiser.step(loss)
            optimiser.param_groups[0]["lr"] *= 0.5
            return LocalUpdate(3, 0.0)

    federation = Federation(task := Own(), aggregator("aggregator=none"), 3, seed=0)
    optimiser = task.make_optimiser(plain := next(federation.models()))
    for _ in range(3):
        federation.run_round()
        task.train("a", plain, optimiser, None, None)
    torch.testing.assert_close(next(federation.models()).state_dict(), plain.state_dict())


def test_an_aggregator_may_keep_the_arrays_that_it_is_given_or_returns():
    def keeping(sent, context):
        kept.extend((array, array.copy()) for array in (sent, sent + 1))
        return Aggregation(kept[-1][0])

    kept = []
    play(keeping, rounds=3)
    for array, as_it_was in kept:
        np.testing.assert_array_equal(array, as_it_was)


def test_no_damaged_byte_of_a_checkpoint_is_loaded(tmp_path):
    aircomp = aggregator()
    saved, path, refused = play(aircomp, rounds=2), tmp_path / "checkpoint", 0
    save_checkpoint(saved, path)
    content, rng = path.read_bytes(), np.random.default_rng(0)
    # The index of the parts is at the end.
    for place in [*rng.integers(len(content), size=50), *-rng.integers(1, 800, 250)]:
        damaged, loaded = bytearray(content), Federation(Regression(), aircomp, 2, seed=0)
        damaged[place] ^= 1 << rng.integers(8)
        path.write_bytes(damaged)
        before = loaded.server.models.copy()
        try:
            load_checkpoint(loaded, path)
        except DamagedError:
            refused += 1
            np.testing.assert_array_equal(loaded.server.models, before)
        else:  # such as a part's date
            np.testing.assert_array_equal(loaded.server.models, saved.server.models)
            np.testing.assert_equal(loaded.server.state, saved.server.state)
            assert (loaded.log, loaded.client_states[2]) == (saved.log, saved.client_states[2])
    assert refused > 100


def test_every_pair_is_sampled_as_often_and_the_rest_stand_idle():
    server = Federation(Regression(), aggregator(), 1, seed=0, vehicles_per_round=2).server
    left_out = [server.round(index).weights.argmin() for index in range(1, 1501)]
    np.testing.assert_allclose(np.bincount(left_out), 500, atol=60)
    log = play(aggregator(), rounds=6, vehicles_per_round=2).log
    idle = [row for row in log if not row["frames"]]
    assert [row["vehicle"] for row in idle] == ["abc"[k] for k in left_out[:6]]
    assert all((row["loss"], row["took_part"], row["energy_j"]) == (None, 0, 0) for row in idle)
    with pytest.raises(UserError, match="the fleet has 3"):
        play(aggregator(), vehicles_per_round=4)


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ("aggregator=ideal", 1e-6),
        ("aggregator=float32", 1e-6),
        ("aggregator=digital aggregator.relative_error=1e-4", 0.02),
        ("payload=update link.power_dbm=60", 1e-4),
        ("payload=model link.power_dbm=60", 1e-4),
    ],
)
def test_everyone_gets_the_mean_of_the_sampled(options, tolerance):
    def watched(sent, context):
        sampled = np.flatnonzero(context.weights)
        mean = np.average(sent[sampled], axis=0, weights=np.array([10, 30, 60])[sampled])
        result = link(sent, context)
        errors.append(np.abs(result.models - mean).max())
        return result

    link, errors = aggregator(*options.split()), []
    play(watched, rounds=5, vehicles_per_round=2)
    assert max(errors) < tolerance


@pytest.mark.parametrize("payload", ["update", "model"])
def test_listeners_cost_a_broadcast_at_the_rate_of_the_one_that_hears_worst(payload):
    near, far = (
        play(
            aggregator(f"payload={payload}", loss, "link.digital.bound=true"),
            rounds=6,
            vehicles_per_round=2,
        )
        for loss in ("channel.path_loss_db=60", "channel.path_loss_db=[60,60,130]")
    )
    pairs = zip(near.log[2::3], far.log[2::3], strict=True)
    listening = [(a, b) for a, b in pairs if not a["frames"]]
    assert listening
    for a, b in listening:
        assert a["downlink_bits"] == b["downlink_bits"] > 16 * near.server.models.shape[1]
        assert b["channel_uses"] > 2 * a["channel_uses"]


def test_under_sampling_the_errors_and_the_bill_are_of_an_analog_uplink_alone():
    def watched(sent, context):
        result, eta = link(sent, context), np.mean(sent[context.weights > 0] ** 2)
        errors.extend(np.mean((result.models - context.weights @ sent) ** 2, axis=1) / eta)
        return result

    noisy = "payload=model", "link.power_dbm=-30", "link.vehicle_noise_dbm=0"
    link, errors = aggregator(*noisy), []
    federation = play(watched, vehicles_per_round=2)
    for row, error in zip(federation.log, errors, strict=True):
        assert row["analog_uses"] == (federation.server.models.shape[1] + 1) // 2
        if row["frames"]:
            assert row["mse_realised"] == pytest.approx(error, rel=0.01)
            assert row["mse_predicted"] == pytest.approx(error, rel=0.15)


def test_listeners_that_missed_a_round_are_brought_back():
    def watched(sent, context):
        result = link(sent, context)
        server, heard = context.state.get("server"), result.costs.get("drift", [None] * 3)
        trained = np.concatenate([np.r_[s.span] for s in context.layout if s.kind == "parameter"])
        for model, drift in zip(result.models, heard, strict=True):
            if drift is not None:
                true = np.linalg.norm((model - server)[trained]) / np.linalg.norm(server[trained])
                assert drift == pytest.approx(true, abs=1e-6)
                drifts.append(true)
        return result

    link, drifts = aggregator("aggregator=digital", "link.miss_probability=0.3"), []
    log = play(watched, rounds=30, vehicles_per_round=1).log
    assert len(drifts) > 2 * sum(row["took_part"] for row in log)
    assert 0 < max(drifts) < 0.06
    assert {row.get("uplink_bits") for row in log if not row["frames"]} == {0, 32}


@pytest.mark.parametrize("scheme", ["payload=update", "aggregator=digital"])
def test_a_sampled_fleet_learns_although_vehicles_miss_rounds(scheme):
    log = play(aggregator(scheme, "link.miss_probability=0.3"), 60, vehicles_per_round=2).log
    losses = [row["loss"] for row in log if row["frames"]]
    assert np.mean(losses[-15:]) < 0.1 * losses[0]


def test_a_checkpoint_of_format_1_carries_on(tmp_path):
    """v2x-fl 0.1.0 wrote it after two rounds of `Decaying` at a constant rate, under `halfway`."""

    def halfway(sent, context):
        context.state["last"] = (context.state.get("last", 0) + context.weights @ sent) / 2
        return Aggregation(((sent + context.state["last"]) / 2).astype(np.float32))

    shutil.copy(Path(__file__).with_name("format_1.safetensors"), tmp_path / "latest.safetensors")
    resumed, unbroken = (Federation(Decaying(decay=1), halfway, 4, seed=0) for _ in range(2))
    load_newest(resumed, tmp_path)
    assert (resumed.rounds_done, len(resumed.log)) == (2, 6)
    for _ in range(2):
        resumed.run_round()
        save_in_turn(resumed, tmp_path)
    for _ in range(4):
        unbroken.run_round()
    for ours, theirs in zip(resumed.models(), unbroken.models(), strict=True):
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=1e-4)
    assert {path.name for path in tmp_path.iterdir()} == {"latest.npz", "previous.npz"}
