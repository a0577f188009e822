# Momentum on the fleet's mean update Δ: v ← momentum · v + Δ, and the model moves by learning_rate · v.
_target_: v2x_fl.federated.algorithms.FedAvgM
momentum: 0.2 # low, since it comes on top of the vehicles' own
learning_rate: 1.0
