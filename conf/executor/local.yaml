_target_: v2x_fl.federated.executors.LocalExecutor
threads_per_update: null # null shares the cores among the vehicles
