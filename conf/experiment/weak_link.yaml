# @package _global_
# At the knee, where a better solver shows as better AP.
defaults:
  - override /scenario: town_of_8
  - override /recording: weak_link
  - override /model: second_small
  - override /training: weak_link
  - override /link: weak
  - override /channel: uneven

rounds: 140
