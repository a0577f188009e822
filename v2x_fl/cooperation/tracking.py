"""The speeds of detected objects, from a member's own earlier detections and its odometry."""

import math

import numpy as np

from v2x_fl.common.arrays import FloatArray, kernel
from v2x_fl.cooperation.interface import Observation

_TOP_SPEED_MPS = 40.0
_SPREAD_MPS = 6.0  # of the speeds that are expected before any evidence
_ALONG_M, _ACROSS_M = 0.15, 0.6  # a centre's usual error; and how far off its line it may be
_FIRST_REACH_M = 4.2  # the top speed at 10 Hz. Further back, another car would often be found
_STANDS_UNDER = 2.0  # standard errors


def speeds_mps(own: Observation, boxes: FloatArray) -> FloatArray:
    """(boxes,) over the ground, along each heading. NaN for a box that was not seen before."""
    if not own.earlier:
        return np.full(len(boxes), np.nan)
    seen_m = [past.now_from_then.apply(past.detections.boxes[:, :3]) for past in own.earlier]
    ages_s = np.repeat([past.age_s for past in own.earlier], list(map(len, seen_m)))
    return _speeds(np.ascontiguousarray(boxes, float), np.concatenate(seen_m), ages_s)


def own_speed_mps(own: Observation) -> float:
    """Along the LiDAR's x. NaN at the start of a recording."""
    if not own.earlier:
        return np.nan
    return float(-own.earlier[0].now_from_then.translation_m[0] / own.earlier[0].age_s)


@kernel
def _speeds(boxes: FloatArray, seen_m: FloatArray, ages_s: FloatArray) -> FloatArray:
    """Follow each box back, frame by frame, and fit back = offset + speed × age as it goes."""
    speeds = np.full(len(boxes), np.nan)
    for b in range(len(boxes)):
        cos, sin = math.cos(boxes[b, 6]), math.sin(boxes[b, 6])
        count, sum_t, sum_tt, sum_s, sum_ts = 1.0, 0.0, 0.0, 0.0, 0.0
        speed, error, offset, row = 0.0, _SPREAD_MPS, 0.0, 0
        while row < len(ages_s):
            age, back = ages_s[row], np.nan
            expected = max(4 * (error * age + _ALONG_M), _FIRST_REACH_M * (count == 1))
            least = min(expected, _TOP_SPEED_MPS * age + _ALONG_M)
            while row < len(ages_s) and ages_s[row] == age:
                dx, dy = boxes[b, 0] - seen_m[row, 0], boxes[b, 1] - seen_m[row, 1]
                along, across = cos * dx + sin * dy, cos * dy - sin * dx
                miss = abs(along - offset - speed * age)
                if miss < least and abs(across) < _ACROSS_M + 0.2 * abs(along):
                    least, back = miss, along
                row += 1
            if not math.isnan(back):
                count, sum_t, sum_tt = count + 1, sum_t + age, sum_tt + age * age
                sum_s, sum_ts = sum_s + back, sum_ts + age * back
                spread = sum_tt - sum_t * sum_t / count
                speed, error = (sum_ts - sum_t * sum_s / count) / spread, _ALONG_M / spread**0.5
                offset = (sum_s - speed * sum_t) / count
        if count > 1:
            speeds[b] = speed if abs(speed) > _STANDS_UNDER * error else 0.0
    return speeds
