# @package _global_
# The demo, over the link of vehicles that move, in little airtime.
defaults:
  - override /recording: demo
  - override /model: second_small
  - override /training: street
  - override /link: street
  - override /channel: urban
  - override /payload: masked

rounds: 10
local_rounds: 1
