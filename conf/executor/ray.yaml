_target_: v2x_fl.federated.executors.RayExecutor
address: null # HOST:PORT of a cluster, or auto; null starts an instance on this machine
threads_per_update: null # CPUs; null shares them among the vehicles
gpus_per_update: 1.0 # where the device is cuda; 0.25 puts four updates on each GPU
retries: 3 # of a job whose worker died
