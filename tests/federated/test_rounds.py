from dataclasses import dataclass, field

import numpy as np
import pytest
import torch
from support import build
from torch import nn

from v2x_fl.errors import UserError
from v2x_fl.federated.checkpoints import load_checkpoint, save_checkpoint
from v2x_fl.federated.interface import Aggregation
from v2x_fl.federated.parameters import to_vector
from v2x_fl.federated.rounds import Federation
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
        federation.play_round(map)
    return federation


def models(federation):
    return np.stack(
        [to_vector(vehicle.model, federation.layout) for vehicle in federation.vehicles]
    )


def aggregator(*overrides):
    return build("aggregator", *overrides)


def test_ideal_gives_everyone_the_weighted_mean_with_its_statistics():
    alone, ideal = play(aggregator("aggregator=none")), play(aggregator("aggregator=ideal"))
    for number, vehicle in enumerate(ideal.vehicles):
        for name, tensor in vehicle.model.state_dict().items():
            a, b, c = (other.model.state_dict()[name] for other in alone.vehicles)
            if name.endswith("num_batches_tracked"):
                assert tensor.item() == number + 1  # counters stay at home
            else:
                assert not torch.equal(a, c)
                torch.testing.assert_close(tensor, 0.1 * a + 0.3 * b + 0.6 * c)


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

    def watched(sent, this):
        result = noisy(sent, this)
        (span,) = (segment.span for segment in this.layout if segment.kind == "variance")
        negatives.append((result.models[:, span] < 0).sum())
        return result

    for vehicle in play(watched, rounds=3).vehicles:
        assert (vehicle.model[1].running_var > 0).all()
        assert vehicle.model.eval()(torch.ones(1, 3)).isfinite().all()
    assert negatives[-1] > 10


def test_a_ruined_model_stops_the_run_and_names_the_round():
    with pytest.raises(UserError, match="Round 2: a's model has blown up after aggregation"):
        play(lambda sent, this: Aggregation(sent * (np.nan if this.index == 2 else 1)), rounds=3)


def test_a_checkpoint_resumes_bit_for_bit_with_the_aggregators_state(tmp_path):
    def smoothed(sent, this):
        this.state["mean"] = 0.5 * (this.state.get("mean", sent[0]) + sent.mean(axis=0))
        return aggregator("link.power_dbm=-50")(np.tile(this.state["mean"], (3, 1)), this)

    save_checkpoint(play(smoothed, rounds=2), tmp_path / "checkpoint")
    resumed = Federation(Regression(), smoothed, 3, seed=0)
    load_checkpoint(resumed, tmp_path / "checkpoint")
    resumed.play_round(map)
    np.testing.assert_array_equal(models(resumed), models(play(smoothed, rounds=3)))
    assert [row["round"] for row in resumed.log] == [1, 1, 1, 2, 2, 2, 3, 3, 3]
    np.testing.assert_array_equal(resumed.variances.rows, play(smoothed, rounds=3).variances.rows)


def test_local_norms_stay_with_their_vehicles():
    alone, ideal = (play(aggregator(f"aggregator={name}")) for name in ("none", "ideal"))
    for number, vehicle in enumerate(
        play(aggregator("aggregator=ideal"), local_norm=True).vehicles
    ):
        for layer, source in enumerate((ideal, alone, ideal)):
            torch.testing.assert_close(
                vehicle.model[layer].state_dict(), source.vehicles[number].model[layer].state_dict()
            )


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
    assert all((vehicle.model[1].running_var > 0).all() for vehicle in federation.vehicles)
    cells = [cell for row in federation.log for cell in row.values() if isinstance(cell, float)]
    assert np.isfinite(cells).all()
