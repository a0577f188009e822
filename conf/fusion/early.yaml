# Members send points, after the boxes by which poses and delay are corrected.
defaults:
  - late
  - _self_

_target_: v2x_fl.cooperation.Early
points: objects # those in and near the sender's detections; or all
most_points: 48 # of one such object
step_m: 0.1 # of the grid that they are rounded to
