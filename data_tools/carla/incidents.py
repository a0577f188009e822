"""What goes wrong in the fleet's driving: collisions, getting stuck, and losing a route."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from ..roads import Roads
from ..simulator import Incident
from .lanes import lane_of

_STUCK_S, _MOVED_M = 60.0, 1.0
_SHORT_LANE_M = 6.0  # may be passed between two looks


class IncidentWatch:
    """Counts the incidents of one episode. `fleet` has each vehicle's actor id, by its name."""

    def __init__(self, town: Any, roads: Roads, fleet: Mapping[str, int]) -> None:
        self._town, self._roads, self._fleet = town, roads, fleet
        self._struck: dict[int, set[tuple[int, str]]] = {i: set() for i in fleet.values()}
        self._ahead: dict[int, Sequence[str]] = {}
        self._standing: dict[int, tuple[Any, float]] = {}
        self._found = defaultdict[int, set[Incident]](set)

    def note_collision(self, vehicle_id: int, event: Any) -> None:
        """A contact is reported in each of its frames, and all scenery has the id 0."""
        other = event.other_actor
        self._struck[vehicle_id].add((other.id, other.type_id))

    def expect_route(self, vehicle_id: int, route: Sequence[str]) -> None:
        """From now on the vehicle should keep to the roads of these lanes."""
        self._ahead[vehicle_id] = route

    def look(self, snapshot: Any, time_s: float) -> None:
        """Follow the fleet to this snapshot of CARLA's world."""
        for vehicle_id in self._fleet.values():
            if not (state := snapshot.find(vehicle_id)):
                continue
            location = state.get_transform().location
            stood_at, since_s = self._standing.setdefault(vehicle_id, (location, time_s))
            if location.distance(stood_at) > _MOVED_M:
                self._standing[vehicle_id] = location, time_s
            elif time_s - since_s >= _STUCK_S:
                self._found[vehicle_id].add("stuck")
            if len(self._ahead.get(vehicle_id, ())) > 1:
                self._follow(vehicle_id, lane_of(self._town.get_waypoint(location)))

    def counts(self) -> dict[str, Counter[Incident]]:
        """By vehicle: the things that it struck, and whether it was stuck or lost its route."""
        return {
            name: Counter(self._found[i]) + Counter({"collisions": len(self._struck[i])})
            for name, i in self._fleet.items()
        }

    def _follow(self, vehicle_id: int, lane: str) -> None:
        if lane not in self._roads.lines_m:  # in a junction
            return
        ahead = self._ahead.pop(vehicle_id)
        for passed, planned in enumerate(ahead):
            if _road_of(planned) == _road_of(lane):
                self._ahead[vehicle_id] = ahead[passed:]
                return
            is_left = _road_of(planned) == _road_of(ahead[0])
            if not is_left and self._roads.length_m(planned) > _SHORT_LANE_M:
                self._found[vehicle_id].add("lost_routes")
                return


def _road_of(lane: str) -> str:
    return lane.partition(".")[0]
