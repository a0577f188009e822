# The same code, sized for a CPU, and with a second stage that fits its boxes.
defaults:
  - pointpillars
  - _self_

name: pointpillars_small
classes: [Car]
y_m: [-40, 40]
pillar_m: [0.4, 0.4]
max_points_per_voxel: 100
max_voxels_train: 40000
shift_invariant: true
bev_channels: [64, 64]
bev_layers: [2, 2]
upsampled_channels: 32
level_road: true
refiner_channels: 128
norm_momentum: 0.05
min_score: 0.05
vote_iou: 0.5
