# The fleet meets at one junction, from different arms.
defaults:
  - town
  - _self_

_target_: v2x_fl.data_tools.scenarios.intersection.Intersection
junction_m: null # [x, y]; null is the most central of those with the most arms
approach_m: 30
