defaults:
  - base
  - _self_
  - dataset: auto

data: null # null is the data that the run was trained on
run: null # adds its detections, on the val frames
vehicle: null # where to start; null is the first
frame: null
fleet: false # true shows every vehicle of an instant in one world
gif: false # true saves the whole fleet's drive as an animation
png: false # true saves that frame from above, as happens anyway without a display
