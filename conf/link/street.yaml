# A roadside unit with one RF chain, and vehicles that move.
defaults:
  - paper
  - _self_

power_dbm: 23
server_power_dbm: 30
phase_bits: 3
receiver: unbiased
downlink: digital
