defaults:
  - paper
  - _self_

steps: 8
batch_size: 2
learning_rate: 6.0e-3
warm_up_share: 0.1
# A car's usual error is far below the published beta, where a short run would hardly feel it.
box_weight: 3
box_beta: 0.01
augmentation:
  scale: [0.88, 1.06]
  max_lift_m: 0.4
  max_slope_deg: 1.5
  max_hill_m: 0.35
  glass_share: 0.5
