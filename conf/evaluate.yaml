defaults:
  - base
  - _self_
  - dataset: auto
  - executor: local
  - region: null
  - fusion: null

run: ???
data: null # null is the data that the run was trained on
split: val # train, all
common: false # true scores every model on every vehicle's frames
check_data: null # false scores even implausible labels; null is the run's choice for its own data
region: # null is the run's own
  x_m: null
  y_m: null
fusion: null # ego, late or early score each vehicle on the whole fleet's truth
seed: 0 # of a fusion's pose noise and lost messages
sidelink: # prices its messages
  power_dbm: 23.0
  bandwidth_hz: 10.0e+6
  in_sight: false # the path loss is that in sight, or else behind a building
device: auto # cpu, cuda
precision: auto # float32, bfloat16
model:
  sparse_backend: auto # torch, spconv
