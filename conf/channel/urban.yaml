# @package _global_
# Follows each vehicle's recorded position and line of sight to the roadside unit.
defaults:
  - /fading@channel
  - _self_

channel:
  _target_: v2x_fl.wireless.channels.Urban
  k_factor_db: 9 # in line of sight

link:
  server_power_dbm: 30
