_target_: v2x_fl.federated.aggregators.Alone
