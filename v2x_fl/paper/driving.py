"""Figures 6 and 7: detection under AGP and under fixed beamforming, from two finished runs."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from v2x_fl.arrays import FloatArray
from v2x_fl.errors import UserError
from v2x_fl.federated.runs import RunFolder
from v2x_fl.files import read_csv
from v2x_fl.kitti.folder import KittiFolder, open_fleet
from v2x_fl.kitti.labels import read_labels
from v2x_fl.kitti.region import Region
from v2x_fl.kitti.states import read_state
from v2x_fl.paper.setting import Row, Setting
from v2x_fl.report.plots import COLOURS, literal, plot
from v2x_fl.report.scenes import MIN_SCORE, draw_boxes, draw_points

_TRUTH = "Ground truth"
# The paper's colours: red, blue and green.
_STYLES = {_TRUTH: (COLOURS[1], 2.0), "AGP": (COLOURS[0], 1.0), "Fixed": (COLOURS[2], 1.0)}
_BOX_COLUMNS = ("x_m", "y_m", "z_m", "length_m", "width_m", "height_m", "heading_rad")
_HEADLINE = {
    "class": "Car",
    "metric": "3d",
    "iou": "0.5",
    "difficulty": "all",
    "recall_points": "40",
}


class Driving:
    """Shows the val moment at which the vehicle that sees the fewest cars sees the most."""

    def __init__(self, setting: Setting, runs: Mapping[str, Path]) -> None:
        self._setting, self._runs = setting, runs
        record = RunFolder(runs["AGP"]).finished_record()
        self._fleet, self._region = (
            open_fleet(runs["AGP"] / record["data"]),
            Region(**record["region"]),
        )
        shared = set.intersection(*(set(folder.ids("val")) for folder in self._fleet))
        if not shared:
            raise UserError("Figures 6 and 7 show one moment, but no val id is in every vehicle.")
        self._frame = max(
            sorted(shared), key=lambda i: sorted(len(self._cars(f, i)) for f in self._fleet)
        )
        self._origin = (
            f"Simulator {self._fleet[0].simulator}, network {record['settings']['model']['name']}, "
            f"N = {record['settings']['link']['antennas']}, K = {len(self._fleet)}, "
            f"{record['settings']['rounds']} rounds, frame {self._frame}"
        )

    def figure6(self) -> None:
        rows: list[Row] = [
            {"vehicle": folder.name, "frame": self._frame, "source": source}
            | dict(zip(_BOX_COLUMNS, box.round(3).tolist(), strict=True))
            for folder in self._fleet
            for source, boxes in self._boxes(folder)
            for box in boxes
        ]
        lines = (len(self._fleet) + 1) // 2
        with plot(self._setting.save(6, rows), 9, 0.8 + 2.75 * lines) as figure:
            for number, folder in enumerate(self._fleet):
                axes = figure.add_subplot(lines, 2, number + 1)
                draw_points(axes, folder.scan(self._frame))
                counts = []
                for source, boxes in self._boxes(folder):
                    _outline(axes, source, boxes, labelled=number == 0)
                    counts.append(f"{source} {len(boxes)}")
                axes.set(xlim=self._region.x_m, ylim=(-20, 20), aspect=1, xlabel="Forward (m)")
                axes.set(
                    ylabel="Left (m)", title=f"{literal(folder.name)}. Cars: {', '.join(counts)}"
                )
                axes.grid(False)
            figure.legend(loc="outside lower center", ncols=3)
            figure.suptitle(f"Detections that score {MIN_SCORE} or more\n{literal(self._origin)}")

    def figure7(self) -> None:
        rows: list[Row] = [
            {"scheme": scheme, **row}
            for scheme, run in self._runs.items()
            for row in read_csv(run / "ap.csv")
            if _HEADLINE.items() <= row.items()
        ]
        poses = [read_state(f.path("state", self._frame)).world_from_lidar for f in self._fleet]
        with plot(self._setting.save(7, rows), 9.6, 5.6) as figure:
            scene, bars = figure.subplots(1, 2, width_ratios=(5, 3))
            for number, (folder, pose) in enumerate(zip(self._fleet, poses, strict=True)):
                points, colour = folder.scan(self._frame)[:, :3], COLOURS[3 + number % 5]
                x, y, _ = pose.apply(points[self._region.holds(points)]).T
                scene.scatter(
                    x, y, s=0.3, lw=0, color=colour, marker="o", alpha=0.5, rasterized=True
                )
                at_x, at_y, _ = pose.translation_m
                scene.plot(
                    at_x, at_y, "o", color=colour, ms=7, mec="black", label=literal(folder.name)
                )
                for source, boxes in self._boxes(folder):
                    _outline(
                        scene, source, pose.apply_to_boxes(boxes), number == len(poses) - 1, 0.6
                    )
            scene.set(
                aspect=1, xlabel="x (m)", ylabel="y (m)", title="(a) Each vehicle's scan and cars"
            )
            for offset, scheme in zip((-0.2, 0.2), self._runs, strict=True):
                own = [row for row in rows if row["scheme"] == scheme]
                aps = [float(row["ap"] or "nan") for row in own]
                drawn = bars.bar(np.arange(len(aps)) + offset, aps, 0.4, color=_STYLES[scheme][0])
                bars.bar_label(drawn, fmt="%.1f", color=_STYLES[scheme][0], size=8)
                bars.set_xticks(range(len(own)), [literal(row["vehicle"]) for row in own])
            bars.set(
                ylim=(0, 100), title="(b) Car AP on all val frames", ylabel="AP (%, 3d, IoU 0.5)"
            )
            figure.legend(loc="outside lower center", ncols=7)
            figure.suptitle(literal(self._origin))

    def _cars(self, folder: KittiFolder, frame_id: str) -> FloatArray:
        truth = folder.annotations[frame_id]
        cars = truth.boxes_lidar[truth.labels.names == "Car"]
        return cars[self._region.holds(cars) & folder.labelled(frame_id, cars)]

    def _boxes(self, folder: KittiFolder) -> Iterator[tuple[str, FloatArray]]:
        yield _TRUTH, self._cars(folder, self._frame)
        camera_from_lidar = folder.annotations[self._frame].calibration.camera_from_lidar
        for scheme, run in self._runs.items():
            found = read_labels(
                run / "detections" / folder.name / f"{self._frame}.txt", scored=True
            )
            assert found.scores is not None
            yield (
                scheme,
                found.boxes(camera_from_lidar)[
                    (found.names == "Car") & (found.scores >= MIN_SCORE)
                ],
            )


def _outline(axes: Axes, source: str, boxes: FloatArray, labelled: bool, weight: float = 1) -> None:
    colour, width = _STYLES[source]
    draw_boxes(axes, boxes, colour, linewidth=width * weight, label=source if labelled else None)
