defaults:
  - base
  - _self_
  - dataset: auto
  - region: kitti

labels: ???
detections: ???
data: null # the KITTI folder with these frames' scans; null is the one that holds the labels
ids: null # a file that lists the frames to score; null is all of them
check_data: true # false scores even implausible angles, sizes and locations
