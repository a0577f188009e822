# Adam on the fleet's mean update.
_target_: v2x_fl.federated.algorithms.FedAdam
learning_rate: 0.04 # about the most that a parameter moves in a round
beta_1: 0.1
beta_2: 0.9
tau: 0.025 # added to the root mean square of the updates
