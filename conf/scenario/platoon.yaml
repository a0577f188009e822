# The fleet drives in a line.
defaults:
  - town
  - _self_

_target_: v2x_fl.data_tools.scenarios.platoon.Platoon
gap_m: 10 # between centres, at the start
speed_mps: 7 # the leader's
