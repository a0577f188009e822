defaults:
  - base
  - _self_
  - region: kitti

data: ???
