defaults:
  - base
  - _self_
  - dataset: auto
  - region: kitti

data: ???
