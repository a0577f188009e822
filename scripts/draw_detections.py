"""Draw a model's detections over scans, from above. It made the README's picture.

.venv/bin/python scripts/draw_detections.py MODEL.safetensors KITTI_FOLDER OUT.png ID [ID ...]
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.collections import PolyCollection

from v2x_fl.detector.storage import load_detector
from v2x_fl.geometry.boxes import corners
from v2x_fl.kitti.folder import open_fleet
from v2x_fl.tasks.detection.frames import labelled_points

MIN_SCORE = 0.3


def outlines(boxes, **style):
    return PolyCollection(corners(boxes)[:, [0, 2, 6, 4], :2], facecolor="none", **style)


def main(model_path, data, out, *ids):
    model, (folder,) = load_detector(model_path), open_fleet(Path(data))
    figure, axes = plt.subplots(
        len(ids), figsize=(10, 5.4 * len(ids)), squeeze=False, layout="tight"
    )
    for frame_id, (ax,) in zip(ids, axes, strict=True):
        points, truth = (
            labelled_points(folder, frame_id, folder.scan(frame_id)),
            folder.annotations[frame_id],
        )
        boxes, _, scores = model.detect(points)
        ax.scatter(*points[:, :2].T, c=points[:, 2], s=1.2, lw=0, cmap="bone_r", vmin=-3.5, vmax=0)
        is_car, is_object = truth.labels.names == "Car", truth.labels.is_object
        ax.add_collection(
            outlines(truth.boxes_lidar[is_car], edgecolor="#56b4e9", lw=2.5, label="car")
        )
        ax.add_collection(
            outlines(
                truth.boxes_lidar[is_object & ~is_car], edgecolor="#009e73", label="other road user"
            )
        )
        ax.add_collection(
            outlines(boxes[scores >= MIN_SCORE], edgecolor="#d55e00", label="detected car")
        )
        ax.set(xlim=(0, 70.4), ylim=(-18, 18), aspect=1, xlabel="forward (m)", ylabel="left (m)")
    axes[0, 0].legend(loc="upper left", fontsize=9)
    figure.savefig(out, dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:])
