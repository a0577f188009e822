"""The algorithms on quadratics that differ, whose optima have closed forms."""

from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from v2x_fl.errors import UserError
from v2x_fl.federated import Masked, WholeModel
from v2x_fl.federated.aggregators import AirComp, Alone, Digital, Float32, Ideal, Tiers, TopK
from v2x_fl.federated.algorithms import FedAdam, FedAvg, FedAvgM, FedProx, Scaffold
from v2x_fl.federated.rounds import Federation
from v2x_fl.runs.checkpoints import load_checkpoint, save_checkpoint
from v2x_fl.tasks.interface import LocalUpdate
from v2x_fl.wireless.link import Link

SIZE, STEPS, RATE = 40, 5, 0.1
SAMPLES = np.array([1, 2, 3, 4])
_RNG = np.random.default_rng(0)
CURVATURES, CENTRES = _RNG.uniform(0.2, 3, (4, SIZE)), 3 + _RNG.normal(size=(4, SIZE))
OPTIMUM = SAMPLES @ (CURVATURES * CENTRES) / (SAMPLES @ CURVATURES)
SLOW = {"beta_1": 0.5, "beta_2": 0.99}
ALGORITHMS = [
    FedAvg(),
    FedProx(mu=0.5),
    FedAvgM(momentum=0.5),
    FedAdam(learning_rate=0.3, tau=1e-3, **SLOW),
    Scaffold(),
]


class Quadratics:
    """Vehicle k descends a_k (w − b_k)² / 2 in each dimension."""

    def __init__(self):
        self.samples = dict(zip("0123", SAMPLES.tolist(), strict=True))

    def make_model(self):
        return nn.ParameterList([torch.zeros(SIZE)])

    def make_optimiser(self, model):
        return torch.optim.SGD(model.parameters(), RATE)

    def train(self, vehicle, model, optimiser, progress, rng):
        for _ in range(STEPS):
            gradient = CURVATURES[int(vehicle)] * (
                model[0].detach().numpy() - CENTRES[int(vehicle)]
            )
            model[0].grad = torch.from_numpy(gradient).float()
            optimiser.step()
        return LocalUpdate(1, 0.0)


def play(algorithm, aggregator, rounds=40, **options):
    federation = Federation(Quadratics(), aggregator, 99, 0, algorithm=algorithm, **options)
    for _ in range(rounds):
        federation.run_round()
    return federation


def miss(federation, wanted=OPTIMUM):
    return np.sqrt(np.mean((federation.server.models - wanted) ** 2))


@pytest.mark.parametrize("algorithm", [FedAvg(), FedAvgM(momentum=0.5)])
def test_averaging_settles_where_local_steps_drift_to(algorithm):
    pulls = 1 - (1 - RATE * CURVATURES) ** STEPS
    drifted = SAMPLES @ (pulls * CENTRES) / (SAMPLES @ pulls)
    federation = play(algorithm, Ideal())
    assert miss(federation, drifted) < 1e-4
    assert miss(federation) > 0.05


def test_fedprox_settles_where_its_closed_form_says():
    stiffer = CURVATURES + 0.5
    pulls = (1 - (1 - RATE * stiffer) ** STEPS) * CURVATURES / stiffer
    wanted = SAMPLES @ (pulls * CENTRES) / (SAMPLES @ pulls)
    assert miss(play(FedProx(mu=0.5), Ideal()), wanted) < 1e-4


@pytest.mark.parametrize("sampled", [None, 2])
def test_scaffold_is_the_papers_option_ii_and_finds_the_true_optimum(sampled):
    federation = play(Scaffold(), Ideal(), rounds=0, vehicles_per_round=sampled)
    x, c, own = np.zeros(SIZE), np.zeros(SIZE), np.zeros((4, SIZE))
    for index in range(1, 61):
        weights, y = federation.server.round(index).weights, np.tile(x, (4, 1))
        for _ in range(STEPS):
            y -= RATE * (CURVATURES * (y - CENTRES) - own + c)
        own = np.where(weights[:, None] > 0, own - c + (x - y) / (STEPS * RATE), own)
        x, c = weights @ y, SAMPLES @ own / SAMPLES.sum()
        federation.run_round()
        assert miss(federation, x) < 1e-4
    assert miss(federation) < 1e-3


@pytest.mark.parametrize("algorithm", ALGORITHMS, ids=lambda own: type(own).__name__)
@pytest.mark.parametrize(
    "kind", [AirComp, Digital, Float32, partial(Tiers, units=2, cloud_every=1)]
)
@pytest.mark.parametrize(("sampled", "missed"), [(None, 0.3), (3, 0.3)])
def test_each_learns_over_each_link_with_sampling_and_missed_rounds(
    algorithm, kind, sampled, missed
):
    aggregator = kind(link=Link(antennas=32, miss_probability=missed))
    federation, late = play(algorithm, aggregator, 12, vehicles_per_round=sampled), []
    for _ in range(15):  # over which the noise of sampling averages out
        federation.run_round()
        late.append(federation.server.models.copy())
    assert {row["took_part"] for row in federation.log} == {0, 1}
    # It starts 3 away, and a vehicle alone would end 0.9 away.
    assert np.sqrt(np.mean((np.mean(late, axis=0) - OPTIMUM) ** 2)) < 0.4


def test_scaffolds_mean_gradient_is_the_fleets_even_between_the_clouds_rounds():
    tiers = Tiers(link=Link(antennas=32), cloud_every=3)
    assert miss(play(Scaffold(), tiers, 24)) < miss(play(FedAvg(), tiers, 24))


def test_a_vehicle_that_misses_a_round_misses_scaffolds_vector_too():
    log = play(Scaffold(), Float32(link=Link(miss_probability=0.5)), 6).log
    assert {(row["took_part"], row["uplink_bits"]) for row in log} == {(0, 0), (1, 64 * SIZE)}


def test_scaffold_fine_tunes_on_each_vehicles_own_gradient():
    federation = Federation(Quadratics(), Ideal(), 10, 0, algorithm=Scaffold(), local_rounds=1)
    for _ in range(10):
        before = federation.server.models.copy()
        federation.run_round()
    expected = CENTRES + (before - CENTRES) * (1 - RATE * CURVATURES) ** STEPS
    np.testing.assert_allclose(federation.server.models, expected, atol=1e-5)


def test_top_k_does_not_count_scaffolds_vector_twice():
    assert miss(play(Scaffold(), TopK(), 99)) < miss(play(FedAvg(), TopK(), 99))


def test_scaffold_pays_for_its_second_vector():
    plain, double = (play(own, Float32(), 1).log[0] for own in (FedAvg(), Scaffold()))
    assert (plain["uplink_bits"], plain["downlink_bits"]) == (32 * SIZE, 32 * SIZE)
    assert (double["uplink_bits"], double["downlink_bits"]) == (64 * SIZE, 64 * SIZE)
    assert double["airtime_s"] == pytest.approx(2 * plain["airtime_s"], rel=0.05)


@pytest.mark.parametrize("algorithm", ALGORITHMS[2:], ids=lambda own: type(own).__name__)
def test_alone_each_is_plain_local_training(algorithm):
    wanted = CENTRES * (1 - (1 - RATE * CURVATURES) ** (3 * STEPS))
    assert miss(play(algorithm, Alone(), 3), wanted) < 1e-5


@pytest.mark.parametrize("algorithm", ALGORITHMS[2:], ids=lambda own: type(own).__name__)
@pytest.mark.parametrize("kind", [AirComp, Tiers])
def test_a_resumed_run_is_the_same_bit_for_bit(algorithm, kind, tmp_path):
    aggregator = kind(link=Link(antennas=16, miss_probability=0.2), payload=Masked())
    whole, first, second = (play(algorithm, aggregator, n, vehicles_per_round=3) for n in (7, 4, 0))
    save_checkpoint(first, tmp_path / "a.npz")
    load_checkpoint(second, tmp_path / "a.npz")
    for _ in range(3):
        second.run_round()
    assert np.array_equal(second.server.models, whole.server.models)


@pytest.mark.parametrize(
    "algorithm",
    [FedAvgM(momentum=0, learning_rate=2.2), FedAdam(learning_rate=0.01, tau=1e-4, **SLOW)],
)
def test_large_server_steps_keep_the_vehicles_together_over_the_air(algorithm):
    exact, heard = (play(algorithm, own, 60).server.models for own in (Ideal(), AirComp()))
    assert np.abs(heard - exact).max() < 0.02


def test_a_server_step_on_noisy_means_of_whole_models_is_refused():
    with pytest.raises(UserError, match="payload=update"):
        play(FedAvgM(), AirComp(payload=WholeModel()), 1)
