# As many frames in all as the demo, from twice the vehicles.
defaults:
  - demo
  - _self_

train_s: 225
val_s: 75
