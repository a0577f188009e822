"""Routes on CARLA's own map code, driven by a port of the Traffic Manager's rule."""

from itertools import groupby, pairwise
from types import SimpleNamespace

import numpy as np
import pytest
import xodr
from support import build, oracle, real

carla = oracle("carla")
from stand_in.manager import Graph  # noqa: E402

from v2x_fl.data_tools.carla.frames import to_location  # noqa: E402
from v2x_fl.data_tools.carla.incidents import IncidentWatch  # noqa: E402
from v2x_fl.data_tools.carla.lanes import read_roads  # noqa: E402
from v2x_fl.data_tools.carla.paths import Paths  # noqa: E402

pytestmark = pytest.mark.python312
MAPS = {
    "short lanes": lambda: xodr.village([3, 20, 4.5, 14]),
    "lanes under a step": lambda: xodr.village([0.5, 12, 1.5, 30], reach=9),
    "Town02": lambda: (real("maps") / "Town02.xodr").read_text(),
    "Town10HD": lambda: (real("maps") / "Town10HD.xodr").read_text(),
}


def incidents(town, roads, route, locations, step_s=0.1):
    watch = IncidentWatch(town, roads, {"car": 7})
    watch.expect_route(7, route)
    for k, location in enumerate(locations):
        state = SimpleNamespace(get_transform=lambda at=location: carla.Transform(at))
        watch.look(SimpleNamespace(find={7: state}.get), k * step_s)
    return watch.counts()["car"]


def drives(town, roads, path_of, count=40):
    """Random routes, each with the places that the manager passes, and whether those keep to it."""
    graph, rng = Graph(town), np.random.default_rng(3)
    long_lanes = [lane for lane in roads.lanes if roads.length_m(lane) > 10]
    for lane in rng.choice(long_lanes, count):
        route = roads.walk(str(lane), 200, rng)
        nodes = graph.driven(to_location(roads.middle_m(lane)), path_of(route))
        passed = [own.lane for own in nodes if own.lane in long_lanes]
        planned = [own for own in route if own in long_lanes]
        steps = (np.linspace(a.place_m, b.place_m, 4, endpoint=False) for a, b in pairwise(nodes))
        locations = [carla.Location(*place_m) for place_m in np.vstack([*steps]).tolist()]
        yield route, locations, one_way_roads(passed) == one_way_roads(planned)


def one_way_roads(lanes):
    return [key for key, _ in groupby((own.split(".")[0], "-" in own) for own in lanes)]


@pytest.mark.parametrize("name", MAPS)
def test_the_manager_keeps_to_every_route(name):
    roads = read_roads(town := carla.Map(name, MAPS[name]()))
    for route, locations, is_kept in drives(town, roads, Paths(town, roads).along):
        assert is_kept, route
        assert not incidents(town, roads, route, locations)


def test_the_middles_of_short_lanes_would_lose_routes_and_that_is_reported():
    roads = read_roads(town := carla.Map("village", MAPS["short lanes"]()))

    def middles(route):
        return [to_location(roads.middle_m(lane)) for lane in route[1:]]

    reports = [
        incidents(town, roads, route, locations)
        for route, locations, is_kept in drives(town, roads, middles)
        if not is_kept
    ]
    assert len(reports) > 10
    assert all(report == {"lost_routes": 1} for report in reports)


@pytest.mark.parametrize(("stood_s", "expected"), [(55, {}), (65, {"stuck": 1})])
def test_a_vehicle_that_stands_for_a_minute_is_stuck(stood_s, expected):
    roads = read_roads(town := carla.Map("straight", xodr.MAPS["straight"]))
    places_m = [*range(0, 100, 2), *(100 + 0.3 * np.sin(range(stood_s))).tolist(), 110]
    locations = [carla.Location(x_m, 1.75) for x_m in places_m]
    assert incidents(town, roads, roads.lanes[:1], locations, step_s=1) == expected


def test_the_roadside_unit_stands_beyond_the_outermost_lane():
    roads = read_roads(carla.Map("wide", xodr.document(xodr.road(1, 0j, 0, 200, 3, 3))))
    y_m = build("scenario").locate_roadside_unit_m(roads)[1]
    assert abs(y_m) == pytest.approx(2.5 * xodr.LANE_M + 3)
