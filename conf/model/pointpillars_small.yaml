# The same code, sized for a CPU.
defaults:
  - pointpillars
  - _self_

name: pointpillars_small
classes: [Car]
y_m: [-40, 40]
pillar_m: [0.2, 0.2]
max_points_per_voxel: 100
max_voxels_train: 40000
shift_invariant: true
pillar_channels: 32
bev_channels: [32, 64, 64]
bev_layers: [1, 2, 2]
head_block: 1
upsampled_channels: 64
norm_momentum: 0.05
min_score: 0.05
vote_iou: 0.5
