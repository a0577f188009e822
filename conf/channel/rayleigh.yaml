defaults:
  - /fading@_here_
  - _self_

_target_: v2x_fl.wireless.channels.Rayleigh
path_loss_db: 60 # one for all vehicles, or a list
