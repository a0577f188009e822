defaults:
  - paper
  - _self_

steps: 8
batch_size: 2
learning_rate: 6.0e-3
warm_up_share: 0.1
augmentation:
  scale: [0.86, 1.08]
  max_lift_m: 0.3
  max_slope_deg: 1
  max_hill_m: 0.25
  glass_share: 0.5
