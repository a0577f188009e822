# @package _global_
# The paper's vehicle setting, with the published network.
defaults:
  - override /recording: paper
  - override /model: second
  - override /training: paper
  - override /payload: model

rounds: 30
