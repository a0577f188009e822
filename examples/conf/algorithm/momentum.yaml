_target_: my_algorithm.Momentum
momentum: 0.5
weight_decay: 1.0e-3
