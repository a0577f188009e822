"""Figures 6 and 7: detection under AGP and under fixed beamforming, from two finished runs."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from v2x_fl.errors import UserError
from v2x_fl.evaluation.ap import read_headline
from v2x_fl.paper.setting import Row, Setting
from v2x_fl.report.plots import literal, plot
from v2x_fl.report.scenes import (
    FrameView,
    busiest_frames,
    draw_fleet,
    draw_views,
    height_in,
    is_one_moment,
)
from v2x_fl.report.shared_scene import MIN_SCORE
from v2x_fl.runs.folder import Run

_MOST_DRAWN = 20  # a model that has collapsed scores 0.5 everywhere
_BOX_COLUMNS = ("x_m", "y_m", "z_m", "length_m", "width_m", "height_m", "heading_rad")


class Driving:
    """Figures 6 and 7, from the folders of two finished runs by the name of their scheme.

    One of the names must be `AGP`, whose run gives the data and the region.
    """

    def __init__(self, setting: Setting, runs: Mapping[str, Path]) -> None:
        self._setting, self._runs = setting, runs
        record, fleet = Run(runs["AGP"]).record, Run(runs["AGP"]).dataset().folders
        self._region, settings = record.region, record.settings
        self._views = [
            FrameView.read(
                folder,
                frame_id,
                {n: run / "detections" / folder.name for n, run in runs.items()},
                ["Car"],
                _MOST_DRAWN,
            )
            for folder, frame_id in zip(fleet, busiest_frames(fleet, self._region), strict=True)
        ]
        self._origin = literal(
            f"Simulator {fleet[0].simulator}, network {settings['model']['name']}, "
            f"N = {settings['link']['antennas']}, K = {len(fleet)}, {settings['rounds']} rounds"
        )

    def figure6(self) -> None:
        """Plot each vehicle's scan from above, with its labels and both schemes' detections."""
        rows: list[Row] = [
            {"vehicle": view.folder.name, "frame": view.frame_id, "source": source}
            | dict(zip(_BOX_COLUMNS, box.round(3).tolist(), strict=True))
            for view in self._views
            for source, boxes in view.boxes.items()
            for box in boxes
        ]
        tall_in = 0.4 + height_in(len(self._views), self._region)
        with plot(self._setting.save(6, rows), 9, tall_in) as figure:
            draw_views(figure, self._views, self._region)
            drawn = (
                f"Each scheme's {_MOST_DRAWN} best detections at most, of score {MIN_SCORE} or more"
            )
            figure.suptitle(f"{drawn}\n{self._origin}")

    def figure7(self) -> None:
        """Plot the fleet's scans in one world frame, beside each vehicle's AP by scheme."""
        if not is_one_moment(self._views):
            raise UserError("Figure 7 needs the vehicles' poses. Use data from `v2x-fl collect`.")
        aps = {scheme: read_headline(run) for scheme, run in self._runs.items()}
        rows: list[Row] = [{"scheme": scheme, **row} for scheme, own in aps.items() for row in own]
        with plot(self._setting.save(7, rows), 9.6, 5.6) as figure:
            scene, bars = figure.subplots(1, 2, width_ratios=(5, 3))
            draw_fleet(scene, self._views)
            scene.set_title(f"(a) Each vehicle's scan and cars, frame {self._views[0].frame_id}")
            for offset, (scheme, own) in zip((-0.2, 0.2), aps.items(), strict=True):
                colour, _ = self._views[0].styles()[scheme]
                heights = [float(row["ap"] or "nan") for row in own]
                drawn = bars.bar(np.arange(len(own)) + offset, heights, 0.4, color=colour)
                bars.bar_label(drawn, fmt="%.1f", color=colour, size=8)
                bars.set_xticks(range(len(own)), [literal(row["vehicle"]) for row in own])
            bars.set(
                ylim=(0, 100), title="(b) Car AP on all val frames", ylabel="AP (%, 3d, IoU 0.5)"
            )
            figure.legend(loc="outside lower center", ncols=8)
            figure.suptitle(self._origin)
