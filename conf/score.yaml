defaults:
  - base
  - _self_

labels: ???
detections: ???
ids: null # a file that lists the frames to score; null is all of them
check_data: true # false scores even implausible angles, sizes and locations
