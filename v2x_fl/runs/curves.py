"""Runs joined into curves: a score against a swept option or a cost, one curve for each scheme."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from v2x_fl.errors import UserError
from v2x_fl.runs.compare import Outcome, grouped, label_of, mean_and_interval

Curves = Mapping[str, Sequence[Outcome]]
_SCHEMES_OWN = ("aggregator.", "payload.")


class Point(NamedTuple):
    """Runs that differ only in their seed. A row of curves.csv.

    Attributes:
        x: their mean. None where they have none, as `ideal` has no airtime.
        interval: the half-width of Student's 95% interval of the mean score.
        lowest: the lowest seed's score.
        highest: the highest seed's.
    """

    curve: str
    settings: str
    seeds: int
    x: float | None
    mean: float | None
    interval: float | None
    lowest: float
    highest: float


def swept_key(outcomes: Sequence[Outcome], keys: Sequence[str]) -> str | None:
    """The setting that takes the most numbers within one scheme, if any takes numbers alone."""
    schemes = _schemes(outcomes, keys)
    counts = {
        key: max(_count(scheme, key) for scheme in schemes)
        for key in keys
        if all(_is_number(o.settings.get(key, 0)) for o in outcomes)
    }
    return max((key for key in counts if counts[key] > 1), key=counts.__getitem__, default=None)


def x_of(outcome: Outcome, x: str) -> float | None:
    """A setting, or else a total. None if the run has neither, or the setting is null."""
    value = outcome.settings.get(x, outcome.totals.get(x))
    if not (value is None or _is_number(value)):
        raise UserError(f"x={x} must be a number, and is {value} in {outcome.path}.")
    return value


def require_x(outcomes: Sequence[Outcome], x: str) -> None:
    """Refuse an x that no run has."""
    if all(x_of(outcome, x) is None for outcome in outcomes):
        totals = sorted({name for outcome in outcomes for name in outcome.totals})
        raise UserError(
            f"No run has x={x}. Give an option that they use, such as link.power_dbm or rounds, "
            f"or one of {', '.join(totals)}."
        )


def join(outcomes: Sequence[Outcome], keys: Sequence[str], x: str) -> Curves:
    """By label. Choices by name part the schemes, and each scheme is joined along its own sweep.

    An option follows that sweep if the swept value decides it, and it never goes back to a value
    that it has left. Any other option that varies splits the curve.
    """
    named, curves = _named_keys(outcomes, keys), defaultdict(list)
    for scheme in _schemes(outcomes, keys):
        varying = [key for key in keys if _count(scheme, key) > 1]
        swept = x if any(x in o.settings for o in outcomes) else swept_key(scheme, varying)
        along = {k for k in varying if swept and _follows(scheme, k, swept)} | {x}
        shown = [
            key
            for key in keys
            if key not in along and (key in (*varying, *named) or not key.startswith(_SCHEMES_OWN))
        ]
        for outcome in scheme:
            curves[label_of(outcome, shown)].append(outcome)
    return curves


def by_name(
    outcomes: Sequence[Outcome], keys: Sequence[str], schemes: Mapping[Path, str]
) -> tuple[Curves, list[str]]:
    """A curve for each name, which becomes the setting `scheme`; and the keys that still differ."""
    for outcome in outcomes:
        outcome.settings["scheme"] = schemes[outcome.path]
    parts = _parted(outcomes, lambda outcome: outcome.settings["scheme"])
    shared = [key for key in keys if not f"{key}.".startswith(_SCHEMES_OWN)]
    uneven = [k for k in shared if _count([o for o in outcomes if k in o.settings], k) > 1]
    varying = [k for k in keys if k in uneven or any(_count(part, k) > 1 for part in parts)]
    return {part[0].settings["scheme"]: part for part in parts}, ["scheme", *varying]


def points_of(curves: Curves, keys: Sequence[str], x: str) -> list[Point]:
    """Each curve's points, by rising x."""
    points = []
    for name, outcomes in curves.items():
        own, varying = [], [key for key in keys if _count(outcomes, key) > 1]
        for seeds in grouped(outcomes, keys).values():
            runs = list(seeds.values())
            xs = [value for run in runs if (value := x_of(run, x)) is not None]
            at = float(np.mean(xs)) if xs else None
            scores = [run.mean for run in runs]
            score = *mean_and_interval(scores), min(scores), max(scores)
            own.append(Point(name, label_of(runs[0], varying), len(runs), at, *score))
        points += sorted(own, key=lambda point: point.x or 0)
    return points


def _parted(outcomes: Iterable[Outcome], by: Callable[[Outcome], str]) -> list[list[Outcome]]:
    parts = defaultdict(list)
    for outcome in outcomes:
        parts[by(outcome)].append(outcome)
    return list(parts.values())


def _named_keys(outcomes: Sequence[Outcome], keys: Sequence[str]) -> list[str]:
    return [k for k in keys if k != "data" and any(_is_name(o.settings.get(k)) for o in outcomes)]


def _schemes(outcomes: Sequence[Outcome], keys: Sequence[str]) -> list[list[Outcome]]:
    return _parted(outcomes, partial(label_of, keys=_named_keys(outcomes, keys)))


def _follows(outcomes: Sequence[Outcome], key: str, swept: str) -> bool:
    in_order = sorted(outcomes, key=lambda outcome: x_of(outcome, swept) or 0)
    stretches = len(list(groupby(outcome.settings.get(key) for outcome in in_order)))
    is_decided = _count(outcomes, key, swept) == _count(outcomes, swept)
    return is_decided and stretches == _count(outcomes, key)


def _count(outcomes: Sequence[Outcome], *keys: str) -> int:
    """The different values that these settings take together."""
    return len({json.dumps([o.settings.get(key) for key in keys]) for o in outcomes})


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _is_name(value: Any) -> bool:
    return isinstance(value, str | bool)
