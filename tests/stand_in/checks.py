"""Checks that the stand-in and a real server share."""

from collections import defaultdict

import numpy as np

from v2x_fl.geometry.boxes import contain, enlarged


def assert_sound(fleet):
    """What must hold of any server's data, a real one's included."""
    counts, spill = defaultdict(list), defaultdict(list)
    for folder in fleet:
        for frame_id, annotation in folder.annotations.items():
            points, boxes = folder.scan(frame_id), annotation.boxes_lidar
            assert (
                np.histogram(np.arctan2(points[:, 1], points[:, 0]), 8, (-np.pi, np.pi))[0].min()
                > 100
            )
            assert not contain(
                np.array([[0, 0, -0.9, 4.6, 2, 1.3, 0]]), points
            ).any()  # its own body
            lifted = boxes + np.array([0, 0, 0.2, 0, 0, -0.4, 0])  # clear of the road's points
            held, around = (contain(enlarged(lifted, m), points).sum(axis=1) for m in (0.06, 0.12))
            for row in np.flatnonzero(
                annotation.labels.is_object & (np.hypot(*boxes[:, :2].T) < 40)
            ):
                counts[annotation.labels.names[row]].append(held[row])
                spill[annotation.labels.names[row]].append(around[row] - held[row])
    assert np.median(counts["Car"]) > 10
    for name in counts:  # a box that is too small, or misplaced, has points just outside it
        assert sum(spill[name]) < 0.1 * sum(counts[name]), name
