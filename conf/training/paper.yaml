# One local epoch a round at batch 1, as in the paper; the rest is SECOND's published recipe.
_target_: v2x_fl.tasks.detection.recipe.Training
split: train # all trains on val too
pooled: false # true trains one model on every vehicle's frames, with all their steps
steps: null # a round; null is one epoch
batch_size: 1
optimiser: adamw # or muon
learning_rate: 3.0e-3
fleet_rate_factor: null # multiplies it; `controls` leaves this out of training alone or pooled
warm_up_share: 0.4
weight_decay: 0.01
max_gradient_norm: 10
box_weight: 2
box_beta: 0.1111111111111111
direction_weight: 0.2
match_slack: 0 # how far below the published IoUs an anchor matches an object
proximal_mu: 0 # above 0 is short for algorithm=fedprox with this algorithm.mu
align_road: true # false trains on the scans' own z, wherever their road is
augmentation:
  fill_to: {Car: 20, Pedestrian: 15, Cyclist: 15}
  paste_on_road: false # true moves each pasted object to the height of the road under it
  mirror_share: 0.5
  max_turn_deg: 45
  scale: [0.95, 1.05]
  max_lift_m: 0
  max_slope_deg: 0
  max_hill_m: 0
  glass_share: 0
  min_points: 0 # an object that is left with fewer is ignored
