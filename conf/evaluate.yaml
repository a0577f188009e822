defaults:
  - base
  - _self_
  - dataset: auto
  - executor: local
  - region: null

run: ???
data: null # null is the data that the run was trained on
split: val # train, all
common: false # true scores every model on every vehicle's frames
check_data: null # false scores even implausible labels; null is the run's choice for its own data
region: # null is the run's own
  x_m: null
  y_m: null
device: auto # cpu, cuda
precision: auto # float32, bfloat16
model:
  sparse_backend: auto # torch, spconv
