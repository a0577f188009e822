"""One model's scores, and the files that `evaluate` writes them to."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from typing_extensions import Self

from v2x_fl.common.files import write_csv, write_whole
from v2x_fl.evaluation.ap import (
    ApRow,
    ap_by_distance,
    average_precision,
    precision_rows,
    write_ap,
    write_ap_by_distance,
)
from v2x_fl.evaluation.diagnostics import explanations
from v2x_fl.evaluation.frames import Comparison, ScoredFrame


@dataclass(frozen=True)
class Scores:
    """One model's scores. They are small, so its frames need not stay in memory.

    Attributes:
        rows: of ap.csv.
        by_distance: of ap_by_distance.csv.
        precision: of precision.csv.
        reasons: why an AP is 0 or undefined.
    """

    rows: list[ApRow]
    by_distance: list[tuple[float, float, ApRow]]
    precision: list[dict[str, object]]
    reasons: list[str]

    @classmethod
    def of(cls, vehicle: str, frames: Sequence[ScoredFrame], classes: Sequence[str]) -> Self:
        """Score one vehicle's frames, which must each have a `lidar_view`."""
        job = vehicle, (comparison := Comparison(frames)), classes
        rows = average_precision(*job)
        return cls(
            rows, ap_by_distance(*job), precision_rows(*job), list(explanations(comparison, rows))
        )


def write_scores(out: Path, scores: Sequence[Scores]) -> None:
    """Write ap.csv, ap_by_distance.csv, precision.csv and any reasons.txt into `out`."""
    if not scores:
        return
    write_ap(out, [row for own in scores for row in own.rows])
    write_ap_by_distance(out, [row for own in scores for row in own.by_distance])
    if curves := [row for own in scores for row in own.precision]:
        write_csv(out / "precision.csv", list(curves[0]), curves)
    if reasons := [reason for own in scores for reason in own.reasons]:
        write_whole(out / "reasons.txt", "".join(f"{reason}\n" for reason in reasons))
