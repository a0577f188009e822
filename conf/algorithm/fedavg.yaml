_target_: v2x_fl.federated.algorithms.FedAvg
