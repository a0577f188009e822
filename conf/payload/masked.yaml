# The changes of the model's last modules. Each vehicle keeps the earlier ones as its own.
_target_: v2x_fl.federated.masked.Masked
share: 0.2 # of the trained values, rounded up to whole top-level modules
step: 1.5 # the server's, on the mean change, in the first round; it goes to 1 in the last
repeats: 1 # times that each value is sent
small_tensor_boost: 0.25 # a tensor's values get power as its size to the minus this
downlink_error: 0.1 # of the broadcast, over the mean square of the change
patience: 4 # the most rounds' worth of change that a returning vehicle sends; null is all
