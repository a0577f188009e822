# Vehicles differ in district and in LiDAR.
defaults:
  - town
  - _self_

_target_: v2x_fl.data_tools.scenarios.mixed.Mixed
channels: [64, 32, 16] # dealt out in turn, in place of lidar.channels
district_share: 0.3
