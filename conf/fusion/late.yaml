# Members send boxes.
defaults:
  - ego
  - _self_

_target_: v2x_fl.cooperation.Late
min_score: 0.4 # of a box that is sent
send_own_box: true # as a detection of score 1
skip_seen: false # true has egos say what they are sure of, and senders leave that out
correct_poses: true # from the objects that members see in common
move_boxes: true # by their estimated speeds, over the delay
assumed_noise_m: null # the pose noise that the ego expects; null is pose_noise_m
assumed_noise_deg: null
