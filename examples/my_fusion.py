"""A fusion of your own: the usual late one, which trusts every pose and keeps the best boxes."""

import numpy as np

import v2x_fl
from v2x_fl.cooperation import Fusion
from v2x_fl.detector import Detections
from v2x_fl.geometry import suppress


class Plain(Fusion):
    max_iou: float = 0.15

    def send(self, own, request):
        """Each car in the world's frame, with its score."""
        boxes, names, scores = own.detections
        rows = np.column_stack([own.world_from_lidar.apply_to_boxes(boxes), scores])
        return rows[names == "Car"].astype("<f4").tobytes()

    def fuse(self, own, messages):
        """Of boxes that overlap, the one with the highest score."""
        rows = np.frombuffer(b"".join(messages), "<f4").reshape(-1, 8)
        heard = own.world_from_lidar.inverse().apply_to_boxes(rows[:, :7])
        others = np.hypot(heard[:, 0], heard[:, 1]) > 2  # they see the ego too
        boxes = np.vstack([own.detections.boxes, heard[others]])
        names = np.append(own.detections.names, np.full(others.sum(), "Car"))
        scores = np.append(own.detections.scores, rows[others, 7])
        order = np.argsort(-scores)
        kept = order[suppress(boxes[order], self.max_iou)]
        return Detections(boxes[kept], names[kept], scores[kept])


if __name__ == "__main__":
    options = "experiment=smoke", "scenario=platoon", "scenario.vehicles=2"
    run = v2x_fl.run(*options, out="fusion/run")
    mine = v2x_fl.evaluate("fusion.pose_noise_m=0.2", run=run, fusion=Plain(), out="fusion/mine")
    print(mine.headline.to_string())
    print(f"{mine.messages.bytes.mean():.0f} bytes a frame")
