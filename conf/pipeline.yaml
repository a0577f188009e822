# For run, collect and train.
defaults:
  - base
  - _self_
  - simulator: embedded
  - scenario: town
  - recording: demo
  - region: kitti
  - model: second_small
  - training: demo
  - task: detection
  - link: paper
  - channel: rayleigh
  - solver: agp
  - payload: update
  - aggregator: aircomp
  - executor: local
  - experiment: demo

data: null
init: null # a model's .safetensors, or an OpenPCDet .pth
seed: 0
device: auto # cpu, cuda
precision: auto # float32, bfloat16
local_norm: false # true keeps each vehicle's batch norms to itself (FedBN)

collector:
  _target_: v2x_fl.data_tools.collector.Collector
  simulator: ${simulator}
  scenario: ${scenario}
  recording: ${recording}
  region: ${region}
