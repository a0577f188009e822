# For a longer run: every class, and a wider second stage.
defaults:
  - second_small
  - _self_

name: second_medium
classes: [Car, Pedestrian, Cyclist]
refiner_channels: 192
