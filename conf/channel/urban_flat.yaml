# @package _global_
# The path losses along the recorded drive, on channels that are flat, frozen and known for free.
defaults:
  - /fading@channel
  - _self_

channel:
  _target_: v2x_fl.wireless.channels.UrbanFlat
  k_factor_db: 9 # in line of sight

link:
  server_power_dbm: 30
