defaults:
  - rayleigh
  - _self_

_target_: v2x_fl.wireless.channels.Rician
k_factor_db: 9 # of the direct ray over the scattered part
