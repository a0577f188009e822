defaults:
  - paper
  - _self_

steps: 6
batch_size: 2
optimiser: muon
learning_rate: 1.0e-2
warm_up_share: 0.1
box_weight: 1
# A car's usual error is far below the published beta, where a short run would hardly feel it.
box_beta: 0.01
match_slack: 0.15
augmentation:
  fill_to: {Car: 35}
  paste_on_road: true
  scale: [0.88, 1.06]
  max_lift_m: 0.4
  max_slope_deg: 1.5
  max_hill_m: 0.35
  glass_share: 0.5
  min_points: 7
