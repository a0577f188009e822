defaults:
  - paper
  - _self_

power_dbm: -53
