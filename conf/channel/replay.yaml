defaults:
  - /fading@_here_
  - _self_

_target_: v2x_fl.wireless.channels.Replay
file: ??? # .npz or .mat, with h and g as (vehicles, antennas) or (rounds, vehicles, antennas)
repeat: false # true starts again when the draws run out
