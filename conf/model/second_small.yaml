# The same code, sized for a CPU, and with a second stage that fits its boxes.
defaults:
  - second
  - _self_

name: second_small
classes: [Car]
voxel_m: [0.2, 0.2, 0.2]
max_points_per_voxel: 32
max_voxels_train: 40000
shift_invariant: true
sparse_channels: [16, 32, 32]
sparse_layers: 1
sparse_out_channels: 16
bev_channels: [32, 32]
bev_layers: 2
upsampled_channels: 32
level_road: true
refiner_channels: 128
norm_momentum: 0.05
min_score: 0.05
vote_iou: 0.5
