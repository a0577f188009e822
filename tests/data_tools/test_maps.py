"""Imported maps: dead ends, left-hand traffic, direct junctions, and files that are at fault."""

import json
import math

import numpy as np
import pytest
import shapely
from support import build, state, succeed
from xodr import LANE_M, MAPS, document, road, star

from v2x_fl.data_tools.embedded.network import build_network
from v2x_fl.data_tools.embedded.world import EpisodeWorld, World
from v2x_fl.data_tools.recording import Episode
from v2x_fl.errors import UserError
from v2x_fl.kitti.folder import open_fleet

EPISODE = Episode(0, "train", range(100, 850, 2))  # as long as the demo's
STEP_S = 0.2


def network_of(text, folder):
    (folder / "m.xodr").write_bytes(text if isinstance(text, bytes) else text.encode())
    return build_network(str(folder / "m.xodr"), folder, None)


def drive(text, folder, *overrides):
    """The world, the episode, (snapshots, actors) of x + iy and of headings, and the speeds."""
    (folder / "m.xodr").write_text(text)
    world = World(build("scenario", f"scenario.map={folder}/m.xodr", *overrides), folder)
    episode_world = EpisodeWorld(world, EPISODE)
    snapshots = list(episode_world.snapshots(EPISODE.ticks, 0))
    poses = np.array([snapshot.world_from_actor for snapshot in snapshots])
    places, headings = (poses[..., :2, column] @ [1, 1j] for column in (3, 0))
    return (
        world,
        episode_world,
        places,
        headings,
        np.array([snapshot.speeds_mps for snapshot in snapshots]),
    )


def assert_fleet_keeps_driving(world, places, speeds):
    fleet = places[:, :4]
    assert np.isfinite(fleet).all()
    assert shapely.contains_xy(world.network.carriageway, fleet.real, fleet.imag).all()
    # SUMO changes lane in one tick.
    assert (np.abs(np.diff(fleet, axis=0)) < STEP_S * speeds[1:, :4] + LANE_M + 0.5).all()
    assert (STEP_S * speeds[:, :4].sum(axis=0) > 30).all()
    assert np.nanmean(speeds[-50:]) > 1  # no gridlock


@pytest.mark.parametrize("name", MAPS)
def test_the_fleet_stays_on_the_road_and_nobody_vanishes(name, tmp_path):
    world, _, places, _, speeds = drive(MAPS[name], tmp_path)
    assert_fleet_keeps_driving(world, places, speeds)
    assert (np.diff(np.isfinite(places).astype(int), axis=0) >= 0).all()


@pytest.mark.parametrize(
    ("name", "scenario"),
    [
        *(
            (name, s)
            for name in ("straight", "one_way", "disconnected")
            for s in ("platoon", "mixed")
        ),
        *((name, "intersection") for name in ("t_with_stubs", "left_crossroads")),
        ("left_direct_exit", "platoon"),
    ],
)
def test_scenarios_drive_on_maps_with_dead_ends(name, scenario, tmp_path):
    world, _, places, _, speeds = drive(MAPS[name], tmp_path, f"scenario={scenario}")
    assert_fleet_keeps_driving(world, places, speeds)


def test_a_car_turns_round_no_tighter_than_it_can_and_keeps_right(tmp_path):
    _, _, places, headings, _ = drive(document(road(1, 0j, 0, 100)), tmp_path)
    fleet, headings = places[:, :4], headings[:, :4]
    assert (fleet.real.min(axis=0) < 0).all()
    assert (fleet.real.max(axis=0) > 100).all()
    turned, driven = np.angle(headings[1:] / headings[:-1]), np.abs(np.diff(fleet, axis=0))
    assert (np.abs(turned) <= driven / 3.5 + 1e-3).all()
    on_road = (fleet.real > 3) & (fleet.real < 97)
    np.testing.assert_allclose((fleet.imag * headings.real)[on_road], -LANE_M / 2, atol=0.31)


def test_a_one_way_road_is_never_driven_backwards(tmp_path):
    _, episode_world, places, headings, _ = drive(document(road(1, 0j, 0, 150, left=0)), tmp_path)
    places, headings = (x[:, : len(episode_world.drivers)] for x in (places, headings))
    on_road = (places.real > 5) & (places.real < 145) & (np.abs(places.imag + 1.75) < LANE_M)
    assert 0.3 < on_road.mean() < 0.7
    assert (headings[on_road].real > 0.99).all()


@pytest.mark.parametrize(("rule", "side"), [("LHT", 1), ("lht", 1), ("RHT", -1)])
def test_everything_keeps_to_the_maps_side(rule, side, tmp_path):
    """Two lanes each way along y = 40, so a mirrored map would show."""
    text = document(road(1, 100 + 40j, 0, 400, 2, 2), rule=rule)
    world, episode_world, places, headings, _ = drive(text, tmp_path)
    to_kerb = side * (places.imag - 40) * np.sign(headings.real)
    on_road = (places.real > 110) & (places.real < 490)
    for index, actor in enumerate(episode_world.drivers):
        off_lane = to_kerb[on_road[:, index], index, None] - [1.75, 5.25]
        assert (np.abs(off_lane - (actor.name == "Cyclist")).min(axis=1) < 0.31).all()
    walkers, parked = np.split(
        to_kerb[:, len(episode_world.drivers) :], [len(episode_world.walkers)], axis=1
    )
    assert (
        np.abs(walkers[on_road[:, len(episode_world.drivers) :][:, : len(episode_world.walkers)]])
        > 8
    ).all()
    in_bays = parked[0][np.abs(np.abs(parked[0]) - 8.55) < 0.3]
    assert len(in_bays) > 20
    assert (in_bays > 0).all()
    assert abs(world.scenario.locate_roadside_unit_m(world.roads)[1] - 40) == pytest.approx(8.25)


@pytest.mark.parametrize(
    "shape",
    [
        '<arc curvature="0.01"/>',
        '<spiral curvStart="-0.002" curvEnd="0.02"/>',
        '<poly3 a="0" b="0" c="0.002" d="0.00001"/>',
        '<paramPoly3 aU="0" bU="100" cU="0" dU="0" aV="0" bV="0" cV="30" dV="-10"/>',
    ],
)
def test_left_hand_lanes_lie_where_right_hand_ones_do_and_run_the_other_way(shape, tmp_path):
    """netconvert reads the right-hand map as it is, which makes that the reference."""
    part = road(1, 30 + 70j, 0.7, 100, ["median", "driving"], 2, shape=shape, offset=1.5)
    header = 'revMinor="7"><offset x="300" y="500" z="0" hdg="0"/></header>'
    left, right = (
        network_of(document(part, rule=rule).replace('revMinor="7"/>', header), tmp_path).roads
        for rule in ("LHT", "RHT")
    )
    for ours, theirs in (("1", "-1"), ("-1", "1")):
        np.testing.assert_allclose(left.lines_m[ours][::-1], right.lines_m[theirs], atol=0.05)


def test_a_left_hand_junction_is_crossed_on_the_left(tmp_path):
    text = star([(0, 80), (90, 80), (180, 80), (270, 80)], "LHT", lanes=2)
    _, episode_world, places, headings, _ = drive(text, tmp_path, "scenario=intersection")
    places, headings = (
        x[:, : len(episode_world.drivers)] for x in (places - (300 + 200j), headings)
    )
    on_arms = (np.abs(places) > 22) & (np.abs(places) < 88)
    assert ((places / headings)[on_arms].imag > 1).all()
    arms = np.round(np.angle(places) / (np.pi / 2)) % 4
    assert all(len(set(arms[on_arms[:, k], k])) > 1 for k in range(4))


def test_lanes_listed_in_any_order_keep_their_places(tmp_path):
    network = network_of(document(road(1, 0j, 0, 100, *[["driving", "parking"]] * 2)), tmp_path)
    assert network.roads.lines_m["1"][0, 1] == 1.75
    assert (tmp_path / "roads.net.xml").read_text().count('5.25" type="restricted"') == 2


@pytest.mark.parametrize(
    ("kinds", "kerb_lane"),
    [
        (["driving", "stop"], 1),
        (["driving", "slipLane"], 2),
        (["bidirectional", "driving"], 2),
        (["driving", "biking", "driving"], 3),
    ],
)
def test_routes_take_the_outermost_lane_that_is_for_driving(kinds, kerb_lane, tmp_path):
    network = network_of(document(road(1, 0j, 0, 100, kinds, kinds)), tmp_path)
    assert network.roads.lines_m["1"][0, 1] == pytest.approx((kerb_lane - 0.5) * LANE_M)
    driven = sum(kind in ("driving", "slipLane") for kind in kinds)
    assert network.lane_length_m == pytest.approx(2 * 100 * driven, rel=0.1)


def test_a_reversed_lane_is_warned_of(tmp_path, caplog):
    network_of(
        MAPS["short"].replace('type="driving"', 'type="driving" direction="reversed"'), tmp_path
    )
    assert 'ignores a lane\'s direction="reversed"' in caplog.text


@pytest.mark.parametrize(
    "name", ["direct", "direct_head_to_head", "direct_exit", "left_direct_exit"]
)
def test_traffic_passes_straight_through_a_direct_junction(name, tmp_path):
    _, episode_world, places, headings, _ = drive(MAPS[name], tmp_path)
    places, headings = (x[:, : len(episode_world.drivers)] for x in (places, headings))
    assert (np.diff(places.real > 200, axis=0).any(axis=0)).mean() > 0.5
    assert (np.abs(headings[np.abs(places - 200) < 15].real) > 0.95).all()


def test_a_direct_junction_links_only_the_lanes_that_it_names(tmp_path):
    network_of(MAPS["direct_exit"], tmp_path)
    lines = (tmp_path / "roads.net.xml").read_text().splitlines()
    links = {tuple(line.split('"')[3:8:2]) for line in lines if '<connection from="-1"' in line}
    assert links == {("-3", "0", "0"), ("-2", "1", "0"), ("-2", "2", "1")}  # to, from lane, to lane


def test_traffic_is_thinned_to_fit_a_short_road(tmp_path, caplog):
    _, episode_world, *_ = drive(document(road(1, 0j, 0, 150)), tmp_path)
    assert len(episode_world.drivers) == 20
    assert "room for only 16 of the 53 other vehicles" in caplog.text


@pytest.mark.parametrize(
    ("length_m", "scenario", "message"),
    [
        (10, "town", "20 m of lanes have room for only 2 of the fleet's 4"),
        (15, "platoon", "platoon does not fit"),
        (500, "intersection", "needs a map with a junction"),
    ],
)
def test_a_scenario_that_a_road_cannot_hold_says_so(length_m, scenario, message, tmp_path):
    with pytest.raises(UserError, match=message):
        drive(document(road(1, 0j, 0, length_m)), tmp_path, f"scenario={scenario}")


GOOD = MAPS["direct"]
FAULTS = {
    r'mixes left-hand traffic \(road 1, rule="LHT"\).*road 2': GOOD.replace("RHT", "LHT", 1),
    'rule="LEFT"': GOOD.replace("RHT", "left"),
    "virtual junction 9": GOOD.replace("direct", "virtual").replace("linkedRoad", "other"),
    "direct junction 9": GOOD.replace('contactPoint="start"', ""),
    "not well-formed XML.*line 3": GOOD[:300],
    "<osm>, not <OpenDRIVE>": "<osm/>",
    "Two roads have the id 1": document(road(1, 0j, 0, 50), road(1, 50j, 0, 50)),
    "Road 1 has no planView": GOOD.replace("planView", "plan"),
    '<geometry> has x="200,5"': GOOD.replace('x="200.0"', 'x="200,5"'),
    '<geometry> has hdg="nan"': document(road(1, 0j, math.nan, 50)),
    "1000000 km of road are over the limit": document(road(1, 0j, 0, 1e9)),
    "no road with a driving lane": GOOD.replace("driving", "sidewalk"),
    "(?s)netconvert failed.*'a'.*likely cause": GOOD.replace('a="3.5"', ""),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_faulty_map_is_named_with_its_cause(message, tmp_path):
    with pytest.raises(UserError, match=message) as refusal:
        network_of(FAULTS[message], tmp_path)
    assert f"scenario.map={tmp_path}/m.xodr" in str(refusal.value)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("<OpenDRIVE>", '<OpenDRIVE xmlns="urn:opendrive">'),
        lambda text: text.replace('"', "'"),
    ],
)
def test_a_map_reads_the_same_however_it_is_saved(save, tmp_path):
    clean, other = (network_of(how(MAPS["left_direct_exit"]), tmp_path) for how in (str, save))
    assert other.roads.left_hand
    assert other.carriageway.equals(clean.carriageway)


def test_a_left_hand_dead_end_gives_every_frame(tmp_path):
    (tmp_path / "ROAD.XODR").write_text(document(road(1, 0j, 0, 60), rule="LHT"))
    succeed(
        "collect", "experiment=smoke", f"scenario.map={tmp_path}/ROAD.XODR", f"out={tmp_path}/d"
    )
    counts = json.loads((tmp_path / "d/dataset.json").read_text())["vehicles"].values()
    assert [(c["train_frames"], c["val_frames"]) for c in counts] == [(8, 6)] * 4
    poses = np.array(
        [state(f, i)["world_from_lidar"] for f in open_fleet(tmp_path / "d") for i in f.ids("all")]
    )
    on_road = np.abs(poses[:, 0, 3] - 30) < 27
    assert 10 < on_road.sum() < 56
    assert (poses[on_road, 1, 3] * poses[on_road, 0, 0] > 1).all()
