"""Aggregation for a moving fleet: the digital downlink, missed rounds and lost messages."""

import copy
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import build, results, succeed

import v2x_fl
from v2x_fl.coding.quantiser import decode, draw_dither
from v2x_fl.common import generator
from v2x_fl.federated import Exchange, Round, Segment, downlink
from v2x_fl.federated.aggregators import AirComp
from v2x_fl.pipeline.config import Request
from v2x_fl.wireless import Link, Multipath, Paths, RecordedTrajectory, Urban
from v2x_fl.wireless.channels import Places

pytestmark = pytest.mark.usefixtures("unrendered_reports")

RNG, SIZE = np.random.default_rng, 6000
LAYOUT = [
    Segment("weights", "parameter", slice(0, 5900)),
    Segment("frozen", "parameter", slice(5900, 5950)),
    Segment("variances", "variance", slice(5950, SIZE)),
]
MOVING = np.repeat([1, 0, 0.1], [5900, 50, 50]).astype(np.float32)
INITIAL = np.append(RNG(0).standard_normal(5950, np.float32), np.ones(50, np.float32))
PATTERNS = {
    "one at a time": lambda index: np.arange(4) == index % 4,
    "two halves in long turns": lambda index: np.arange(4) // 2 == index // 10 % 2,
    "one away until the end": lambda index: (np.arange(4) > 0) | (index >= 58),
    "at random, often nobody": lambda index: RNG(index).random(4) < 0.3,
}


def in_reach(pattern):
    """A channel with one path for each vehicle of the round's pattern, and none for the others."""

    def channel(scene, rng):
        direction = np.array([[1.0, 0, 0]])
        paths = [
            Paths(np.array([3e-6 * here]), np.zeros(1), np.array([100.0]), direction)
            for here in pattern(scene.round_index)
        ]
        return Multipath(paths, np.full(4, 100.0))

    return channel


def play(aggregator, train, rounds):
    """Yields each round's result."""
    models, state = np.tile(INITIAL, (4, 1)), {}
    for index in range(1, rounds + 1):
        context = Round(
            index, 0, list("abcd"), np.full(4, 0.25), LAYOUT, state, INITIAL, lambda _: None
        )
        result = aggregator(train(models, index), context)
        models = result.models
        yield result, state


def wander(models, index):
    return models + 0.05 * MOVING * RNG(index).standard_normal(models.shape, np.float32)


def street(*overrides, **parts):
    return build("aggregator", "link=street", *overrides).model_copy(update=parts)


@pytest.mark.parametrize(
    "scheme", ["link.downlink=digital", "link.downlink=analog", "aggregator=digital"]
)
@pytest.mark.parametrize("pattern", PATTERNS)
def test_it_stays_stable_however_rounds_are_missed(pattern, scheme):
    """Each vehicle goes half way to the optimum in a round, so a late change is mostly known."""
    best = INITIAL + MOVING * RNG(1).standard_normal(SIZE, np.float32)
    aggregator = street(scheme, channel=in_reach(PATTERNS[pattern]))
    distances = [
        np.linalg.norm(result.models - best, axis=1).max() / np.linalg.norm(INITIAL - best)
        for result, _ in play(aggregator, lambda models, _: (models + best) / 2, 60)
    ]
    assert max(distances) < 1
    assert distances[-1] < 0.03


def test_a_digital_downlink_leaves_all_with_one_model_whose_error_does_not_grow():
    """With a step of twice the change's rms, a Gaussian change takes 1.42 bits."""
    aggregator = street(channel=in_reach(lambda index: (np.arange(4) > 0) | (index % 10 < 5)))
    for index, (result, state) in enumerate(play(aggregator, wander, 30), start=1):
        heard = result.models[result.received]
        assert len(heard) == 3 + (index % 10 < 5)
        assert (heard == heard[0]).all()
        np.testing.assert_array_equal(heard[0, 5900:5950], INITIAL[5900:5950])
        assert np.std((heard[0] - state["server"])[:5900]) < 0.9 * 0.05 / 2
        messages = result.costs["downlink_bits"][0] / 5900
        assert 3.3 < messages < 5 if index % 10 == 0 else 1.2 < messages < 1.9


def test_the_broadcasts_bytes_and_a_vehicles_own_copy_give_the_model(monkeypatch):
    def spy(indices, dither):
        sent.append((encode(indices, dither), dither))
        return sent[-1][0]

    sent, encode = [], downlink.encode
    monkeypatch.setattr(downlink, "encode", spy)
    ((result, _),) = play(build("aggregator", "link.downlink=digital"), wander, 1)
    change, (message, dither) = (result.models[0] - INITIAL)[:5900], sent[0]
    steps = decode(message, dither) - dither
    step = change @ steps / (steps @ steps)
    np.testing.assert_allclose(step * steps, change, atol=1e-5)
    # That dither is the copy's fraction on a lattice whose offsets both ends draw.
    fractions = INITIAL[:5900] / step + draw_dither(5900, generator(0, "downlink dither", 1))
    np.testing.assert_allclose(np.exp(2j * np.pi * (fractions - dither)), 1, atol=0.01)
    assert result.costs["downlink_bits"][0] > 8 * sum(len(own) for own, _ in sent)


def test_a_vehicle_that_joins_late_is_sent_the_first_model_then():
    channel = in_reach(lambda index: (np.arange(4) > 0) | (index >= 3))
    aggregator, bits = street(channel=channel), []
    for is_known in (True, False):
        models, state = np.tile(INITIAL, (4, 1)), {}
        for index in range(1, 5):
            given = index, 0, list("abcd"), np.full(4, 0.25), LAYOUT, state, INITIAL, lambda _: None
            result = aggregator(wander(models, index), Round(*given, is_initial_known=is_known))
            models = result.models
            bits.append(np.nanmax(result.costs["downlink_bits"]))
    more = (np.array(bits[4:]) - bits[:4]) / (32 * SIZE)
    assert more == pytest.approx([1, 0, 1, 0], abs=0.05)


def test_a_links_own_server_power_holds_on_a_street(tmp_path):
    (tmp_path / "link").mkdir()
    (tmp_path / "link/quiet.yaml").write_text("defaults: [street, _self_]\nserver_power_dbm: 10\n")
    for word, dbm in (("link=quiet", 10), ("link=paper", 30), ("link.server_power_dbm=null", None)):
        config = Request("train", [word, "channel=urban_flat"], config_dir=tmp_path).compose()
        assert config.link.server_power_dbm == dbm


def test_other_speeds_or_channels_do_not_get_an_earlier_runs_results(smoke_data, tmp_path):
    words = "task=regression", "task.vehicles=4", "rounds=2"
    drive = shutil.copytree(smoke_data, tmp_path / "drive")
    aged = {"drive": drive, "channel.delay_s": 1e-3, "out": tmp_path / "aged"}
    own = {"aggregator": AirComp(link=Link(antennas=8)), "channel": "urban_flat"}
    own |= {"drive": drive, "out": tmp_path / "own"}
    for options in (aged, own):
        v2x_fl.train(*words, **options)
    for path in drive.glob("*/training/state/*.json"):
        state = json.loads(path.read_text())
        state["speed_mps"] += 5
        state["roadside_unit_m"][0] += 30
        path.write_text(json.dumps(state))
    for options, key in ((aged, "ageing"), (own, "channels")):
        with pytest.raises(v2x_fl.UserError, match=key):
            v2x_fl.train(*words, **options)


def test_a_lost_message_voids_the_round_and_its_airtime_is_still_billed():
    def fading(scene, rng):
        """In round 2 its two paths cancel soon after the sweep."""
        shifts_hz = np.array([-150.0, 150]) * (scene.round_index == 2)
        paths = Paths(np.full(2, 3e-7), np.zeros(2), shifts_hz, np.array([[1.0, 0, 0]] * 2))
        return Multipath([paths] * 4, np.full(4, 150.0))

    aggregator = street("aggregator=float32", "link.ofdm.max_attempts=1", channel=fading)

    class Counting(type(aggregator)):
        def exchange(self, models, context, link_round):
            context.state.setdefault("rounds", np.zeros(1))[0] += 1
            return super().exchange(models, context, link_round)

    (first, _), (second, state) = play(Counting(**dict(aggregator)), wander, 2)
    assert (first.costs["void"][0], second.costs["void"][0]) == (0, 1)
    np.testing.assert_array_equal(second.models, wander(first.models, 2))
    assert not second.received.any()
    assert not second.costs["took_part"].any()
    assert state["rounds"] == 1
    assert second.costs["airtime_s"][0] > 2e-3


def test_a_vehicle_that_hears_badly_does_not_void_the_others_rounds():
    deaf = "link.vehicle_noise_dbm=[-90,-90,-90,-42]"
    rounds = [r for r, _ in play(street(deaf, channel=in_reach(lambda _: np.ones(4))), wander, 14)]
    assert all(result.received[:3].all() for result in rounds)


def test_one_design_a_round_keeps_a_parked_fleets_whole_models():
    def parked(scene, rng):
        places = Places(np.array([[40.0, 10 * k, -3] for k in range(4)]), *np.zeros((2, 4)))
        return Urban()(replace(scene, drive=lambda _: places), rng)

    options = "link=one_design", "payload=model", "link.antennas=100"
    *_, (result, _) = play(street(*options, channel=parked), lambda models, _: models, 5)
    np.testing.assert_allclose(result.models @ INITIAL / (INITIAL @ INITIAL), 1, atol=0.1)


def test_a_users_payload_runs_on_a_moving_channel_and_cannot_reach_it():
    def plain(models, context, link_round, superpose):
        with pytest.raises(v2x_fl.UserError, match="recorded poses"):
            context.drive(0)
        return superpose(models).parameters

    channel = in_reach(lambda _: np.ones(4))
    link = build("link", "link=street", "link.downlink=analog")
    ((result, _),) = play(AirComp(link=link, channel=channel, payload=plain), wander, 1)
    assert np.std(result.models - wander(np.tile(INITIAL, (4, 1)), 1).mean(axis=0)) < 0.15


def test_your_own_torch_models_follow_a_recorded_drive(smoke_data):
    models = [torch.nn.Linear(300, 10)]
    models.append(copy.deepcopy(models[0]))
    aggregator = street("link.power_dbm=60", "link.server_power_dbm=60", channel=Urban())
    exchange = Exchange(models, aggregator, drive=RecordedTrajectory(str(smoke_data), ["a", "b"]))
    before = models[0].weight.detach().clone()
    models[0].weight.data += 2
    exchange()
    assert (models[1].weight - before).mean().item() == pytest.approx(1, abs=0.1)


def test_a_small_task_borrows_a_drive_learns_and_resumes_bit_for_bit(smoke_data, tmp_path, capsys):
    words = ["task=regression", "task.vehicles=6", "link=street", "channel=urban"]
    words += [f"drive={smoke_data}", "channel.round_s=3", "link.miss_probability=0.2"]
    succeed("train", *words, "rounds=12", f"out={tmp_path}/whole")
    succeed("train", *words, "rounds=5", f"out={tmp_path}/parts")
    parts = v2x_fl.train(resume=tmp_path / "parts", rounds=12)
    (whole_files, whole), (files, rows) = results(tmp_path / "whole"), results(parts.path)
    assert {name: files[name] for name in whole_files} == whole_files
    assert rows[-42:] == whole[-42:]
    losses = parts.rounds.groupby("round")["loss"].mean()
    assert losses[12] < 0.7 * losses[1]
    assert 0.3 < parts.rounds["took_part"].mean() < 0.95

    assert (
        "Beam sweeps" in v2x_fl.write_report(runs=[parts], out=tmp_path / "page").page.read_text()
    )

    capsys.readouterr()
    deaf = "link.power_dbm=-90", "link.gamma=2", "rounds=2"
    succeed("train", *words[:-1], *deaf, f"out={tmp_path}/deaf")
    succeed("train", *words, "solver=agp_refined", "rounds=3", f"out={tmp_path}/refined")
    warnings = capsys.readouterr().err
    for text in ("trained alone: vehicle_0", "t and r are not used", "link.gamma does nothing"):
        assert warnings.count(text) == 1
