# The demo's 840 steps, in ten rounds.
defaults:
  - demo
  - _self_

steps: 84
