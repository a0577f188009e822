"""Draw a model's detections over scans, from above. It made the README's picture.

.venv/bin/python scripts/draw_detections.py MODEL.safetensors KITTI_FOLDER OUT.png ID [ID ...]
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt

from v2x_fl.detector.storage import load_detector
from v2x_fl.kitti.folder import open_fleet
from v2x_fl.report.scenes import MIN_SCORE, draw_boxes, draw_points
from v2x_fl.tasks.detection.frames import labelled_points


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
        draw_points(ax, points, size=1.2)
        is_car, is_object = truth.labels.names == "Car", truth.labels.is_object
        draw_boxes(ax, truth.boxes_lidar[is_car], "#56b4e9", lw=2.5, label="car")
        draw_boxes(ax, truth.boxes_lidar[is_object & ~is_car], "#009e73", label="other road user")
        draw_boxes(ax, boxes[scores >= MIN_SCORE], "#d55e00", label="detected car")
        ax.set(xlim=(0, 70.4), ylim=(-18, 18), aspect=1, xlabel="forward (m)", ylabel="left (m)")
    axes[0, 0].legend(loc="upper left", fontsize=9)
    figure.savefig(out, dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:])
