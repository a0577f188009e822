defaults:
  - base
  - _self_
  - dataset: auto
  - labelling: fleet
  - executor: local

run: ??? # whose detectors label
data: null # null is the data that the run was trained on
keep_labels: null # for study: so many train frames of each vehicle keep their labels; null is all
seed: 0 # of the pose noise
device: auto # cpu, cuda
precision: auto # float32, bfloat16
