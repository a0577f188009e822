# @package _global_
# A useful detector within ten minutes on two cores.
defaults:
  - override /recording: demo
  - override /model: second_small
  - override /training: demo

rounds: 140
