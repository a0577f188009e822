# For run, collect and train.
defaults:
  - base
  - _self_
  - simulator: embedded
  - scenario: town
  - recording: demo
  - dataset: auto
  - region: kitti
  - model: second_small
  - training: demo
  - labelling: fleet
  - task: detection
  - link: paper
  - channel: rayleigh
  - solver: agp
  - payload: update
  - aggregator: aircomp
  - algorithm: fedavg
  - executor: local
  - experiment: demo

data: null
drive: null # a collected dataset whose poses the channel follows; null is `data`
resume: null # a stored run, to carry on under its own settings; `rounds` may be raised
init: null # a run, whose models go to the vehicles of their names; a .safetensors; or an OpenPCDet .pth
labels: given # self has the fleet label the train frames that have no label file
keep_labels: null # for study: so many train frames of each vehicle keep their labels; null is all
seed: 0
rounds: 140 # each experiment sets its own
local_rounds: 0 # of those, the last that are not aggregated: each vehicle fine-tunes its own model
vehicles_per_round: null # drawn anew each round to train and send; null is all of them
device: auto # cpu, cuda
precision: auto # float32, bfloat16
local_norm: false # true keeps each vehicle's batch norms to itself (FedBN)
check_data: true # false trains even where the boxes seem to miss their points
eval_every: null # rounds between scorings on val, which go to rounds.csv
checkpoint_every_s: 30
tensorboard: false # true also logs rounds.csv's columns to tensorboard/

collector:
  _target_: v2x_fl.data_tools.collector.Collector
  simulator: ${simulator}
  scenario: ${scenario}
  recording: ${recording}
  region: ${region}
