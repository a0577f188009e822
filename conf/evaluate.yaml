defaults:
  - base
  - _self_
  - region: kitti
  - executor: local

run: ???
data: null # null is the data that the run was trained on
split: val # train, all
common: false # true scores every model on every vehicle's frames
device: auto # cpu, cuda
precision: auto # float32, bfloat16
model:
  sparse_backend: auto # torch, spconv
