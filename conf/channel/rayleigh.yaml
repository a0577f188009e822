defaults:
  - /fading@_here_
  - _self_

_target_: v2x_fl.wireless.channels.Rayleigh
path_loss_db: 60 # one for all vehicles, or a list
spread_db: 0.0 # added in even steps, from none for the first vehicle to this for the last
