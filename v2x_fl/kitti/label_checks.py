"""What is implausible in many labels or detections, from their numbers alone."""

from collections.abc import Iterator

import numpy as np

from v2x_fl.common.arrays import BoolArray, FloatArray
from v2x_fl.kitti.labels import SCORED, Names

ENOUGH_BOXES = 3  # to judge by
_CAR_SIZES_M = (1.0, 1.2, 2.2), (3.0, 3.0, 7.5)  # height, width and length: least, and most


def label_faults(names: Names, camera_boxes: FloatArray) -> Iterator[str]:
    """What is implausible in many labels or detections, from their numbers alone.

    Args:
        camera_boxes: (rows, 7) fields 9 to 15: height, width, length, location and rotation_y.
    """
    boxes = camera_boxes[np.isin(names, SCORED) & (camera_boxes[:, :3] > 0).all(axis=1)]
    cars_m = camera_boxes[(names == "Car") & (camera_boxes[:, :3] > 0).all(axis=1), :3]
    # In radians, even an angle that was never wrapped stays within two turns.
    if (wild := np.sum(np.abs(boxes[:, 6]) > 4 * np.pi)) >= ENOUGH_BOXES or wild > 0.1 * len(boxes):
        yield (
            f"rotation_y (field 15) reaches {np.abs(boxes[:, 6]).max():.0f}, so it is in degrees. "
            "Multiply it by π/180."
        )
    if len(boxes) >= ENOUGH_BOXES:
        _, down_m, depth_m = np.abs(boxes[:, 3:6] - np.median(boxes[:, 3:6], axis=0)).mean(axis=0)
        if down_m > max(1, 2 * depth_m):
            yield (
                "The locations vary in y and hardly in z, so the labels are in the LiDAR's frame. "
                "KITTI's are in the camera's frame, with y down and z forward: move them by "
                "Tr_velo_to_cam."
            )
    if fault := _size_fault(cars_m):
        yield fault


def _size_fault(cars_m: FloatArray) -> str | None:
    """Of (cars, 3) heights, widths and lengths."""
    distinct_m = np.unique(cars_m, axis=0)
    # Either is plausible alone, but few cars are higher than they are wide.
    is_upended = len(distinct_m) >= 8 and np.mean(distinct_m[:, 0] > distinct_m[:, 1]) > 0.65
    is_odd = ~_is_car_sized(cars_m) | is_upended
    # Simulators label some two-wheelers as Cars, but those have a car's size in no order.
    is_swapped = is_odd & _is_car_sized(np.sort(cars_m, axis=1))
    if is_swapped.sum() >= max(ENOUGH_BOXES, 0.03 * len(cars_m)):
        is_odd = is_swapped
    elif len(cars_m) < ENOUGH_BOXES or is_odd.mean() <= 0.4:
        return None
    height_m, width_m, length_m = typical_m = np.median(cars_m[is_odd], axis=0)
    order = np.argsort(typical_m)  # a car's height is least, and its length most
    cause = "Sizes are whole extents in metres, and two-wheelers and lorries are no Cars."
    if _is_car_sized(cars_m[is_odd][:, order]).mean() > 0.7:
        given = ", ".join(("height", "width", "length")[i] for i in np.argsort(order))
        cause = (
            f"The sizes seem to be swapped, into the order {given}. Fields 9 to 11 are height, "
            "width, length. If rotation_y is along the width, also give each box a quarter turn."
        )
    return (
        f"{is_odd.mean():.0%} of the Cars have no car's size: they are about {height_m:.3g} m "
        f"high, {width_m:.3g} m wide and {length_m:.3g} m long. {cause}"
    )


def _is_car_sized(sizes_m: FloatArray) -> BoolArray:
    low, high = _CAR_SIZES_M
    return ((sizes_m >= low) & (sizes_m <= high)).all(axis=1) & (sizes_m[:, 2] > sizes_m[:, 1])
