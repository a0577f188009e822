"""The radio between members: who hears what, how late, and with which pose error.

Only this file holds the true poses. A fusion gets an `Observation` and bytes.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cache
from itertools import combinations, pairwise
from typing import cast

import numpy as np

from v2x_fl.common.arrays import FloatArray
from v2x_fl.common.seeding import generator
from v2x_fl.cooperation.interface import Earlier, Fusion, Observation
from v2x_fl.cooperation.pose_noise import noisy
from v2x_fl.detector.interface import Detections
from v2x_fl.errors import UserError
from v2x_fl.geometry.pose import Pose
from v2x_fl.kitti.dataset import Frame, Instant
from v2x_fl.wireless.ledger import Ledger
from v2x_fl.wireless.sidelink import Sidelink

MEMORY_S = 0.5  # of a member's own earlier frames
JITTER_S = 0.02  # by which recorded times may miss the delay
_FEWEST_SERVED = 0.9  # of the instants, that have one a delay before them

Detect = Callable[[FloatArray], Detections]
Found = Mapping[tuple[str, str], Detections]  # by member and frame id


class Exchange:
    """A stretch of one episode. Each message is made once, when it is first needed.

    Args:
        instants: by their numbers in the whole dataset, which key the random draws.
        found: each member's own detections.
        detectors: by member, in the fleet's order.
        classes: those that they find.
    """

    def __init__(
        self,
        fusion: Fusion,
        instants: Mapping[int, Instant],
        found: Found,
        detectors: Mapping[str, Detect],
        classes: Sequence[str],
        seed: int,
    ) -> None:
        self._classes = classes
        self._fusion, self._instants, self._found, self._seed = fusion, instants, found, seed
        self._detectors, self._rows = detectors, {name: k for k, name in enumerate(detectors)}
        times_ms, numbers = [clock_ms(own.time_s) for own in instants.values()], list(instants)
        sources = _sources(times_ms, fusion.delay_s)
        # By instant, the one whose messages arrive then.
        self._delayed = {numbers[now]: numbers[then] for now, then in sources.items()}.get
        self._latest = cache(self._find_latest)
        self._observation, self._reported = cache(self._observe), cache(self._report)
        self._request, self._message = cache(self._make_request), cache(self._make_message)

    def fused(self, number: int, ego: str) -> Detections:
        """What an ego makes of its own scan and the messages that reach it at this instant."""
        messages = []
        if (sent := self._delayed(number)) is not None:
            for sender in self.neighbours(sent, ego):
                message = self._message(sent, sender, self._heard_request(sent, sender, ego))
                if message and not self._is_lost("message", sent, sender, ego):
                    messages.append(message)
        return self._fusion.fuse(self._observation(number, ego), messages)

    def bill(self, number: int, sender: str, sidelink: Sidelink) -> tuple[int, Ledger]:
        """How many messages a member sends at this instant, and what they cost, lost ones too.

        Each goes at the rate that reaches the farthest of those that it is for.
        """
        ledger, others = Ledger(1), self._listeners(number, sender)
        listeners: dict[bytes, list[str]] = {}
        for ego in others:
            if not self._latest(number)[ego].origin.is_roadside:
                listeners.setdefault(self._heard_request(number, sender, ego), []).append(ego)
        sent = [(self._message(number, sender, asked), egos) for asked, egos in listeners.items()]
        if others and not self._frame(number, sender).origin.is_roadside:
            sent.append((self._request(number, sender), others))
        sent = [(message, names) for message, names in sent if message]
        for message, names in sent:
            farthest_m = max(self._distance_m(number, sender, name) for name in names)
            ledger.add(sidelink.costs(8 * len(message), farthest_m))
        return len(sent), ledger

    def neighbours(self, number: int, member: str) -> list[str]:
        """The others within radio range that have a frame then."""
        return [k for k in self._listeners(number, member) if k in self._instants[number].frames]

    def _listeners(self, number: int, member: str) -> list[str]:
        present = self._latest(number)
        others = (name for name in present if name != member and member in present)
        return [k for k in others if self._distance_m(number, member, k) <= self._fusion.range_m]

    def _find_latest(self, number: int) -> dict[str, Frame]:
        """Each member's last frame. One that misses a scan still listens, from where it was."""
        frames = {k: own for _, past in self._recent(number) for k, own in past.frames.items()}
        frames |= self._instants[number].frames
        return {name: frames[name] for name in self._rows if name in frames}

    def _recent(self, number: int) -> list[tuple[float, Instant]]:
        """The earlier instants that members remember, oldest first, each with its age in s."""
        now_ms, instants = clock_ms(self._instants[number].time_s), self._instants.values()
        aged = (((now_ms - clock_ms(past.time_s)) / 1000, past) for past in instants)
        return [(age_s, past) for age_s, past in aged if 0 < age_s <= MEMORY_S]

    def _observe(self, number: int, member: str) -> Observation:
        frame, now_s = self._frame(number, member), self._instants[number].time_s or 0.0
        lidar_from_world, earlier = _pose(frame).inverse(), []
        for age_s, past in reversed(self._recent(number)):
            if then := past.frames.get(member):
                found = self._found[member, then.id]
                earlier.append(Earlier(age_s, lidar_from_world @ _pose(then), found))
        found, detect = self._found[member, frame.id], self._detectors[member]
        points, own_box = frame.labelled_points, frame.origin.own_box
        own = Observation(
            now_s, _pose(frame), points, found, detect, own_box, earlier, self._classes
        )
        return deepcopy(own)  # so that no fusion can change what is scored

    def _report(self, number: int, member: str) -> Observation:
        """With the error that its pose has in all that it sends at this instant."""
        own, fusion = self._observation(number, member), self._fusion
        rng = generator(self._seed, "pose noise", number, self._rows[member])
        pose = noisy(own.world_from_lidar, fusion.pose_noise_m, fusion.pose_noise_deg, rng)
        return replace(own, world_from_lidar=pose)

    def _make_request(self, number: int, ego: str) -> bytes:
        return self._checked(self._fusion.request(self._reported(number, ego)), "request")

    def _make_message(self, number: int, sender: str, request: bytes) -> bytes:
        return self._checked(self._fusion.send(self._reported(number, sender), request), "send")

    def _checked(self, message: object, method: str) -> bytes:
        if not isinstance(message, bytes):
            raise UserError(
                f"{type(self._fusion).__name__}.{method} must return bytes, so that they can be "
                f"billed, and not {type(message).__name__}."
            )
        return message

    def _heard_request(self, number: int, sender: str, ego: str) -> bytes:
        """A request is delayed, and may be lost, as any message is."""
        asked = self._delayed(number)
        if asked is None or ego not in self.neighbours(asked, sender):
            return b""
        return b"" if self._is_lost("request", asked, ego, sender) else self._request(asked, ego)

    def _is_lost(self, kind: str, number: int, sender: str, listener: str) -> bool:
        if not (chance := self._fusion.loss_probability):
            return False
        draws = generator(self._seed, f"lost {kind}", number, self._rows[sender])
        return bool(draws.random(len(self._rows))[self._rows[listener]] < chance)

    def _frame(self, number: int, member: str) -> Frame:
        return self._instants[number].frames[member]

    def _distance_m(self, number: int, first: str, second: str) -> float:
        a, b = (_pose(self._latest(number)[name]).translation_m for name in (first, second))
        return float(np.hypot(*(a - b)[:2]))


def clock_ms(time_s: float | None) -> int:
    """Whole milliseconds, so that times can be compared exactly. 0 where none was recorded."""
    return round(1000 * (time_s or 0))


def in_order(instants: Sequence[Instant], fusion: Fusion) -> list[Instant]:
    """By episode and time. Refuses data on which this fusion could not be played."""
    for frame in (frame for instant in instants for frame in instant.frames.values()):
        if frame.world_from_lidar is None:
            raise UserError(
                f"Fusion needs every frame's pose, and {frame.folder.path('state', frame.id)} has "
                "no world_from_lidar. `v2x-fl collect` and the import of OPV2V record it."
            )
    if any(instant.lap for instant in instants):
        raise UserError(
            "A folder of this import holds several agents of one scene, so they cannot be fused. "
            "Convert the recordings again, without vehicles=K."
        )
    if all(len(instant.frames) < 2 for instant in instants):
        raise UserError(
            "No two vehicles have a frame of the same instant, so nothing can be shared. Frames of "
            "one instant have the same id."
        )
    episodes = defaultdict[object, list[Instant]](list)
    for instant in instants:
        _require_one_moment(instant)
        episodes[instant.episode].append(instant)
    for own in episodes.values():
        own.sort(key=lambda instant: instant.time_s or 0)
        for earlier, later in pairwise(own):
            if later.time_s is not None and clock_ms(earlier.time_s) == clock_ms(later.time_s):
                frame = next(iter(later.frames.values()))
                raise UserError(
                    f"{frame.folder.path('state', frame.id)} repeats the time_s of another frame. "
                    "Give each recording its own `episode` there."
                )
    _require_frames_for(
        fusion.delay_s, [[clock_ms(i.time_s) for i in e] for e in episodes.values()]
    )
    return [instant for own in episodes.values() for instant in own]


def _require_one_moment(instant: Instant) -> None:
    for first, other in combinations(instant.frames.values(), 2):
        a, b = first.origin, other.origin
        apart_ms = 0 if None in (a.time_s, b.time_s) else clock_ms(a.time_s) - clock_ms(b.time_s)
        if abs(apart_ms) > clock_ms(JITTER_S) or len({a.episode, b.episode} - {None}) > 1:
            raise UserError(
                f"{first.folder.path('state', first.id)} and {other.folder.path('state', other.id)}"
                f" have one id, but other episodes, or times over {JITTER_S} s apart. Only frames "
                "of one instant may share an id."
            )


def _require_frames_for(delay_s: float, episodes_ms: Sequence[Sequence[int]]) -> None:
    served = sum(len(_sources(times_ms, delay_s)) for times_ms in episodes_ms)
    due = sum(ms - own[0] >= clock_ms(delay_s) for own in episodes_ms for ms in own)
    if not served or served < _FEWEST_SERVED * due:
        raise UserError(
            f"fusion.delay_s={delay_s} needs frames that far apart, and only {served} instants "
            "have one. `v2x-fl collect recording=cooperation` takes any multiple of 0.1."
        )


def _sources(times_ms: Sequence[int], delay_s: float) -> dict[int, int]:
    """For each place in these rising times, the earlier place that lies a delay before it."""
    if not delay_s:
        return {now: now for now in range(len(times_ms))}
    first = np.searchsorted(times_ms, np.subtract(times_ms, clock_ms(delay_s + JITTER_S))).tolist()
    return {
        now: then
        for now, then in enumerate(first)
        if then < now and times_ms[now] - times_ms[then] >= clock_ms(delay_s - JITTER_S)
    }


def _pose(frame: Frame) -> Pose:
    return cast(Pose, frame.world_from_lidar)
