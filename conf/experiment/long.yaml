# @package _global_
# The best detector, of all three classes, within fifteen minutes on two cores.
defaults:
  - override /recording: demo
  - override /model: second_medium
  - override /training: long

rounds: 140
