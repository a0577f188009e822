# @package _global_
# The demo, over the link of vehicles that move.
defaults:
  - override /recording: demo
  - override /model: second_small
  - override /training: demo
  - override /link: street
  - override /channel: urban

rounds: 140
