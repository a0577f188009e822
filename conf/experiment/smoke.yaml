# @package _global_
# Every stage in under a minute. Too short to learn anything.
defaults:
  - override /recording: smoke
  - override /model: second_small
  - override /training: smoke

rounds: 2
