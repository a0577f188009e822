# @package _global_
# A useful detector within five minutes on two cores.
defaults:
  - override /recording: demo
  - override /model: second_small
  - override /training: demo

rounds: 140
